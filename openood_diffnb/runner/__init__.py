"""Whole jobs, which may mix our postprocessors with OpenOOD's: `evaluate` and `compare`."""
