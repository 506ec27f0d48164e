"""Wrap geographic grids between longitude conventions, such as 0 to 360 and -180 to 180."""

import math
from dataclasses import replace

import numpy as np

from .. import crs
from ..grid import Bounds, Grid, Window
from .lattice import CORNER_TOLERANCE
from .source import Pixels, Source, none_if_all_valid

FULL_CIRCLE = 360.0


def wrap_longitudes(source: Source, box: Bounds, box_crs: str) -> Source:
    """Return the source with its longitudes shifted to cover as much of `box` as possible.

    Pixel values do not change. Most sources need no shift and are returned as they are.
    """
    grid = source.profile.grid
    if grid.is_rotated or grid.transform[0] < 0 or not crs.is_in_degrees(grid.crs):
        return source
    # Do not project a geographic box: PROJ would wrap its longitudes to within 180 degrees.
    is_geographic = crs.parse(box_crs).is_geographic
    bounds = box if is_geographic else crs.project_bounds(box, box_crs, grid.crs)
    if bounds is None or bounds[0] > bounds[2]:
        return source
    (west, _, east, _), (left, _, right, _) = bounds, grid.bounds
    pixel_width = grid.pixel_size[0]
    nearly_contains_box = left - pixel_width <= west and east <= right + pixel_width
    overlaps_box = west < right and east > left
    if nearly_contains_box and overlaps_box:
        return source
    overlaps = {
        shift: min(east, right + shift) - max(west, left + shift)
        for shift in (0, -FULL_CIRCLE, FULL_CIRCLE)
    }
    shifts = [shift for shift, degrees in overlaps.items() if degrees > 0]
    columns = FULL_CIRCLE / pixel_width
    is_whole_number = abs(columns - round(columns)) < max(CORNER_TOLERANCE, columns * 1e-7)
    if len(shifts) > 1 and is_whole_number:  # the box spans the raster's east and west edges
        new_left = min(west, (west + east - FULL_CIRCLE) / 2)
        start = math.floor((new_left - left) / pixel_width + CORNER_TOLERANCE)
        return _Rolled(source, start, round(columns))
    best_shift = max(shifts, key=overlaps.__getitem__, default=0)
    return _Shifted(source, best_shift) if best_shift else source


def _shifted(grid: Grid, degrees: float) -> Grid:
    a, b, c, d, e, f = grid.transform
    return replace(grid, transform=(a, b, c + degrees, d, e, f))


class _Shifted(Source):
    """A source moved east or west by a multiple of 360 degrees."""

    def __init__(self, source: Source, degrees: float) -> None:
        self._source, profile = source, source.profile
        parts = tuple((fingerprint, _shifted(grid, degrees)) for fingerprint, grid in profile.parts)
        self.profile = replace(profile, grid=_shifted(profile.grid, degrees), parts=parts)

    def read(self, window: Window) -> Pixels:
        return self._source.read(window)


class _Rolled(Source):
    """A full circle of longitude, `columns` wide, that begins at the source's column `start`."""

    def __init__(self, source: Source, start: int, columns: int) -> None:
        self._source, self._start, self._columns = source, start, columns
        profile = source.profile
        grid = profile.grid.crop(profile.grid.window._replace(col=start, width=columns))
        # A file can appear at both ends, so each part is given the whole grid.
        parts = tuple((fingerprint, grid) for fingerprint, _ in profile.parts)
        self.profile = replace(profile, grid=grid, parts=parts)

    def read(self, window: Window) -> Pixels:
        values = self.profile.new_array(window.shape, self.profile.pad_value)
        valid = np.zeros(window.shape, bool)
        extent = self._source.profile.grid.window
        first_360 = extent._replace(width=min(extent.width, self._columns))
        for turn in (-1, 0, 1):
            shifted = window.shifted(0, self._start + turn * self._columns)
            if (part := shifted.intersection(first_360)).area:
                rows, cols = part.slices_in(shifted)
                values[:, rows, cols], part_valid = self._source.read(part)
                valid[rows, cols] = True if part_valid is None else part_valid
        return Pixels(values, none_if_all_valid(valid))
