# @package _global_
# The original 3D model, on the plume or on data.path
defaults:
  - paper
  - _self_

name: lstnet3d
data:
  name: plume
  window: 10
  scaling: auto
  batch_size: 32
  run_length: 1 # a dense convolution shares nothing between windows
model:
  conv: dense
  conv_channels: 16
  conv_kernel: 2
  hidden: 50
  skip: 2
  highway: 2
trainer:
  max_epochs: 40
