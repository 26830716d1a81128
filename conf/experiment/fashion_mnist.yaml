# @package _global_
# A binary network on Fashion-MNIST; model.mode=bwn or float to compare
defaults:
  - classify
  - _self_

name: fashion_mnist
data:
  name: fashion_mnist
  val_share: 0.05
  shift: 1
trainer:
  max_epochs: 16
