"""Patch encoders with one interface: PNG, JPEG, NumPy and GeoTIFF."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.lib import format as npy_format

from ..grid import Array, Grid, Transform
from .png import RowCache, encode_png
from .tiff import Band, TiffEncoder

PICTURE_FORMATS = ("png", "jpg")  # ordinary image formats, georeferenced by a world file
WORLD_SUFFIXES = {"png": "pgw", "jpg": "jgw"}


class Encoder:
    """Encodes a (bands, height, width) array as a file with the extension `suffix`."""

    suffix: str

    def encode(self, values: Array, transform: Transform, cache: RowCache | None = None) -> bytes:
        raise NotImplementedError


class PngEncoder(Encoder):
    suffix = "png"

    def __init__(self, *, is_mask: bool) -> None:
        self._is_mask = is_mask

    def encode(self, values: Array, transform: Transform, cache: RowCache | None = None) -> bytes:
        pixels = values.transpose(1, 2, 0) if self._is_mask else _to_rgb(values)
        return encode_png(pixels, cache)


class JpegEncoder(Encoder):
    suffix = "jpg"

    def __init__(self, quality: int, subsampling: str) -> None:
        self._quality, self._subsampling = quality, subsampling

    def encode(self, values: Array, transform: Transform, cache: RowCache | None = None) -> bytes:
        from PIL import Image  # slow to import, and most runs do not need it

        buffer = io.BytesIO()
        image = Image.fromarray(np.ascontiguousarray(_to_rgb(values)))
        image.save(buffer, "JPEG", quality=self._quality, subsampling=self._subsampling)
        return buffer.getvalue()


class NpyEncoder(Encoder):
    suffix = "npy"

    def __init__(self, shape: Sequence[int]) -> None:
        self._shape = tuple(shape)

    def encode(self, values: Array, transform: Transform, cache: RowCache | None = None) -> bytes:
        array, header = np.ascontiguousarray(values).reshape(self._shape), io.BytesIO()
        # `np.save` into memory would copy the values twice more.
        fields = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        npy_format.write_array_header_1_0(header, fields)  # type: ignore[no-untyped-call]
        return header.getvalue() + array.data


class GeoTiffEncoder(Encoder):
    suffix = "tif"

    def __init__(self, grid: Grid, bands: Sequence[Band], dtype: str, nodata: float | None) -> None:
        if nodata is None and np.dtype(dtype).kind == "f":
            nodata = np.nan
        self._tiff = TiffEncoder(grid, bands, dtype, nodata)
        self.preserves_crs = self._tiff.preserves_crs

    def encode(self, values: Array, transform: Transform, cache: RowCache | None = None) -> bytes:
        return self._tiff.encode(values.transpose(1, 2, 0), transform)


def world_file(transform: Transform) -> bytes:
    """Return the world file for a transform. It refers to the centre of the top-left pixel."""
    a, b, c, d, e, f = transform
    numbers = (a, d, b, e, c + a / 2 + b / 2, f + d / 2 + e / 2)
    return "".join(f"{float(number)!r}\n" for number in numbers).encode()


def _to_rgb(values: Array) -> Array:
    pixels = values.transpose(1, 2, 0)
    return pixels.repeat(3, axis=2) if len(values) == 1 else pixels
