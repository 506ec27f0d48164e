"""Reading vector files, and projecting their features onto a raster grid."""
