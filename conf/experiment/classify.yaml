# @package _global_
# A binary network on your own pictures: add data.path=FOLDER, with a subfolder per class
defaults:
  - override /data: images
  - override /model: small

name: classify
task: classify
loss: nll
label_smoothing: 0.1
optimizer:
  name: adam
  lr: 1e-2
  weight_decay: 0.0
  average: 0
early_stopping:
  patience: null
trainer:
  max_epochs: 20
  precision: auto
  gradient_clip_val: null
