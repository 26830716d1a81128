# trainer.devices sets the number of processes.
name: ddp
devices: null # a list per process gives each a pipeline, as in [[cuda:0,cuda:1],[cuda:2,cuda:3]]
micro_batches: null
