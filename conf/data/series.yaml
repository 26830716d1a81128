path: null # a file, a glob, or a list of files to join in time
name: null # used where there is no path: plume, nyc_taxi or exchange_rate
variable: null # a name or a list, where the file holds several
covariates:
  past: [] # variables that are read up to the origin
  future: [] # variables that are known up to the horizon
  path: null # their file, where it is another

horizon: 1 # steps past the last seen frame
window: auto # frames that the network reads
periods: auto # seasons in steps, such as [24,168], or [] for none
split: [0.6, 0.2, 0.2]
scaling: auto # max, standard or change
non_negative: true # never forecast below 0 what never was in training

batch_size: auto # windows per step, over all devices
epoch_size: auto # the most windows per epoch; null for all
run_length: 1 # neighbouring windows that a batch keeps together, since they share frames

time: null # the time dimension or column; for an array, the number of its axis
timezone: null # the zone of local timestamps, such as Europe/Paris
duplicates: refuse # or first, last or mean, for a timestamp that is repeated with other values
resample: null # average onto a regular step, such as 1h, 7D or 1MS
keys: null # the columns that identify a series in a long table
date_format: null # such as '%d/%m/%Y'
decimal: null # point or comma
delimiter: null
encoding: utf-8 # or latin-1 or utf-16
