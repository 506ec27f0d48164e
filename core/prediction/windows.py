"""Where the model's windows lie, and reading them.

A window is what the model sees at once, and has the size of a patch. A block is the part of a scene
that one thread works on, a row of windows at a time.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely
from rasterio import Affine

from ..errors import RESUME_HINT, CancelledError, ServiceError
from ..grid import Array, Bools, Window, batches
from ..host import CANCELLED
from ..raster import features
from ..raster.gaps import Gap, recording
from ..raster.source import Pixels, none_if_all_valid
from .channels import ChannelReader
from .imagery import Scene

# A chunk is what is read at once. A wide one cuts through fewer of a file's tiles, and a narrow one
# reads less beside an area's polygons.
CHUNK_SIDE, WIDE_CHUNK_SIDE, MAX_CHUNK_BYTES = 512, 2048, 16 << 20
NOT_FOUND = 404


class Batch(NamedTuple):
    windows: list[Window]
    images: Array  # (windows, channels, height, width), with the model's margin
    valid: list[Bools | None]  # where each window has imagery of the area; None for everywhere


@dataclass(frozen=True)
class Tiling:
    """The windows of a scene. The last of a row or a column moves inwards to meet the edge."""

    extent: Window
    size: int
    stride: int
    is_one_patch: bool  # the imagery is a single window, and no area is taken from it

    @classmethod
    def of(cls, scene: Scene, size: int, overlap: float) -> Tiling:
        extent, stride = scene.grid.window, max(round(size * (1 - overlap)), 1)
        return cls(extent, size, stride, scene.area is None and max(extent.shape) <= size)

    @cached_property
    def rows(self) -> Array:
        return self._starts(self.extent.height)

    @cached_property
    def cols(self) -> Array:
        return self._starts(self.extent.width)

    def _starts(self, length: int) -> Array:
        last = max(length - self.size, 0)
        return np.append(np.arange(0, last, self.stride), last)

    def touching(self, part: Window) -> list[list[Window]]:
        """Return the windows that overlap a part of the scene, by row."""
        return self.starting_in(
            Window.union([part, part.shifted(1 - self.size, 1 - self.size)]) if part.area else part
        )

    def starting_in(self, part: Window) -> list[list[Window]]:
        """Return the windows whose top-left pixel is in a part of the scene, by row."""
        rows = self.rows[slice(*self.rows.searchsorted([part.row, part.bottom]))].tolist()
        cols = self.cols[slice(*self.cols.searchsorted([part.col, part.right]))].tolist()
        size = self.size
        return [[Window(row=row, col=c, height=size, width=size) for c in cols] for row in rows]


class Block(NamedTuple):
    scene: int  # its index
    window: Window


class WindowReader:
    """Reads windows from top to bottom. Each pixel is read once, and kept while it is needed."""

    def __init__(
        self,
        scene: Scene,
        channels: ChannelReader,
        extent: Window,
        margin: int,
        stop: threading.Event,
        count: Callable[[int], None],
    ) -> None:
        """`extent` covers all windows. `count` is called with the number that are finished."""
        extent, self._margin = extent.padded(margin), margin
        self._scene, self._channels, self._extent = scene, channels, extent
        self._stop, self._count = stop, count
        self._area = None if scene.area is None else shapely.STRtree(scene.area)
        self._chunks: dict[Window, Pixels] = {}
        # A file in strips decodes whole rows, however few of their pixels are read.
        is_in_strips = any(
            s.profile.block_shape[0] < s.profile.block_shape[1] for s in scene.sources
        )
        side = WIDE_CHUNK_SIDE if scene.area is None else CHUNK_SIDE
        self._chunk_cols = extent.right if is_in_strips else side
        row_bytes = min(self._chunk_cols, extent.width) * channels.pixel_bytes
        self._chunk_rows = CHUNK_SIDE
        while self._chunk_rows > 1 and self._chunk_rows * row_bytes > MAX_CHUNK_BYTES:
            self._chunk_rows //= 2

    def batches(self, row: Sequence[Window], batch_size: int) -> Iterator[Batch]:
        """Yield the windows of a row, without those that have no imagery of the area."""
        if not row:
            return
        top = row[0].row - self._margin
        self._chunks = {c: pixels for c, pixels in self._chunks.items() if c.bottom > top}
        for group in batches(row, batch_size):
            read = {window: pixels for window in group if (pixels := self._read(window))}
            if read:
                images = np.stack([pixels.values for pixels in read.values()])
                yield Batch(list(read), images, [pixels.valid for pixels in read.values()])
            self._count(len(group))

    def _read(self, window: Window) -> Pixels | None:
        if self._area is not None and not len(self._polygons(window)):
            return None
        padded = window.padded(self._margin)
        chunks = self._chunks_under(padded)
        if len(chunks) == 1:
            values, valid = self._chunk(chunks[0]).crop(*padded.slices_in(chunks[0]))
        else:
            values, valid = self._join(padded, chunks)
        valid = valid if valid is None else valid[window.slices_in(padded)]
        return Pixels(values, valid) if valid is None or valid.any() else None

    def _join(self, window: Window, chunks: list[Window]) -> Pixels:
        first = self._chunk(chunks[0]).values
        values = np.empty((len(first), *window.shape), first.dtype)
        valid = np.ones(window.shape, bool)
        for chunk in chunks:
            part = window.intersection(chunk)
            pixels = self._chunk(chunk).crop(*part.slices_in(chunk))
            rows, cols = part.slices_in(window)
            values[:, rows, cols] = pixels.values
            if pixels.valid is not None:
                valid[rows, cols] = pixels.valid
        return Pixels(values, none_if_all_valid(valid))

    def _chunks_under(self, window: Window) -> list[Window]:
        height, width = self._chunk_rows, self._chunk_cols
        return [
            Window(row=row, col=col, height=height, width=width).intersection(self._extent)
            for row in range(window.row // height * height, window.bottom, height)
            for col in range(window.col // width * width, window.right, width)
        ]

    def _chunk(self, chunk: Window) -> Pixels:
        if self._stop.is_set():
            raise CancelledError(CANCELLED)
        if chunk not in self._chunks:
            gaps: list[Gap] = []
            with recording(gaps):
                values, valid = self._channels.read(self._scene.sources, chunk)
            _require_few_failures(gaps, chunk)
            in_area = self._in_area(chunk)
            valid = in_area if valid is None else in_area & valid
            self._chunks[chunk] = Pixels(values, none_if_all_valid(valid))
        return self._chunks[chunk]

    def _in_area(self, chunk: Window) -> Bools:
        mask = np.zeros(chunk.shape, bool)
        mask[chunk.intersection(self._scene.grid.window).slices_in(chunk)] = True
        if self._area is None:
            return mask
        polygons, transform = self._polygons(chunk), Affine.translation(chunk.col, chunk.row)
        mask &= bool(len(polygons)) and features.geometry_mask(
            polygons, chunk.shape, transform, invert=True
        )
        return mask

    def _polygons(self, window: Window) -> Array:
        assert self._area is not None  # nosec B101
        box = shapely.box(window.col, window.row, window.right, window.bottom)
        return np.asarray(self._area.geometries[self._area.query(box, "intersects")])


def _require_few_failures(gaps: list[Gap], chunk: Window) -> None:
    """Raise rather than leave holes in the map where a server failed to deliver imagery."""
    failures = [gap for gap in gaps if gap.status != NOT_FOUND and gap.tolerance < 1]
    share = sum(gap.grid.window.area for gap in failures) / chunk.area
    if failures and share > failures[0].tolerance:
        raise ServiceError(f"The {failures[0].problem}. {RESUME_HINT}", failures[0].status)
