# @package _global_
# The LSTNet paper's table for eight exchange rates, downloaded once
defaults:
  - paper
  - _self_

name: exchange_rate
data:
  name: exchange_rate
model:
  conv_channels: 50
  hidden: 50
