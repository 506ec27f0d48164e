"""GDAL's dataset names for a raster inside a file: NETCDF:"rain.nc":pr or /vsizip/a.zip/b.tif."""

import re
from collections.abc import Callable

GDAL_NAME = re.compile(r"/vsi|[A-Z][A-Z0-9_]+:")
# rasterio writes these in lower case, and without quotes.
RASTERIO_NAME = re.compile(r'(netcdf|hdf5|zarr):"?((?:[a-z]:[\\/])?[^:"]+)"?(:.+)', re.IGNORECASE)
FILE_PATTERNS = (
    re.compile(r'[A-Z][^"]*:"(?P<file>(?!/vsi)[^"]+)"'),
    re.compile(r"(?:GPKG|NETCDF):(?P<file>(?!/vsi)(?:[A-Za-z]:[\\/])?[^:]+)"),
    re.compile(r"/vsi(?:zip|tar|7z|rar)/\{(?P<file>(?!/vsi)[^{}]+)\}"),
    re.compile(
        r"/vsi(?:zip|tar|7z|rar)/(?P<file>(?!/vsi).+?\.(?i:zip|tar|tgz|tar\.gz|7z|rar))(/|$)"
    ),
    re.compile(r"/vsigzip/(?P<file>(?!/vsi).+)"),
)


def to_gdal_name(name: str) -> str:
    """Convert rasterio's spelling of a subdataset name to GDAL's. Other names are unchanged."""
    match = RASTERIO_NAME.fullmatch(name.strip())
    if match is None or match[2].endswith(("http", "https", "s3")):
        return name
    return f'{match[1].upper()}:"{match[2]}"{match[3]}'


def replace_file_path(name: str, change: Callable[[str], str]) -> str:
    """Apply `change` to the file path inside a dataset name. Other names are unchanged."""
    match = next(filter(None, (pattern.match(name) for pattern in FILE_PATTERNS)), None)
    if match is None:
        return name
    return name[: match.start("file")] + change(match["file"]) + name[match.end("file") :]
