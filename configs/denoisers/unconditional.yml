# No classes. After `poster`, this gives the poster's baseline: a model of the one class alone.
trainer:
  name: denoiser
  trainer_args:
    conditional: false
