version: 1
provider: aws_earth_search
sensors:
- name: sentinel2
  product_family: esa_s2_l2a
  processing_version_policy: any
aoi:
  upper_left:
  - 15.00105129926283
  - 46.95280929044315
  lower_right:
  - 15.00499392259742
  - 46.950109534197104
  tiles: []
time:
  start_date: null
  end_date: null
  start_year: 2023
  end_year: 2023
  season: null
temporal_mode: scene
reduce: median
filters:
  max_cloud_percent: 100.0
  pixel_cloud_mask: false
grid:
  crs: auto
  resolution_m: null
output:
  dir: .
  encoding: native
  bands:
  - red
  - nir
  indices: []
  qa_band: true
workers: null
max_attempts: 3
max_consecutive_failures: 20
provider_options:
  stac_url: http://127.0.0.1:41287/stac
