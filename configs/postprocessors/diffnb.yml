# docs/postprocessors.md explains each option.
postprocessor:
  name: diffnb
  APS_mode: false
  postprocessor_args:
    denoiser: auto
    neighborhood: conditional
    timestep: 300
    steps: 2
    sampler: ddim
    spacing: uniform
    guidance: 2.0
    guided_share: 1.0
    repeats: 4
    antithetic: true
    inversion_steps: 50
    space: logits
    normalize: true
    resize: false
    precision: fp32
    compile: false
    seed: 0
  postprocessor_sweep:
    normalize_list: [false, true]
    timestep_list: [200, 300, 400]
