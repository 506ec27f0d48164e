"""Making a collection from a recipe with `sites`: one dataset for each file or feature.

Start at `generate`. Each site is planned and cut by `core.cut`, from a recipe of its own that is
derived from the job's. This package adds what the sites share: layers, classes, stretch and split.
"""
