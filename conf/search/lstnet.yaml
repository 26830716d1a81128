# For the experiments paper, exchange_rate and lstnet3d.
trials: 20
space:
  optimizer.lr: {low: 3e-4, high: 1e-2, log: true}
  model.dropout: {low: 0.0, high: 0.4}
  model.hidden: [32, 50, 100]
  model.conv_channels: [16, 50, 100]
  loss: [l1, l2]
