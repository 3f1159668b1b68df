# For OpenOOD's main.py, after a data set's config and one or more recipes from denoisers/.
# The recipe's steps are divided over optimizer.num_epochs.
exp_name: "'@{dataset.name}'_denoiser_'@{mark}'/s'@{seed}'"
output_dir: ./results/
save_output: true
merge_option: merge
mark: default
seed: 0

num_gpus: 1
num_workers: 0
num_machines: 1
machine_rank: 0

preprocessor:
  name: base

network:
  name: denoiser
  num_classes: '@{dataset.num_classes}'
  image_size: '@{dataset.image_size}'
  recipe: '@{trainer.trainer_args}'

pipeline:
  name: train

evaluator:
  name: denoiser

optimizer:
  num_epochs: 20

recorder:
  name: base
  save_all_models: false
