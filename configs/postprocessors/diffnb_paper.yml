# The settings of the DiffNB paper: 120 denoiser passes per image.
postprocessor:
  name: diffnb
  APS_mode: false
  postprocessor_args:
    denoiser: auto
    neighborhood: conditional
    timestep: 300
    steps: 15
    sampler: ddim
    spacing: uniform
    guidance: 2.0
    guided_share: 1.0
    repeats: 4
    antithetic: false
    space: logits
    normalize: true          # as in the authors' code
