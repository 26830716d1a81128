# AlexNet (Krizhevsky et al. 2012), for images of 224 pixels. Its dense layers are convolutions of one pixel.
name: xnornet
mode: xnor # or bwn or float
input_scaling: false
save_memory: false
average: true
dropout: 0.0
blocks:
  - {channels: 96, kernel: 11, stride: 4, padding: 2, pool: [3, 2]}
  - {channels: 256, kernel: 5, pool: [3, 2]}
  - {channels: 384}
  - {channels: 384}
  - {channels: 256, pool: [3, 2]}
  - {channels: 4096, kernel: 6, padding: 0}
  - {channels: 4096, kernel: 1, dropout: 0.5}
