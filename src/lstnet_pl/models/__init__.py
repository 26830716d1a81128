"""Networks, and the modules that carry them from raw data to results."""
