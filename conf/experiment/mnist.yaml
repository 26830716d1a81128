# @package _global_
# A binary network on MNIST
defaults:
  - fashion_mnist
  - _self_

name: mnist
data:
  name: mnist
  flip: false
