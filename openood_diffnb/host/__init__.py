"""The only code that imports OpenOOD."""
