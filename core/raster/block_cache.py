"""Sources that decode each block of a file only once."""

import threading
from collections.abc import Sequence

from ..grid import Array, Window
from .remote.downloads import Downloads
from .source import Pixels, Profile, Source


class BlockCache(Source):
    """Reads whole blocks of a source, and caches each until a read starts below it.

    It drops the validity mask, so NoData must mark missing pixels.
    """

    def __init__(self, source: Source) -> None:
        self._source, self.profile = source, source.profile
        self._blocks: dict[Window, Array] = {}
        self._lock = threading.Lock()

    def read(self, window: Window) -> Pixels:
        blocks = _blocks_under(window, self.profile)
        # Keep some rows above the window, since a warp's successive reads overlap.
        top = window.row - self.profile.block_shape[0] // 4
        with self._lock:
            self._blocks = {b: data for b, data in self._blocks.items() if b.bottom > top}
            if missing := [block for block in blocks if block not in self._blocks]:
                self._load(missing)
            return _assemble(window, {block: self._blocks[block] for block in blocks}, self.profile)

    def _load(self, blocks: list[Window]) -> None:
        union = Window.union(blocks)
        values = self._source.read(union).values
        for block in blocks:
            rows, cols = block.slices_in(union)
            self._blocks[block] = values[:, rows, cols]


class SharedBlockCache(Source):
    """Like `BlockCache`, for reads in any order. All files of a job share one limit of memory."""

    def __init__(self, source: Source, downloads: Downloads) -> None:
        self._source, self._downloads, self.profile = source, downloads, source.profile

    def read(self, window: Window) -> Pixels:
        sizes = {b: b.area * self.profile.pixel_bytes for b in _blocks_under(window, self.profile)}
        arrays = self._downloads.get_blocks(self, sizes, self._load)
        return _assemble(window, dict(zip(sizes, arrays, strict=True)), self.profile)

    def _load(self, blocks: Sequence[Window]) -> list[Array]:
        return [self._source.read(block).values for block in blocks]


def _blocks_under(window: Window, profile: Profile) -> list[Window]:
    (height, width), extent = profile.block_shape, profile.grid.window
    return [
        Window(row=row, col=col, height=height, width=width).intersection(extent)
        for row in range(window.row // height * height, window.bottom, height)
        for col in range(window.col // width * width, window.right, width)
    ]


def _assemble(window: Window, blocks: dict[Window, Array], profile: Profile) -> Pixels:
    values = profile.new_array(window.shape)
    for block, data in blocks.items():
        part = block.intersection(window)
        rows, cols = part.slices_in(window)
        block_rows, block_cols = part.slices_in(block)
        values[:, rows, cols] = data[:, block_rows, block_cols]
    return Pixels(values, None)
