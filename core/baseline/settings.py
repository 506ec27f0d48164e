"""The baseline's name. This module loads without rasterio."""

BASELINE = "baseline"  # stands in place of a model's file
