name: replicate
devices: null # by default every GPU
output_device: null # by default the first
dim: 0
