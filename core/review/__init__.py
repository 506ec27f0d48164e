"""Viewing a dataset's patches, and rejecting or moving them."""
