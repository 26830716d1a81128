# For the image experiments.
trials: 20
space:
  optimizer.lr: {low: 5e-4, high: 2e-2, log: true}
  model.dropout: {low: 0.0, high: 0.5}
  label_smoothing: [0.0, 0.1]
  data.shift: {low: 0, high: 3}
