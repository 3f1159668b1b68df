# The class-conditional denoiser of the DiffNB paper. Every other recipe overrides these values.
trainer:
  name: denoiser
  trainer_args:
    # Model
    conditional: true
    pretrained: none         # or an unconditional UNet to start from: a hub name or a folder
    addon: none              # head or lowrank: freeze the pretrained UNet and train only an add-on
    addon_size: 32           # the head's width, or the rank
    image_size: 0            # 0: the pretrained UNet's, else the data set's, else 32
    widths: [128, 256, 256, 256]
    layers_per_block: 2
    attention_levels: [1]    # counted from 0, the finest
    patch: 1                 # the UNet sees squares of this many pixels a side as channels
    scale_shift: false       # the timestep and class scale each block's maps, besides shifting them
    prediction: epsilon      # or v_prediction
    dropout: 0.1
    # Data
    flip: true
    label_dropout: 0.1       # how often the class is replaced by "no class"
    balanced: false          # draw every class equally often
    one_class: -1            # the poster's protocol: this class against all others
    held_out: []             # classes that are never trained on
    focus_timestep: 400
    focus_share: 0.0         # share of examples drawn below focus_timestep; the rest are uniform
    # Optimisation
    steps: 40000
    minutes: 0.0             # stop each run after this long; 0 is no limit
    batch_size: 128
    lr: 2.0e-4
    weight_decay: 0.0
    warmup: 5000
    cosine: false
    clip: 1.0
    ema: 0.9999
    precision: auto          # the 16-bit type that the device has, else fp32
    compile: false
    seed: 0
    # Monitoring
    validate_every: 2000     # steps between validation losses, sample grids and saved denoisers
    validation_images: 256
    grid_images: 16
    keep_best: false         # save the weights with the lowest validation loss, not the last
