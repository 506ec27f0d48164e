"""Assigning patches to the train, val and test splits."""
