"""Lightning strategies: thin adapters over `lstnet_pl.parallel`. They work in any `Trainer`."""
