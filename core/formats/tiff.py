"""Write GeoTIFF files directly.

The patches (image chips) of a dataset differ only in origin and pixels. So GDAL writes one empty
template file, which handles any CRS, and its tags are reused. That is many times faster than a GDAL
dataset per patch.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..grid import Array, Grid, Transform
from . import tiff_tags as tags
from .deflate import deflate
from .tiff_tags import DOUBLE, Tag

STRIP_BYTES = 1 << 20
NO_PREDICTOR, INTEGER_PREDICTOR, FLOAT_PREDICTOR = 1, 2, 3


class Band(NamedTuple):
    name: str
    scale: float = 1.0
    offset: float = 0.0


class TiffEncoder:
    """Encodes (height, width, bands) pixels of one shape, data type and CRS."""

    def __init__(
        self,
        grid: Grid,
        bands: Sequence[Band],
        dtype: str,
        nodata: float | None,
        *,
        allow_rgb: bool = True,
    ) -> None:
        self._is_rgb = allow_rgb and len(bands) == 3 and dtype in ("uint8", "uint16")
        data_type = np.dtype(dtype)
        self._predictor = FLOAT_PREDICTOR if data_type.kind == "f" else INTEGER_PREDICTOR
        if data_type.kind != "f" and data_type.itemsize == 8:
            self._predictor = NO_PREDICTOR  # older readers lack a 64-bit predictor
        row_bytes = grid.width * len(bands) * data_type.itemsize
        self._strip_rows = min(max(STRIP_BYTES // row_bytes, 1), grid.height)
        # Some projections, such as the geostationary one, can be stored only as ESRI WKT.
        for flavour in ("STANDARD", "ESRI_PE"):
            template, self.preserves_crs = self._template(grid, bands, dtype, nodata, flavour)
            if self.preserves_crs:
                break
        self.tags = next(tags.read_directories(lambda start, size: template[start : start + size]))
        for number in (tags.PIXEL_SCALE, tags.TIE_POINT, tags.TRANSFORMATION):
            self.tags.pop(number, None)

    def encode(self, pixels: Array, transform: Transform) -> bytes:
        rows, step = self.apply_predictor(pixels), self._strip_rows
        strips = [deflate(rows[i : i + step]) for i in range(0, len(rows), step)]
        directory = self.tags | georeference_tags(transform)
        return tags.encode_file(directory, strips, tags.STRIP_OFFSETS, tags.STRIP_BYTE_COUNTS)

    def apply_predictor(self, pixels: Array) -> Array:
        """Return the rows of the pixels after TIFF's horizontal differencing."""
        height, _, bands = pixels.shape
        if self._predictor == FLOAT_PREDICTOR:
            # Each row becomes planes of bytes, most significant first.
            big_endian = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">"))
            planes = big_endian.view(np.uint8).reshape(height, -1, pixels.itemsize)
            rows = planes.transpose(0, 2, 1).reshape(height, -1)
        else:
            rows = pixels.astype(pixels.dtype.newbyteorder("<"), copy=False).reshape(height, -1)
        if self._predictor == NO_PREDICTOR:
            return rows
        differences = np.empty(rows.shape, rows.dtype)
        differences[:, :bands] = rows[:, :bands]
        np.subtract(rows[:, bands:], rows[:, :-bands], out=differences[:, bands:])
        return differences

    def _template(
        self, grid: Grid, bands: Sequence[Band], dtype: str, nodata: float | None, flavour: str
    ) -> tuple[bytes, bool]:
        """Return an empty file written by GDAL, and whether it preserves the CRS."""
        # Imported late, so that `Band` and the source interface load without rasterio and pyproj.
        import rasterio
        from rasterio.io import MemoryFile

        from .. import crs

        with rasterio.Env(GDAL_PAM_ENABLED=False), MemoryFile(ext=".tif") as memory:
            with memory.open(
                driver="GTiff",
                height=grid.height,
                width=grid.width,
                count=len(bands),
                dtype=dtype,
                nodata=nodata,
                crs=grid.crs,
                transform=rasterio.Affine(2, 0, 0, 0, -2, 0),
                photometric="RGB" if self._is_rgb else "MINISBLACK",
                interleave="pixel",
                compress="deflate",
                predictor=self._predictor,
                blockysize=self._strip_rows,
                sparse_ok=True,
                bigtiff="NO",
                endianness="LITTLE",
                geotiff_keys_flavor=flavour,
            ) as dataset:
                dataset.descriptions = [band.name for band in bands]
                if any((band.scale, band.offset) != (1, 0) for band in bands):
                    dataset.scales = [band.scale for band in bands]
                    dataset.offsets = [band.offset for band in bands]
            with memory.open() as dataset:
                is_same = bool(dataset.crs) and crs.is_equivalent_at(grid, dataset.crs.to_wkt())
            return bytes(memory.getbuffer()), is_same


def georeference_tags(transform: Transform) -> dict[int, Tag]:
    """Return the GeoTIFF tags that store an affine transform."""
    a, b, c, d, e, f = transform
    if b == d == 0 and a > 0 > e:
        return {
            tags.PIXEL_SCALE: Tag(DOUBLE, struct.pack("<3d", a, -e, 0)),
            tags.TIE_POINT: Tag(DOUBLE, struct.pack("<6d", 0, 0, 0, c, f, 0)),
        }
    matrix = (a, b, 0, c, d, e, 0, f, 0, 0, 0, 0, 0, 0, 0, 1)
    return {tags.TRANSFORMATION: Tag(DOUBLE, struct.pack("<16d", *matrix))}
