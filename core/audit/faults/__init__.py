"""Finding the labels that a model disagrees with."""
