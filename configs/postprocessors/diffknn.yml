# docs/diffknn.md explains each option.
postprocessor:
  name: diffknn
  APS_mode: false
  postprocessor_args:
    opinion: auto
    student: auto
    showings: 2
    denoiser: auto
    timestep: 30
    probe_images: auto
    probe_epochs: auto
    views: rotation,wrap,colour
    looks: auto
    logit_peak: 7.0
    K: auto
    probe_share: auto
    agreement_weight: 1.0
    distance_weight: auto
    content_weight: auto
    texture_weight: auto
    resize: false
    precision: auto
    compile: false
    seed: 0
  postprocessor_sweep:
    distance_weight_list: [0.5, 1.0, 2.0, 6.0, 12.0, 24.0]
    texture_weight_list: [0.3, 0.6, 1.2]
