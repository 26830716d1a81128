# An XNORNet for images of 28 or 32 pixels.
name: xnornet
mode: xnor # or bwn or float
input_scaling: false
save_memory: false
average: false
dropout: 0.2
blocks:
  - {channels: 64}
  - {channels: 64, pool: 2}
  - {channels: 128}
  - {channels: 128, pool: 2}
  - {channels: 256}
