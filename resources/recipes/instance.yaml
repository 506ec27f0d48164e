# An exact mask for each feature, as COCO RLE.
# Paths start from this file's folder. Without a `region`, the whole image is cut.
task: instance

imagery:
  type: geotiff           # any raster that GDAL opens
  path: image.tif         # a folder or a glob is one mosaic

labels:
  path: labels.gpkg
  label_field: class      # leave it out for a single class
  # annotated_area: done.gpkg   # polygons inside which the labels are complete

instance:
  id_mask: false          # also a 16-bit mask that numbers the instances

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
