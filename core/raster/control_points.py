"""Georeferencing by ground control points, as used by scans and georeferenced photos."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..grid import Floats, Grid, Transform, Window

MIN_POINTS_FOR_QUADRATIC = 6  # with this many, GDAL and QGIS fit a second-order polynomial
AFFINE_TOLERANCE = 0.25  # pixels


class ControlPoints:
    """The polynomial transforms between a raster's pixels and map coordinates."""

    def __init__(
        self, points: Sequence[Any], name: str, overview_scale: tuple[float, float]
    ) -> None:
        """`overview_scale` is the overview's width and height divided by the raster's."""
        self.pairs = np.array([(p.col, p.row, p.x, p.y) for p in points]) * (*overview_scale, 1, 1)
        pixels, world = self.pairs[:, :2], self.pairs[:, 2:]
        if min(np.linalg.matrix_rank(xy - xy.mean(axis=0)) for xy in (pixels, world)) < 2:
            raise InputError(
                f"{name} needs at least three control points that do not lie on one line."
            )
        self._affine = _Polynomial(pixels, world, is_quadratic=False)
        is_quadratic = len(points) >= MIN_POINTS_FOR_QUADRATIC
        self.to_world = _Polynomial(pixels, world, is_quadratic=is_quadratic)
        self.to_pixels = _Polynomial(world, pixels, is_quadratic=is_quadratic)

    @property
    def transform(self) -> Transform:
        """The affine transform that fits best, rounded to remove the noise of the fit."""
        (c, f), *axis_ends = self._affine(np.array([(0, 0), (1e4, 0), (0, 1e4)]))
        (a, d), (b, e) = (np.array(axis_ends) - (c, f)) / 1e4
        terms = np.array([a, b, d, e])
        is_significant = abs(terms) > 1e-9 * abs(terms).max()
        a, b, d, e = (float(f"{x:.10g}") for x in terms * is_significant)
        # Adding 0.0 turns -0.0 into 0.0.
        return a + 0.0, b + 0.0, float(f"{c:.13g}"), d + 0.0, e + 0.0, float(f"{f:.13g}")

    def warped_grid(self, grid: Grid) -> Grid | None:
        """Return the north-up grid to warp to; None if `grid`, the affine fit, is accurate."""
        steps = np.linspace(0, 1, 21)
        pixels = np.array([(x * grid.width, y * grid.height) for x in steps for y in steps])
        world = self.to_world(pixels)
        if np.abs(grid.to_pixels(world) - pixels).max() <= AFFINE_TOLERANCE:
            return None
        size = math.sqrt(grid.pixel_area)
        (left, bottom), (right, top) = world.min(axis=0).tolist(), world.max(axis=0).tolist()
        corner = Grid(grid.crs, (size, 0.0, left, 0.0, -size, top), 1, 1)
        shape = corner.window_covering((left, bottom, right, top)).shape
        return corner.crop(Window.from_shape(shape))


class _Polynomial:
    """A least-squares polynomial of first or second order between two sets of points."""

    def __init__(self, inputs: Floats, outputs: Floats, *, is_quadratic: bool) -> None:
        # Centred and scaled, since the squares of map coordinates would lose precision.
        self._input_mean, self._input_range = inputs.mean(axis=0), np.ptp(inputs, axis=0).max()
        self._output_mean, self._term_count = outputs.mean(axis=0), 6 if is_quadratic else 3
        if np.linalg.matrix_rank(self._terms(inputs), tol=1e-8) < self._term_count:
            self._term_count = 3  # points in two rows, for example, cannot determine a curve
        targets = outputs - self._output_mean
        self._weights, *_ = np.linalg.lstsq(self._terms(inputs), targets, rcond=None)

    def __call__(self, points: Floats) -> Floats:
        # A matrix product is avoided, because its rounding can depend on the number of points.
        terms = zip(self._terms(points).T, self._weights, strict=True)
        return np.asarray(self._output_mean + sum(term[:, None] * weight for term, weight in terms))

    def _terms(self, points: Floats) -> Floats:
        x, y = ((points - self._input_mean) / self._input_range).T
        return np.column_stack([np.ones(len(x)), x, y, x * x, x * y, y * y][: self._term_count])
