# @package _global_
# LSTNet with its published settings: add data.path=FILE
defaults:
  - override /model: lstnet3d

name: paper
data:
  horizon: 3
  window: 168
  scaling: max
  batch_size: 128
  epoch_size: null
  run_length: 16
loss: l1
optimizer:
  name: adam
  lr: 1e-3
  weight_decay: 0.0
  schedule: constant
  average: 0
early_stopping:
  patience: 25
trainer:
  max_epochs: 100
  gradient_clip_val: 10.0
