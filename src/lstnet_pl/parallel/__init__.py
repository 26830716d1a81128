"""Running one model on several devices or streams, in plain torch."""
