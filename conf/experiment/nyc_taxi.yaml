# @package _global_
# Taxi trips on a 16 x 12 x 2 grid over Manhattan, downloaded once
name: nyc_taxi
data:
  name: nyc_taxi
  horizon: 3
