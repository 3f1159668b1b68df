# An unconditional UNet for teacher.yml to start from, where no public one exists.
trainer:
  name: denoiser
  trainer_args:
    conditional: false
    widths: [64, 128, 256, 256]
    attention_levels: []
    prediction: v_prediction
    dropout: 0.0
    focus_timestep: 400
    focus_share: 0.5
    steps: 6000
    batch_size: 256
    lr: 6.0e-4
    weight_decay: 0.01
    warmup: 200
    cosine: true
    ema: 0.995
