"""The source interface, and reading, warping and stretching rasters."""
