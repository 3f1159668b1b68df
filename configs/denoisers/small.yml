# A UNet that a CPU trains in minutes, for small and simple images such as digits.
trainer:
  name: denoiser
  trainer_args:
    widths: [32, 64]
    layers_per_block: 1
    attention_levels: []
    dropout: 0.0
    flip: false
    focus_share: 0.7
    steps: 2000
    batch_size: 64
    lr: 2.0e-3
    warmup: 50
    cosine: true
    ema: 0.99
    validate_every: 500
