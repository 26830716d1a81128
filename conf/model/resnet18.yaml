# ResNet-18 with a shortcut around every convolution, as in Bi-Real Net (Liu et al. 2018), for images of 224 pixels.
name: xnornet
mode: xnor # or bwn or float
input_scaling: false
save_memory: false
average: true
dropout: 0.0
blocks:
  - {channels: 64, kernel: 7, stride: 2, pool: [3, 2, 1]}
  - {channels: 64, shortcut: true}
  - {channels: 64, shortcut: true}
  - {channels: 64, shortcut: true}
  - {channels: 64, shortcut: true}
  - {channels: 128, stride: 2, shortcut: true}
  - {channels: 128, shortcut: true}
  - {channels: 128, shortcut: true}
  - {channels: 128, shortcut: true}
  - {channels: 256, stride: 2, shortcut: true}
  - {channels: 256, shortcut: true}
  - {channels: 256, shortcut: true}
  - {channels: 256, shortcut: true}
  - {channels: 512, stride: 2, shortcut: true}
  - {channels: 512, shortcut: true}
  - {channels: 512, shortcut: true}
  - {channels: 512, shortcut: true}
