# A student of 0.25 GFLOP without a teacher, which a CPU trains in a few hours.
trainer:
  name: student
  trainer_args:
    teacher: none
    widths: [32, 64, 160, 320]
    blocks: [0, 1, 2, 1]
    # Its examples vary less, so that their labels stay true.
    zoomed: 0.0
    recoloured: 0.0
    jitter: 0.1
    erased: 0.2
    mixed: 0.15
    steps: 6000
    batch_size: 256
    lr: 4.0e-3
    weight_decay: 0.15
    validate_every: 500
