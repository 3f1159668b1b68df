# Fine-tunes the first half of a denoiser to tell each image's class, and which way up it is.
trainer:
  name: teacher
  trainer_args:
    pretrained: required     # a UNet of the in-distribution images: a hub name or a folder
    timestep: 30             # images are scaled for it, and get no noise
    frozen_levels: 0         # how many of the encoder's finest levels stay as they are
    # Data
    flip: true
    shift: 0.125             # the longest move, as a share of the side
    jitter: 0.2              # the largest change of brightness, contrast and saturation
    erased: 0.3              # share of examples that get a grey square
    mixed: 0.0               # share that are blended or spliced with another
    # Optimisation, as in diffnb_paper.yml
    steps: 6000
    minutes: 0.0
    batch_size: 512
    lr: 5.0e-4
    weight_decay: 0.05
    warmup: 300
    cosine: true
    clip: 1.0
    ema: 0.995
    precision: auto
    compile: false
    seed: 0
    validate_every: 1000
    validation_images: 1000
    keep_best: false
