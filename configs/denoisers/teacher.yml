# Fine-tunes the first half of a denoiser to tell each image's class, and which way up it is.
trainer:
  name: teacher
  trainer_args:
    pretrained: required     # a UNet of the in-distribution images: a hub name or a folder
    timestep: 30             # images are scaled for it, and get no noise
    frozen_levels: 0         # so many of the encoder's finest levels stay as they are, but never all
    # Data
    flip: true
    shift: 0.125             # the longest move, as a share of the side
    zoomed: 0.15             # share of examples that are enlarged or shrunk
    recoloured: 0.0          # share whose channels are shuffled
    jitter: 0.15             # the largest change of brightness, contrast and saturation
    erased: 0.25             # share that get a grey square
    mixed: 0.2               # share that are blended or spliced with another
    # Optimisation, as in diffnb_paper.yml
    steps: 3500
    minutes: 0.0
    batch_size: 512
    lr: 6.0e-4
    weight_decay: 0.05
    warmup: 150
    cosine: true
    clip: 1.0
    ema: 0.98
    precision: auto
    compile: false
    seed: 0
    validate_every: 1000
    validation_images: 1000
    keep_best: false
