# A ResNet of 0.44 GFLOP at 32 pixels that imitates a teacher: `diffknn`'s second opinion.
trainer:
  name: student
  trainer_args:
    teacher: required        # a folder from teacher.yml, or none to learn from the labels alone
    pretrained: none         # or a student to train on, in its own size and shape, with no teacher
    image_size: 0            # 0: the teacher's, else the data set's up to 64, else 32
    widths: [48, 96, 192, 256]
    blocks: [0, 2, 2, 1]     # residual blocks at each width
    temperature: 2.0         # softens the teacher's logits and the student's
    label_weight: 1.0        # of the labels, beside the teacher's logits
    hidden_weight: 6.0       # of the cosine distance to the teacher's hidden layer
    # Data, as in teacher.yml
    flip: true
    shift: 0.125
    zoomed: 0.4
    recoloured: 0.15
    jitter: 0.2
    erased: 0.1
    mixed: 0.5
    # Optimisation, as in diffnb_paper.yml, but by Muon
    steps: 5600
    minutes: 0.0
    batch_size: 1024
    lr: 5.0e-3
    weight_decay: 0.1
    warmup: 100
    cosine: true
    clip: 10.0
    ema: 0.98
    precision: auto
    compile: false
    seed: 0
    validate_every: 1000
    validation_images: 1000
    keep_best: false
