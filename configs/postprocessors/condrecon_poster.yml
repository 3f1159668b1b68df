# The poster's score, for a denoiser trained with the `poster` recipe. It uses outlier data.
postprocessor:
  name: condrecon
  APS_mode: false
  postprocessor_args:
    denoiser: auto
    score: binary
    trials: 10
    timesteps: random
    min_timestep: 0
    max_timestep: 999
