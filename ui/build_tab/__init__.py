"""The Build tab: from layers to a dataset."""
