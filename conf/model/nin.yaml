# Network-in-Network (Lin et al. 2014), for images of 32 pixels.
name: xnornet
mode: xnor # or bwn or float
input_scaling: false
save_memory: false
average: true
dropout: 0.0
blocks:
  - {channels: 192, kernel: 5}
  - {channels: 160, kernel: 1}
  - {channels: 96, kernel: 1, pool: [3, 2, 1]}
  - {channels: 192, kernel: 5, dropout: 0.5}
  - {channels: 192, kernel: 1}
  - {channels: 192, kernel: 1, pool: [3, 2, 1]}
  - {channels: 192, dropout: 0.5}
  - {channels: 192, kernel: 1}
