# A box around each feature, as COCO and YOLO.
# Paths start from this file's folder. Without a `region`, the whole image is cut.
task: detection

imagery:
  type: geotiff           # any raster that GDAL opens
  path: image.tif         # a folder or a glob is one mosaic

labels:
  path: labels.gpkg
  label_field: class      # leave it out for a single class
  # annotated_area: done.gpkg   # polygons inside which the labels are complete

# detection:
#   point_box_size: 16    # in pixels, when the labels are points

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
