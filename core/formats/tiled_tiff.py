"""Write a large GeoTIFF tile by tile.

Tiles that are never written share one blank tile, so they cost neither time nor disk space. GDAL's
writer is not used, because rasterio hides the errors that occur on closing, such as a full disk.
"""

import math
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from html import escape
from typing import IO

import numpy as np

from ..grid import Array, Grid, Window
from . import tiff_tags as tags
from .deflate import Segment, deflate, deflate_segment, zlib_stream
from .tiff import Band, TiffEncoder, georeference_tags
from .tiff_tags import Tag

TILE_SIZE = 256
MAX_CLASSIC_BYTES = 4_000_000_000


class TiledTiffWriter:
    def __init__(
        self,
        file: IO[bytes],
        grid: Grid,
        bands: Sequence[Band],
        blank: Array,
        metadata: Mapping[str, str],
    ) -> None:
        """`blank` is the pixel that fills unwritten tiles. Its first value becomes NoData."""
        self._file, self._grid, self._metadata = file, grid, metadata
        self._encoder, self._blank, self._blank_bytes = _encoder_and_blank_tile(
            grid.crs, tuple(bands), blank.dtype.name, blank.tobytes()
        )
        file.write(tags.encode_header(0, is_big=True))
        shape = math.ceil(grid.height / TILE_SIZE), math.ceil(grid.width / TILE_SIZE)
        self._offsets, self._sizes = np.zeros(shape, np.int64), np.zeros(shape, np.int64)

    def compress(self, values: Sequence[Array]) -> bytes:
        """Compress a tile, given as one array per band. This is thread-safe."""
        height, width = values[0].shape
        pixels = np.empty((height, *self._blank.shape[1:]), self._blank.dtype)
        pixels[:, width:] = self._blank[:height, width:]
        for index, band in enumerate(values):
            pixels[:, :width, index] = band
        segments = [deflate_segment(self._encoder.apply_predictor(pixels))]
        if height < TILE_SIZE:  # the rest lies below the image, and is never read as pixels
            segments.append(_zeros((TILE_SIZE - height) * pixels[0].nbytes))
        return b"".join(zlib_stream(segments))

    def write_tile(self, tile: Window, compressed: bytes) -> None:
        index = tile.row // TILE_SIZE, tile.col // TILE_SIZE
        self._offsets[index], self._sizes[index] = self._file.tell(), len(compressed)
        self._file.write(compressed)

    def finish(self) -> None:
        """Write the directory and the header, and sync the file to disk."""
        file = self._file
        if (is_blank := self._sizes == 0).any():
            self._offsets[is_blank] = file.tell()
            self._sizes[is_blank] = file.write(self._blank_bytes)
        file.write(bytes(file.tell() % 2))  # a directory starts on an even byte
        start = file.tell()
        is_big = start > MAX_CLASSIC_BYTES
        strip_tags = (tags.STRIP_OFFSETS, tags.STRIP_ROWS, tags.STRIP_BYTE_COUNTS)
        directory = {n: tag for n, tag in self._encoder.tags.items() if n not in strip_tags}
        directory |= georeference_tags(self._grid.transform) | {
            tags.WIDTH: Tag.from_number(self._grid.width),
            tags.HEIGHT: Tag.from_number(self._grid.height),
            tags.TILE_WIDTH: Tag.from_number(TILE_SIZE),
            tags.TILE_HEIGHT: Tag.from_number(TILE_SIZE),
            tags.TILE_OFFSETS: Tag.from_numbers(self._offsets, tags.LONG8 if is_big else tags.LONG),
            tags.TILE_BYTE_COUNTS: Tag.from_numbers(self._sizes),
            tags.GDAL_METADATA: _add_metadata(directory[tags.GDAL_METADATA], self._metadata),
        }
        file.write(tags.encode_directory(directory, start, is_big=is_big))
        file.seek(0)
        file.write(tags.encode_header(start, is_big=is_big))
        file.flush()
        os.fsync(file.fileno())


@lru_cache(maxsize=32)
def _encoder_and_blank_tile(
    crs: str, bands: tuple[Band, ...], dtype: str, blank_pixel: bytes
) -> tuple[TiffEncoder, Array, bytes]:
    """Return the encoder, a blank tile and its compressed bytes, cached for reuse across files."""
    blank = np.tile(np.frombuffer(blank_pixel, dtype), (TILE_SIZE, TILE_SIZE, 1))
    tile = Grid(crs, (1.0, 0.0, 1.0, 0.0, -1.0, 1.0), TILE_SIZE, TILE_SIZE)  # `finish` places it
    encoder = TiffEncoder(tile, bands, dtype, blank.item(0), allow_rgb=False)
    return encoder, blank, deflate(encoder.apply_predictor(blank))


@lru_cache(maxsize=32)
def _zeros(size: int) -> Segment:
    return deflate_segment(np.zeros(size, np.uint8))


def _add_metadata(xml: Tag, metadata: Mapping[str, str]) -> Tag:
    # GDAL unescapes a value twice.
    items = (f'<Item name="{key}">{escape(escape(text))}</Item>' for key, text in metadata.items())
    root = b"<GDALMetadata>"
    return xml._replace(data=xml.data.replace(root, root + "".join(items).encode()))
