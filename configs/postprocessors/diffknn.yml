# docs/diffknn.md explains each option.
postprocessor:
  name: diffknn
  APS_mode: false
  postprocessor_args:
    denoiser: auto
    timestep: 30
    probe_images: 20000
    probe_epochs: 12
    views: rotation,wrap,colour
    looks: 6
    logit_peak: 7.0
    K: auto
    probe_share: 0.3
    agreement_weight: 1.0
    distance_weight: 12.0
    content_weight: 0.6
    texture_weight: 0.6
    resize: false
    precision: fp32
    compile: false
    seed: 0
  postprocessor_sweep:
    distance_weight_list: [6.0, 12.0, 24.0]
    texture_weight_list: [0.3, 0.6, 1.2]
