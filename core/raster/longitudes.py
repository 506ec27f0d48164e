"""Grids in degrees whose longitudes are counted another way, such as from 0 to 360."""

import math
from dataclasses import replace

import numpy as np

from .. import crs
from ..grid import Bounds, Grid, Window
from .lattice import CORNER_TOLERANCE
from .source import Pixels, Source, none_if_all_valid

FULL_CIRCLE = 360.0


def wrap_longitudes(source: Source, box: Bounds, box_crs: str) -> Source:
    """Return the source with its longitudes counted so that it lies under as much of a box as can.

    Its pixels stay as they are. Nearly all sources are returned themselves.
    """
    grid = source.profile.grid
    if grid.is_rotated or grid.transform[0] < 0 or not crs.is_in_degrees(grid.crs):
        return source
    # PROJ would bring the longitudes of another geographic CRS back to within 180 degrees.
    is_geographic = crs.parse(box_crs).is_geographic
    bounds = box if is_geographic else crs.project_bounds(box, box_crs, grid.crs)
    if bounds is None or bounds[0] > bounds[2]:
        return source
    (west, _, east, _), (left, _, right, _) = bounds, grid.bounds
    size = grid.pixel_size[0]
    if left - size <= west and east <= right + size and west < right and east > left:
        return source
    turns = [
        n
        for n in (0, -1, 1)
        if min(east, right + n * FULL_CIRCLE) > max(west, left + n * FULL_CIRCLE)
    ]
    if turns in ([], [0]):
        return source
    columns = FULL_CIRCLE / size
    if len(turns) > 1 and abs(columns - round(columns)) < max(CORNER_TOLERANCE, columns * 1e-7):
        start = math.floor(
            (min(west, (west + east - FULL_CIRCLE) / 2) - left) / size + CORNER_TOLERANCE
        )
        return _Rolled(source, start, round(columns))
    best = max(
        turns, key=lambda n: min(east, right + n * FULL_CIRCLE) - max(west, left + n * FULL_CIRCLE)
    )
    return _Shifted(source, best * FULL_CIRCLE) if best else source


def _shifted(grid: Grid, degrees: float) -> Grid:
    a, b, c, d, e, f = grid.transform
    return replace(grid, transform=(a, b, c + degrees, d, e, f))


class _Shifted(Source):
    def __init__(self, source: Source, degrees: float) -> None:
        self._source, own = source, source.profile
        parts = tuple((identity, _shifted(grid, degrees)) for identity, grid in own.parts)
        self.profile = replace(own, grid=_shifted(own.grid, degrees), parts=parts)

    def read(self, window: Window) -> Pixels:
        return self._source.read(window)


class _Rolled(Source):
    """One turn of the globe, which is `columns` wide, from the source's column `start`."""

    def __init__(self, source: Source, start: int, columns: int) -> None:
        self._source, self._start, self._columns = source, start, columns
        own = source.profile
        grid = own.grid.crop(Window(row=0, col=start, height=own.grid.height, width=columns))
        # A file can show on both sides, so each stands for the whole grid.
        parts = tuple((identity, grid) for identity, _ in own.parts)
        self.profile = replace(own, grid=grid, parts=parts)

    def read(self, window: Window) -> Pixels:
        values = self.profile.new_array(window.shape, self.profile.pad_value)
        valid = np.zeros(window.shape, bool)
        whole = self._source.profile.grid.window
        once = whole._replace(width=min(whole.width, self._columns))
        for turn in (-1, 0, 1):
            wanted = window.shifted(0, self._start + turn * self._columns)
            if (part := wanted.intersection(once)).area:
                rows, cols = part.slices_in(wanted)
                values[:, rows, cols], known = self._source.read(part)
                valid[rows, cols] = True if known is None else known
        return Pixels(values, none_if_all_valid(valid))
