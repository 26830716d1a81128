# Arguments of LSTNet3D, as Lai et al. (2018) set them.
name: lstnet3d
conv: temporal
conv_channels: 100
conv_kernel: 6
hidden: 100
layers: 1
skip: 24
skip_hidden: 5
highway: 24
dropout: 0.2
output: null
candidate: tanh
attention: false
binary: false
