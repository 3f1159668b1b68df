# A ResNet of 0.25 GFLOP at 32 pixels that imitates a teacher: `diffknn`'s second opinion.
trainer:
  name: student
  trainer_args:
    teacher: required        # a folder from teacher.yml, or none to learn from the labels alone
    image_size: 0            # 0: the teacher's, else the data set's up to 64, else 32
    widths: [32, 64, 160, 320]
    blocks: [0, 1, 2, 1]     # residual blocks at each width
    temperature: 3.0         # of the logits that are compared
    hidden_weight: 10.0      # of the cosine distance to the teacher's hidden layer
    # Data, as in teacher.yml
    flip: true
    shift: 0.125
    jitter: 0.2
    erased: 0.3
    mixed: 0.5
    # Optimisation, as in diffnb_paper.yml
    steps: 10000
    minutes: 0.0
    batch_size: 1024
    lr: 5.0e-3
    weight_decay: 0.05
    warmup: 400
    cosine: true
    clip: 10.0
    ema: 0.995
    precision: auto
    compile: false
    seed: 0
    validate_every: 1000
    validation_images: 1000
    keep_best: false
