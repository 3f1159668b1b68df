# A class head on a frozen UNet: the cheapest add-on to train and to run. Set `pretrained`.
trainer:
  name: denoiser
  trainer_args:
    addon: head
    addon_size: 64
    focus_share: 0.5
    steps: 20000
    batch_size: 64
    lr: 1.0e-3
    warmup: 50
    cosine: true
    ema: 0.999
