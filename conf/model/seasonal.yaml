# Arguments of SeasonalLSTNet.
name: seasonal
highway: 12
local: 96
neighbours: 12
context_dropout: 0.5
binary: false
