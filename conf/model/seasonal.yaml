# Arguments of SeasonalLSTNet.
name: seasonal
highway: null
local: 64
members: 3
neighbours: 12
conv_channels: 16
conv_kernel: 2
hidden: 16
layers: 1
skip: null
skip_hidden: 2
dropout: 0.25
candidate: tanh
binary: false
