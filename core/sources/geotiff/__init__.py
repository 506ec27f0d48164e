"""Imagery from files: a raster, a downloaded product, a folder of bands, or a mosaic of those."""
