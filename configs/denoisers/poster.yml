# The poster's binary model: class 0 against the other classes, which makes them outlier data.
trainer:
  name: denoiser
  trainer_args:
    widths: [128, 256, 512, 512]
    dropout: 0.0
    one_class: 0
    balanced: true
    label_dropout: 0.0
    steps: 156250            # 500 epochs of 10,000 images
    batch_size: 32
    lr: 1.0e-4
    weight_decay: 1.0e-4
    warmup: 0
    cosine: true
    keep_best: true
