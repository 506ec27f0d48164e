"""Running a model over imagery that is prepared as a dataset's patches were."""
