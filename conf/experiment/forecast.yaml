# @package _global_
# The default forecaster on your own file: add data.path=FILE
name: forecast
