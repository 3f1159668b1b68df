"""The mathematics of diffusion: schedule, noise and samplers. No models and no files."""
