"""From files to arrays, splits and batches."""
