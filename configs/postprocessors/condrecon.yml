# docs/postprocessors.md explains each option.
postprocessor:
  name: condrecon
  APS_mode: false
  postprocessor_args:
    denoiser: auto
    score: ratio
    trials: 10
    timesteps: even
    min_timestep: 0
    max_timestep: 600
    candidates: 10
    bank_images: 50000
    resize: false
    precision: fp32
    compile: false
    seed: 0
  postprocessor_sweep:
    max_timestep_list: [400, 600, 999]
