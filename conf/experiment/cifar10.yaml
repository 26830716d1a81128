# @package _global_
# A binary Network-in-Network on CIFAR-10
defaults:
  - classify
  - _self_
  - override /model: nin

name: cifar10
data:
  name: cifar10
  shift: 4
  batch_size: 128
trainer:
  max_epochs: 200
