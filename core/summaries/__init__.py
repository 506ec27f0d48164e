"""The statistics and the card of a dataset or collection, and keeping them current."""
