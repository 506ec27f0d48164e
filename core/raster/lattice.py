"""Put a source on an aligned grid without resampling.

Two grids are aligned, or on one lattice, if they share pixel corners and one pixel size is a whole
multiple of the other.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import crs
from ..grid import Array, Grid, Window
from .source import Pixels, Source, none_if_all_valid

SIZE_TOLERANCE = 1e-9  # relative
CORNER_TOLERANCE = 1e-6  # pixels


class Alignment(NamedTuple):
    """A source's position on a grid: it starts at (row, col), with pixels `factor` times larger."""

    factor: int
    row: int
    col: int

    def window(self, source: Grid) -> Window:
        """Return the window of the grid that the source covers."""
        height, width = source.height * self.factor, source.width * self.factor
        return Window(row=self.row, col=self.col, height=height, width=width)


def alignment(source: Grid, grid: Grid) -> Alignment | None:
    """Return how `source` lies on `grid`, or None if they are not aligned."""
    factor = round(source.pixel_size[0] / grid.pixel_size[0])
    source_terms, grid_terms = (np.array(g.transform)[[0, 1, 3, 4]] for g in (source, grid))
    mismatch = np.abs(source_terms - factor * grid_terms).max()
    if factor < 1 or mismatch > SIZE_TOLERANCE * source.pixel_size[0]:
        return None
    corner = grid.to_pixels(np.array([source.transform[2::3]]))[0]
    if np.abs(corner - corner.round()).max() > CORNER_TOLERANCE:
        return None
    if not (crs.is_same(source.crs, grid.crs) or crs.is_equivalent_at(source, grid.crs)):
        return None
    return Alignment(factor, row=round(corner[1]), col=round(corner[0]))


def window_around(rows: Array, cols: Array) -> Window:
    """Return the smallest window that contains the pixels with these indexes."""
    top, left, bottom, right = int(rows.min()), int(cols.min()), int(rows.max()), int(cols.max())
    return Window(row=top, col=left, height=bottom - top + 1, width=right - left + 1)


class Cropped(Source):
    """A window of a source."""

    def __init__(self, source: Source, window: Window) -> None:
        self._source, self._window = source, window
        self.profile = replace(source.profile, grid=source.profile.grid.crop(window))

    def read(self, window: Window) -> Pixels:
        return self._source.read(window.shifted(self._window.row, self._window.col))


class Regridded(Source):
    """A source on an aligned grid. Coarser pixels are repeated; those outside it are invalid."""

    def __init__(self, source: Source, grid: Grid, alignment: Alignment) -> None:
        self._source, self._alignment = source, alignment
        self._covered = alignment.window(source.profile.grid)
        self.profile = replace(source.profile, grid=grid)

    def read(self, window: Window) -> Pixels:
        covered = window.intersection(self._covered)
        if covered == window:
            return self._read_covered(window)
        values = self.profile.new_array(window.shape, self.profile.pad_value)
        valid = np.zeros(window.shape, bool)
        if covered.area:
            rows, cols = covered.slices_in(window)
            values[:, rows, cols], inner_valid = self._read_covered(covered)
            valid[rows, cols] = True if inner_valid is None else inner_valid
        return Pixels(values, valid)

    def _read_covered(self, window: Window) -> Pixels:
        factor, top, left = self._alignment
        if factor == 1:
            return self._source.read(window.shifted(-top, -left))
        rows = (np.arange(window.row, window.bottom) - top) // factor
        cols = (np.arange(window.col, window.right) - left) // factor
        part = window_around(rows, cols)
        values, valid = self._source.read(part)

        def repeat(array: Array) -> Array:
            return np.asarray(array.take(cols - part.col, axis=1).take(rows - part.row, axis=0))

        repeated = repeat(values.transpose(1, 2, 0)).transpose(2, 0, 1)
        return Pixels(repeated, None if valid is None else none_if_all_valid(repeat(valid)))
