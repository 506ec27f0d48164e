"""Vector and raster labels: their class tables, and how they are rasterized."""
