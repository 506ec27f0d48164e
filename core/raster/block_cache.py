"""A source that decodes each block of a file only once."""

import threading

from ..grid import Array, Window
from .source import Pixels, Source


class BlockCache(Source):
    """Reads whole blocks of a source, and caches each until a read starts below it.

    It drops the validity mask, so NoData must mark missing pixels.
    """

    def __init__(self, source: Source) -> None:
        self._source, self.profile = source, source.profile
        self._blocks: dict[Window, Array] = {}
        self._lock = threading.Lock()

    def read(self, window: Window) -> Pixels:
        with self._lock:
            return self._read(window)

    def _read(self, window: Window) -> Pixels:
        # Keep some rows above the window, since a warp's successive reads overlap.
        top = window.row - self.profile.block_shape[0] // 4
        self._blocks = {block: data for block, data in self._blocks.items() if block.bottom > top}
        blocks = self._blocks_under(window)
        if missing := [block for block in blocks if block not in self._blocks]:
            self._load(missing)
        values = self.profile.new_array(window.shape)
        for block in blocks:
            part = block.intersection(window)
            rows, cols = part.slices_in(window)
            block_rows, block_cols = part.slices_in(block)
            values[:, rows, cols] = self._blocks[block][:, block_rows, block_cols]
        return Pixels(values, None)

    def _blocks_under(self, window: Window) -> list[Window]:
        (height, width), extent = self.profile.block_shape, self.profile.grid.window
        return [
            Window(row=row, col=col, height=height, width=width).intersection(extent)
            for row in range(window.row // height * height, window.bottom, height)
            for col in range(window.col // width * width, window.right, width)
        ]

    def _load(self, blocks: list[Window]) -> None:
        union = Window.union(blocks)
        values = self._source.read(union).values
        for block in blocks:
            rows, cols = block.slices_in(union)
            self._blocks[block] = values[:, rows, cols]
