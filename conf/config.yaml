defaults:
  - _self_
  - data: series
  - model: seasonal
  - strategy: auto
  - logger: none
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: run # the folder under runs/
task: forecast
command: train # train, test, predict or export
ckpt_path: null # with train, the run to resume; with the other commands, the model
init_from: null # start a new run from the weights of another
out: null # where test, predict and export write
seed: 0

loss: huber # or l1 or l2
optimizer:
  name: muon # for the local head, with Adam for the rest; or adam; or bop for binary weights
  lr: 6e-3
  weight_decay: 0.3
  schedule: one_cycle # or constant
  average: 0.3 # validate and save an average of the weights over this last share of the steps; 0 for none
  bop_adaptivity: 1e-3
  bop_threshold: 1e-6
early_stopping:
  patience: 8 # epochs without a better validation score before training stops

# Arguments of Lightning's Trainer. Add any other with a leading +.
trainer:
  max_epochs: 16
  max_steps: -1
  max_time: null
  accelerator: auto
  devices: 1
  num_nodes: 1
  precision: 32-true # auto is bf16-mixed where the device has it
  gradient_clip_val: 1.0
  accumulate_grad_batches: 1
  deterministic: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  enable_progress_bar: true
callbacks: {}

hydra:
  run:
    dir: "" # a new folder under runs/NAME
  sweep:
    dir: multirun/${now:%Y-%m-%d_%H-%M-%S}
    subdir: "" # jobs are known by their settings, not their numbers
  output_subdir: null
  callbacks:
    folder:
      _target_: lstnet_pl.runs.sweeps.SweepFolder
