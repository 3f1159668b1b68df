# A ResNet of 0.25 GFLOP at 32 pixels that imitates a teacher: `diffknn`'s second opinion.
trainer:
  name: student
  trainer_args:
    teacher: required        # a folder from teacher.yml, or none to learn from the labels alone
    pretrained: none         # or a student to train on, in its own size and shape, with no teacher
    image_size: 0            # 0: the teacher's, else the data set's up to 64, else 32
    widths: [32, 64, 160, 320]
    blocks: [0, 1, 2, 1]     # residual blocks at each width
    turned_lessons: 0.12     # the teacher is shown every image, and this share of them in each turn
    lessons_from: 0.52       # for this share of the steps it learns from the labels alone
    hidden_weight: 6.0       # of the cosine distance to the teacher's hidden layer
    # Data, as in teacher.yml
    flip: true
    shift: 0.125
    jitter: 0.1
    erased: 0.2
    mixed: 0.15
    # Optimisation, as in diffnb_paper.yml, but by Muon
    steps: 5000
    minutes: 0.0
    batch_size: 256
    lr: 4.0e-3
    weight_decay: 0.15
    warmup: 100
    cosine: true
    clip: 10.0
    ema: 0.98
    precision: auto
    compile: false
    seed: 0
    validate_every: 500
    validation_images: 1000
    keep_best: false
