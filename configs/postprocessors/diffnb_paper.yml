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
    clip: false
    repeats: 4
    antithetic: false
    space: logits
    power: 1.0
    normalize: true          # as in the authors' code
    distance: l1
    closest: 0
    lead_power: 0.0
    lookup: false
  postprocessor_sweep:
    normalize_list: [false, true]
    timestep_list: [200, 300, 400]
