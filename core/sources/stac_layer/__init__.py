"""Imagery from a STAC layer, such as NAIP or the Copernicus DEM."""
