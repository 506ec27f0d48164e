"""Blending the scores of overlapping windows, a row of tiles at a time."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ..grid import Array, Bools, Window
from .decoder import TILE
from .windows import Tiling


@lru_cache(maxsize=4)
def window_weights(size: int) -> Array:
    """Return the weights along a window's side. A model knows least at the edges."""
    return np.asarray(np.sin(np.pi * (np.arange(size) + 0.5) / size) ** 2)


class Blender:
    """The weighted sums of a block's unfinished tiles."""

    def __init__(self, extent: Window, tiling: Tiling) -> None:
        self._extent, self._tiling = extent, tiling
        self._sums: dict[Window, Array] = {}
        self._valid: dict[Window, Bools] = {}
        self._shares: dict[tuple[int, int], Array] = {}

    def add(self, window: Window, scores: Array, valid: Bools | None) -> None:
        """Add a window's (channels, height, width) scores. Sides of 1 apply to all its pixels."""
        row_shares, col_shares = self._share(0, window.row), self._share(1, window.col)
        weighted = scores * (row_shares[:, None] * col_shares)
        inside = window.intersection(self._extent)
        for tile in inside.blocks(TILE) if inside.area else ():
            if tile not in self._sums:
                self._sums[tile] = np.zeros((len(scores), TILE, TILE), np.float32)
                self._valid[tile] = np.zeros(tile.shape, bool)
            part = inside.intersection(tile)
            (rows, cols), own = part.slices_in(tile), part.slices_in(window)
            self._sums[tile][:, rows, cols] += weighted[:, own[0], own[1]]
            self._valid[tile][rows, cols] = True if valid is None else valid[own]

    def pop_row(self, row: int) -> dict[Window, tuple[Array, Bools]]:
        """Remove the tiles that start at a pixel row, and return their scores and validity."""
        tiles = [tile for tile in self._sums if tile.row == row]
        return {tile: (self._sums.pop(tile), self._valid.pop(tile)) for tile in tiles}

    def _share(self, axis: int, start: int) -> Array:
        """Return a window's weights along an axis, divided by those of all windows there."""
        if (axis, start) not in self._shares:
            size, starts = self._tiling.size, (self._tiling.rows, self._tiling.cols)[axis]
            weights, totals = window_weights(size), np.zeros(3 * size)
            for offset in starts[np.abs(starts - start) < size] - start + size:
                totals[offset : offset + size] += weights
            self._shares[axis, start] = (weights / totals[size:-size]).astype(np.float32)
        return self._shares[axis, start]
