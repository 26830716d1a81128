# @package _global_
# A simulated 3-D plume: offline, about a minute
name: plume
data:
  name: plume
  horizon: 3
