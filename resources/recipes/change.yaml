# Before and after images, with a mask of what changed.
# Paths start from this file's folder. Without a `region`, the whole image is cut.
task: change

imagery:
  - {type: geotiff, name: before, path: before.tif}
  - {type: geotiff, name: after, path: after.tif}

labels:
  path: changes.gpkg

# Or, in place of `labels`, compare two sets:
# change:
#   before: {path: cover_2015.gpkg, label_field: class}
#   after: {path: cover_2025.gpkg, label_field: class}
#   transitions: [{from: forest}]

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
