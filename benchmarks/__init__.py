"""Measurements and the papers' experiments. Run `python -m benchmarks --help` in a checkout."""
