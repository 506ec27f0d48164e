"""Imagery from raster files: one file, or a mosaic of many."""
