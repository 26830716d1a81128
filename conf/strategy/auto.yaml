name: auto
devices: null
