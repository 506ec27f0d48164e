"""The baseline: a small model that learns from a dataset in seconds, whenever it is needed."""
