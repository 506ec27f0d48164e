"""GDAL's names for a raster inside a file, such as NETCDF:"rain.nc":pr or /vsizip/a.zip/b.tif."""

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
    loose = RASTERIO_NAME.fullmatch(name.strip())
    if loose is None or loose[2].endswith(("http", "https", "s3")):
        return name
    return f'{loose[1].upper()}:"{loose[2]}"{loose[3]}'


def replace_file_path(name: str, change: Callable[[str], str]) -> str:
    """Return a name with the path of its file changed. Other names stay as they are."""
    found = next(filter(None, (pattern.match(name) for pattern in FILE_PATTERNS)), None)
    if found is None:
        return name
    return name[: found.start("file")] + change(found["file"]) + name[found.end("file") :]
