# Fine-tunes the first half of a denoiser to tell each image's class, and which way up it is.
trainer:
  name: teacher
  trainer_args:
    pretrained: required     # a UNet of the in-distribution images: a hub name or a folder
    timestep: 30             # images are scaled for it, and get no noise
    frozen_levels: 2         # so many of the encoder's finest levels stay as they are, but never all
    # Data
    flip: true
    shift: 0.0625            # the longest move, as a share of the side
    jitter: 0.0              # the largest change of brightness, contrast and saturation
    erased: 0.0              # share of examples that get a grey square
    mixed: 0.0               # share that are blended or spliced with another
    # Optimisation, as in diffnb_paper.yml
    steps: 1100
    minutes: 0.0
    batch_size: 64
    lr: 4.0e-4
    weight_decay: 0.05
    warmup: 40
    cosine: true
    clip: 1.0
    ema: 0.98
    precision: auto
    compile: false
    seed: 0
    validate_every: 550
    validation_images: 1000
    keep_best: false
