"""Putting a source on a grid that shares its pixel corners, without interpolating."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .. import crs
from ..grid import Grid, Window
from .source import Pixels, Source, none_if_all_valid

SIZE_TOLERANCE = 1e-9  # relative
CORNER_TOLERANCE = 1e-6  # pixels


class Alignment(NamedTuple):
    """A source's pixel is `factor` grid pixels wide, and its first is at (`row`, `col`)."""

    factor: int
    row: int
    col: int

    def window(self, source: Grid) -> Window:
        return Window(
            row=self.row,
            col=self.col,
            height=source.height * self.factor,
            width=source.width * self.factor,
        )


def alignment(source: Grid, grid: Grid) -> Alignment | None:
    """Return how `source` lies on the lattice of `grid`, or None if it is off it."""
    factor = round(source.pixel_size[0] / grid.pixel_size[0])
    own, wanted = (np.array(g.transform)[[0, 1, 3, 4]] for g in (source, grid))
    if factor < 1 or np.abs(own - factor * wanted).max() > SIZE_TOLERANCE * source.pixel_size[0]:
        return None
    corner = grid.to_pixels(np.array([source.transform[2::3]]))[0]
    if np.abs(corner - corner.round()).max() > CORNER_TOLERANCE:
        return None
    if not (crs.is_same(source.crs, grid.crs) or crs.is_equivalent_at(source, grid.crs)):
        return None
    return Alignment(factor, round(corner[1]), round(corner[0]))


class Cropped(Source):
    def __init__(self, source: Source, window: Window) -> None:
        self._source, self._window = source, window
        self.profile = replace(source.profile, grid=source.profile.grid.crop(window))

    def read(self, window: Window) -> Pixels:
        return self._source.read(window.shifted(self._window.row, self._window.col))


class Regridded(Source):
    """A source on another grid of its lattice. Coarser pixels are repeated."""

    def __init__(self, source: Source, grid: Grid, place: Alignment) -> None:
        self._source, self._place = source, place
        self._covered = place.window(source.profile.grid)
        self.profile = replace(source.profile, grid=grid)

    def read(self, window: Window) -> Pixels:
        covered = window.intersection(self._covered)
        if covered == window:
            return self._read_covered(window)
        values = self.profile.new_array(window.shape, self.profile.pad_value)
        valid = np.zeros(window.shape, bool)
        if covered.area:
            rows, cols = covered.slices_in(window)
            values[:, rows, cols], inner = self._read_covered(covered)
            valid[rows, cols] = True if inner is None else inner
        return Pixels(values, valid)

    def _read_covered(self, window: Window) -> Pixels:
        factor, top, left = self._place
        if factor == 1:
            return self._source.read(window.shifted(-top, -left))
        rows = (np.arange(window.row, window.bottom) - top) // factor
        cols = (np.arange(window.col, window.right) - left) // factor
        row, col = int(rows[0]), int(cols[0])
        own = Window(
            row=row, col=col, height=int(rows[-1]) - row + 1, width=int(cols[-1]) - col + 1
        )
        values, valid = self._source.read(own)
        index = np.ix_(rows - row, cols - col)
        repeated = values.transpose(1, 2, 0)[index].transpose(2, 0, 1)
        return Pixels(repeated, None if valid is None else none_if_all_valid(valid[index]))
