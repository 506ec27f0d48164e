# A number for each pixel.
# Paths start from this file's folder. Without a `region`, the whole image is cut.
task: regression

imagery:
  type: geotiff           # any raster that GDAL opens
  path: image.tif         # a folder or a glob is one mosaic

labels:
  type: continuous
  path: height.tif

# Or from polygons:
# labels: {path: stands.gpkg, label_field: height}

sampler:
  patch_size: 256
  edge_strategy: pad      # or drop, or shift
  # max_empty_ratio: 0.2   # drops patches with a larger share of NoData

writer:
  staging_dir: dataset

split:
  strategy: balanced
  test_ratio: 0.2
  val_ratio: 0.1
