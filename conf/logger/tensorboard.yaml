_target_: pytorch_lightning.loggers.TensorBoardLogger
save_dir: null # the run directory
name: tensorboard
version: ""
