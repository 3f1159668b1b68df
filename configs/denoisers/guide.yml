# A UNet of 4.6 M parameters that learns the classes of 32-pixel photographs on a CPU.
trainer:
  name: denoiser
  trainer_args:
    widths: [64, 128, 128]
    layers_per_block: 1
    attention_levels: []
    patch: 2
    scale_shift: true
    prediction: v_prediction
    dropout: 0.0
    focus_timestep: 500
    focus_share: 0.75
    steps: 19200
    batch_size: 64
    lr: 1.5e-3
    weight_decay: 0.01
    warmup: 200
    cosine: true
    ema: 0.998
    validate_every: 1200
