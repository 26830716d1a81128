"""The commands, and the run directories that they write and read."""
