# docs/postprocessors.md explains each option.
postprocessor:
  name: diffnb
  APS_mode: false
  postprocessor_args:
    denoiser: auto
    neighborhood: conditional
    repeats: auto
    # The score
    space: auto
    power: auto
    normalize: true
    distance: auto
    closest: auto
    lead_power: auto
    # The exact denoiser
    lookup: true
    components: 48
    bank_images: 50000
    # Drawing neighbours with a sampler
    timestep: auto
    steps: 3
    sampler: ddim
    spacing: uniform
    guidance: 8.0
    guided_share: 1.0
    clip: true
    antithetic: true
    inversion_steps: 50
    resize: false
    precision: fp32
    compile: false
    seed: 0
  postprocessor_sweep:
    power_list: [0.5, 1.0]
    lead_power_list: [0.0, 0.5, 1.0, 2.0]
