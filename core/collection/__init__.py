"""A dataset, or a collection of many, read as one sequence of patches."""
