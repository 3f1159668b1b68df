"""Noise schedule, denoisers, samplers and training."""
