"""The Review tab: a dataset on the map and in a gallery."""
