name: pipeline
devices: null # each stage takes the next while one is left; by default every GPU
placement: {} # or by hand, as in strategy.placement.conv=cuda:0
balance: false # or by measured cost
micro_batches: null # by default two per device
