"""One band of a tiled TIFF whose bytes are fetched on demand, as from a COG.

We fetch the tiles that a window needs, and GDAL decodes them from a small TIFF in memory. Its own
HTTP reader can be neither cancelled nor signed anew, and does not honour Retry-After.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import numpy as np
from rasterio.io import MemoryFile

from .. import crs
from ..errors import InputError
from ..formats import tiff_tags as tags
from ..formats.tiff import Band, georeference_tags
from ..formats.tiff_tags import Tag, Tags
from ..grid import Array, Grid, Transform, Window
from .source import Pixels, Profile, Source
from .storage import GDAL_ERRORS

Read = Callable[[int, int], bytes]  # from a first byte and a size

# Bits, compression, colours, samples, planes, predictor, tile size, sample type, JPEG, LERC
DECODING_TAGS = (258, 259, 262, 277, 284, 317, 322, 323, 339, 347, 50674)
PLACING_TAGS = (tags.PIXEL_SCALE, tags.TIE_POINT, tags.TRANSFORMATION, 34735, 34736, 34737)
LARGEST_GAP, LARGEST_READ = 65_536, 32_000_000
LARGEST_TILE = 4096 * 4096
MASK_IMAGE = 4
SAMPLE_SIDE = 1024


class TiledReader(Source):
    """For one thread at a time, reading downwards: it keeps the tiles not yet passed."""

    def __init__(self, read: Read, image: Tags, name: str, nodata: int) -> None:
        self._read, self._name, self._nodata = read, name, nodata
        self._decoding = {n: image[n] for n in DECODING_TAGS if n in image}
        height, width, *tile = (
            int(image[n].numbers[0])
            for n in (tags.HEIGHT, tags.WIDTH, tags.TILE_HEIGHT, tags.TILE_WIDTH)
        )
        self._tile = (tile[0], tile[1])
        shape = (-(-height // tile[0]), -(-width // tile[1]))
        self._offsets = image[tags.TILE_OFFSETS].numbers.reshape(shape)
        self._sizes = image[tags.TILE_BYTE_COUNTS].numbers.reshape(shape)
        self._kept: dict[tuple[int, int], Array] = {}
        placing = tuple((n, image[n]) for n in (*DECODING_TAGS, *PLACING_TAGS) if n in image)
        own_crs, transform, dtype = _georeferencing(placing)
        grid = Grid(own_crs, transform, height, width)
        self.profile = Profile(grid, (Band(name),), dtype, nodata, name, {}, self._tile)

    @classmethod
    def open(cls, read: Read, name: str, nodata: int) -> TiledReader | None:
        """Return None for any other kind of file, which GDAL must then be given whole."""
        try:
            image = next(tags.read_directories(read), {})
            size = image[tags.TILE_WIDTH].numbers[0] * image[tags.TILE_HEIGHT].numbers[0]
            is_single = tags.SAMPLES not in image or image[tags.SAMPLES].numbers[0] == 1
            return (
                cls(read, image, name, nodata) if is_single and 0 < size <= LARGEST_TILE else None
            )
        except (KeyError, ValueError, struct.error, *GDAL_ERRORS):
            return None

    def share_under(self, window: Window) -> float:
        """Return the share of the image's bytes that a window needs."""
        needed = sum(self._sizes[index] for index in self._tiles_under(window))
        return float(needed / max(self._sizes.sum(), 1))

    def sample(self) -> Array:
        """Return values from all over the image, by way of its smallest overview."""
        first, *others = tags.read_directories(self._read)
        overviews = [
            image
            for image in others
            if tags.TILE_WIDTH in image
            and not image.get(tags.SUBFILE_TYPE, Tag.from_number(0)).numbers[0] & MASK_IMAGE
        ]
        placing = {n: first[n] for n in PLACING_TAGS if n in first}
        small = TiledReader(self._read, placing | [first, *overviews][-1], self._name, self._nodata)
        whole = small.profile.grid.window
        middle = Window(row=whole.height // 2, col=whole.width // 2, height=0, width=0).padded(
            SAMPLE_SIDE // 2
        )
        return small.read(middle.intersection(whole)).values

    def read(self, window: Window) -> Pixels:
        height, width = self._tile
        # A warp reads a little way back up.
        passed = (window.row - height // 4) // height
        self._kept = {index: tile for index, tile in self._kept.items() if index[0] >= passed}
        wanted = [index for index in self._tiles_under(window) if self._sizes[index]]
        missing = sorted((i for i in wanted if i not in self._kept), key=lambda i: self._offsets[i])
        for group in self._neighbours(missing):
            self._kept.update(zip(group, self._decoded(group), strict=True))
        values = np.full((1, *window.shape), self._nodata, self.profile.dtype)
        for row, col in wanted:
            tile = Window(row=row * height, col=col * width, height=height, width=width)
            part = tile.intersection(window)
            values[0][part.slices_in(window)] = self._kept[row, col][part.slices_in(tile)]
        return Pixels(values, None)

    def _tiles_under(self, window: Window) -> list[tuple[int, int]]:
        height, width = self._tile
        rows = range(window.row // height, -(-window.bottom // height))
        cols = range(window.col // width, -(-window.right // width))
        return [(row, col) for row in rows for col in cols] if window.area else []

    def _neighbours(self, tiles: Sequence[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
        """Group tiles that lie close enough in the file for one read."""
        group: list[tuple[int, int]] = []
        for index in tiles:
            if group:
                gap = self._offsets[index] - self._offsets[group[-1]] - self._sizes[group[-1]]
                size = self._offsets[index] - self._offsets[group[0]]
                if gap > LARGEST_GAP or size > LARGEST_READ:
                    yield group
                    group = []
            group.append(index)
        if group:
            yield group

    def _decoded(self, group: Sequence[tuple[int, int]]) -> Array:
        start = int(self._offsets[group[0]])
        spans = [(int(self._offsets[i]) - start, int(self._sizes[i])) for i in group]
        data = memoryview(self._read(start, max(map(sum, spans))))
        column = _column_of(self._decoding, [data[at : at + size] for at, size in spans])
        try:
            with MemoryFile(column) as memory, memory.open(driver="GTiff") as dataset:
                return np.asarray(dataset.read([1])).reshape(len(group), *self._tile)
        except GDAL_ERRORS as error:
            raise InputError("its pixels are damaged") from error


def _column_of(image: Tags, tiles: Sequence[bytes | memoryview]) -> bytes:
    """Return a TIFF of these tiles, one under the other."""
    height = int(image[tags.TILE_HEIGHT].numbers[0]) * len(tiles)
    size = {tags.WIDTH: image[tags.TILE_WIDTH], tags.HEIGHT: Tag.from_number(height)}
    is_placed = tags.TIE_POINT in image or tags.TRANSFORMATION in image
    anywhere = {} if is_placed else georeference_tags((2, 0, 0, 0, -2, 0))  # or rasterio warns
    return tags.encode_file(
        image | size | anywhere, tiles, tags.TILE_OFFSETS, tags.TILE_BYTE_COUNTS
    )


@lru_cache(maxsize=256)
def _georeferencing(image: tuple[tuple[int, Tag], ...]) -> tuple[str, Transform, str]:
    """Return the CRS, transform and data type. Many bands and dates share them."""
    with (
        MemoryFile(_column_of(dict(image), [b""])) as memory,
        memory.open(driver="GTiff") as dataset,
    ):
        if not dataset.crs:
            raise InputError("it has no CRS")
        a, b, c, d, e, f = tuple(dataset.transform)[:6]
        return crs.canonical(dataset.crs.to_wkt()), (a, b, c, d, e, f), dataset.dtypes[0]
