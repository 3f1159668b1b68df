# A label table and low-rank updates of every layer of a frozen UNet. Set `pretrained`.
trainer:
  name: denoiser
  trainer_args:
    addon: lowrank
    addon_size: 32
    focus_share: 0.7
    lr: 1.0e-3
    warmup: 200
    cosine: true
    ema: 0.999
