name: streams
devices: null # one; by default the first GPU
max_streams: null # null is no limit
max_parallel_timesteps: null
chunk: null # timesteps per launch; chosen for you by default
replay: true # on CUDA, capture shapes that recur as a graph
trace: null # a file in the run directory for a profile of one training step, such as trace.json
