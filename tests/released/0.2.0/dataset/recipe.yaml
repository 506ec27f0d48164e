task: segmentation
imagery:
  type: geotiff
  chunk_rows: 1024
  resampling: bilinear
  mask_clouds: true
  cloud_buffer: 0.0
  mask_snow: false
  path: ../image.tif
  overview: 0
  expand_palette: true
  keep_alpha: false
  missing_if: any_band
  match_bands: name
  mosaic_grid: commonest
labels:
  type: vector
  path: ../labels.geojson
  label_field: kind
  unmapped: ignore
  multipart: separate
  without_width: refuse
  all_touched: false
  ignore_index: 255
transform:
  project_crs: EPSG:32631
  labels_placed: false
sampler:
  patch_size: 16
  stride: 0
  mode: grid
  edge_strategy: pad
  pad_mode: imagery
  max_empty_ratio: 1.0
  min_label_ratio: 0.0
  random_seed: 42
  random_count: 100
  drop_unannotated: true
  background_ratio: 1.0
writer:
  staging_dir: .
  image_format: png
  mask_format: png
  jpg_quality: 95
  jpg_subsampling: '4:2:0'
  world_files: false
  footprints: true
  stack_sources: false
split:
  test_ratio: 0.2
  val_ratio: 0.1
  labeled_ratios:
  - 0.1
  - 0.2
  - 0.3
  seed: 42
  strategy: balanced
  gap: 0.0
  field: split
allow_empty: false
