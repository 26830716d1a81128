# One device, or ddp where trainer.devices is above 1.
name: auto
devices: null
