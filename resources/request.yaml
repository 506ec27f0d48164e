# A scene request. `patchmill scenes plan` shows what it finds; `patchmill scenes run` fetches it.
version: 1
provider: planetary_computer # needs no account
sensors: [sentinel2] # or landsat, hls, sentinel1

aoi: # or polygons: {path: area.gpkg}
  upper_left: [15.60, 46.10] # longitude, latitude
  lower_right: [15.70, 46.03]
# Or many places, each with its own clearest dates:
# sites: {path: plots.gpkg, name_field: plot, size: 640}

time: # or years: [1995, 2020]
  start_date: 2023-06-01
  end_date: 2023-08-31
  window: month

temporal_mode: scene # or annual_composite, for one file per window

filters:
  max_cloud_percent: 30 # over the area
  clearest: 2 # dates of each window

output:
  dir: scenes
  encoding: native
  bands: [red, green, blue, nir]
  qa_band: true
