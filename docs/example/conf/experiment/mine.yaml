# @package _global_
defaults:
  - override /model: cell_mlp

name: mine
data:
  name: plume
  window: 24
trainer:
  max_epochs: 3
