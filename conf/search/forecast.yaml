# For the default forecaster. A setting has a list of choices, or a range.
trials: 20
space:
  optimizer.lr: {low: 1e-3, high: 2e-2, log: true}
  optimizer.weight_decay: {low: 0.03, high: 1.0, log: true}
  model.dropout: {low: 0.0, high: 0.4}
  model.local: [32, 64, 96]
  model.neighbours: [4, 12, 24]
