"""Write a large GeoTIFF tile by tile.

Tiles that are never written share one blank tile, so they cost neither time nor disk space. GDAL's
writer is not used, because rasterio hides the errors that occur on closing, such as a full disk.
"""

import math
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from html import escape
from itertools import product
from typing import IO, Protocol

import numpy as np

from ..grid import Array, Grid, Window
from . import tiff_tags as tags
from .deflate import Segment, deflate, deflate_segment, zlib_stream
from .tiff import Band, TiffEncoder, georeference_tags
from .tiff_tags import Tag

TILE_SIZE = 256
MAX_CLASSIC_BYTES = 4_000_000_000
PALETTE, OVERVIEW = 3, 1  # values of the tags PHOTOMETRIC and SUBFILE_TYPE


class TileSource(Protocol):
    def is_empty(self, window: Window) -> bool:
        """Return whether a window is known to be blank without reading it."""

    def read(self, tile: Window) -> Array | None:
        """Return a whole tile as (bands, height, width), or None if it is blank."""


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
        self._levels = [self._new_level(0)]  # the image, then overviews of half the size each
        self._colour_tags: tags.Tags = {}

    def set_colours(self, colours: Mapping[int, tuple[int, int, int]]) -> None:
        """Give the values of a single band of integers their colours, if there are any."""
        if colours:
            palette = np.zeros((np.iinfo(self._blank.dtype).max + 1, 3), np.uint16)
            palette[list(colours)] = np.multiply(list(colours.values()), 257)  # to 16 bits
            self._colour_tags = {
                tags.PHOTOMETRIC: Tag.from_numbers([PALETTE], tags.SHORT),
                tags.COLOUR_MAP: Tag.from_numbers(palette.T, tags.SHORT),
            }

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

    def write_tile(self, tile: Window, compressed: bytes, level: int = 0) -> None:
        index = tile.row // TILE_SIZE, tile.col // TILE_SIZE
        self._levels[level][index] = self._file.tell(), len(compressed)
        self._file.write(compressed)

    def write_with_overviews(self, image: TileSource) -> None:
        """Write all tiles, and overviews down to one tile, holding only a few in memory."""
        while max(self._levels[-1].shape[:2]) > 1:
            self._levels.append(self._new_level(len(self._levels)))
        self._write_pyramid(image, len(self._levels) - 1, 0, 0)

    def _write_pyramid(self, image: TileSource, level: int, row: int, col: int) -> Array | None:
        """Write a tile and all finer ones under it. Return its pixels, or None if it is blank."""
        side = TILE_SIZE << level
        covered = Window(row=row * side, col=col * side, height=side, width=side)
        if not covered.intersection(self._grid.window).area or image.is_empty(covered):
            return None
        if level:
            values, half = self._blank.transpose(2, 0, 1).copy(), TILE_SIZE // 2
            for down, across in product((0, 1), repeat=2):
                finer = self._write_pyramid(image, level - 1, 2 * row + down, 2 * col + across)
                if finer is not None:
                    values[:, down * half :, across * half :][:, :half, :half] = finer[:, ::2, ::2]
        elif (read := image.read(covered)) is None:
            return None
        else:
            values = read
        tile = Window(row=row * TILE_SIZE, col=col * TILE_SIZE, height=TILE_SIZE, width=TILE_SIZE)
        self.write_tile(tile, self.compress(list(values)), level)
        return values

    def _new_level(self, level: int) -> Array:
        """Return the offset and the size of each tile, which are 0 until it is written."""
        rows, cols = (math.ceil(side / (TILE_SIZE << level)) for side in self._grid.window.shape)
        return np.zeros((rows, cols, 2), np.int64)

    def _directory(self, level: int, *, is_big: bool) -> tags.Tags:
        offsets, sizes = self._levels[level].transpose(2, 0, 1)
        strip_tags = (tags.STRIP_OFFSETS, tags.STRIP_ROWS, tags.STRIP_BYTE_COUNTS)
        left_out = (*strip_tags, tags.GDAL_METADATA, *tags.GEO_KEYS) if level else strip_tags
        directory = {n: tag for n, tag in self._encoder.tags.items() if n not in left_out}
        directory |= self._colour_tags | {
            tags.WIDTH: Tag.from_number(math.ceil(self._grid.width / (1 << level))),
            tags.HEIGHT: Tag.from_number(math.ceil(self._grid.height / (1 << level))),
            tags.TILE_WIDTH: Tag.from_number(TILE_SIZE),
            tags.TILE_HEIGHT: Tag.from_number(TILE_SIZE),
            tags.TILE_OFFSETS: Tag.from_numbers(offsets, tags.LONG8 if is_big else tags.LONG),
            tags.TILE_BYTE_COUNTS: Tag.from_numbers(sizes),
        }
        if level:
            return directory | {tags.SUBFILE_TYPE: Tag.from_number(OVERVIEW)}
        metadata = _add_metadata(directory[tags.GDAL_METADATA], self._metadata)
        return directory | georeference_tags(self._grid.transform) | {tags.GDAL_METADATA: metadata}

    def finish(self) -> None:
        """Write the directories and the header, and sync the file to disk."""
        file, start = self._file, 0
        for tiles in self._levels:
            if (is_blank := tiles[..., 1] == 0).any():
                tiles[is_blank] = file.tell(), file.write(self._blank_bytes)
        file.write(bytes(file.tell() % 2))  # a directory starts on an even byte
        is_big = file.tell() > MAX_CLASSIC_BYTES
        for level in reversed(range(len(self._levels))):  # each points to the one written before
            following, start = start, file.tell()
            directory = self._directory(level, is_big=is_big)
            file.write(tags.encode_directory(directory, start, is_big=is_big, following=following))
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
