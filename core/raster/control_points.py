"""Rasters that are placed by ground control points, as scans and georeferenced photos are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from ..grid import Floats, Grid, Transform, Window

MIN_POINTS_FOR_QUADRATIC = (
    6  # with this many points GDAL, and so QGIS, fits a polynomial of second order
)
AFFINE_TOLERANCE = 0.25  # pixels


class ControlPoints:
    """The polynomials between a raster's pixels and the map."""

    def __init__(
        self, points: Sequence[Any], name: str, overview_scale: tuple[float, float]
    ) -> None:
        """`shrinking` is the overview's size over the raster's, across and down."""
        self.pairs = np.array([(p.col, p.row, p.x, p.y) for p in points]) * (*overview_scale, 1, 1)
        pixels, world = self.pairs[:, :2], self.pairs[:, 2:]
        if min(np.linalg.matrix_rank(side - side.mean(axis=0)) for side in (pixels, world)) < 2:
            raise InputError(
                f"{name} needs at least three control points that do not lie on one line."
            )
        self._plane = _Polynomial(pixels, world, is_quadratic=False)
        is_curved = len(points) >= MIN_POINTS_FOR_QUADRATIC
        self.to_world = _Polynomial(pixels, world, is_quadratic=is_curved)
        self.to_pixels = _Polynomial(world, pixels, is_quadratic=is_curved)

    @property
    def transform(self) -> Transform:
        """The affine transform that fits best."""
        (c, f), *ends = self._plane(np.array([(0, 0), (1e4, 0), (0, 1e4)]))
        (a, d), (b, e) = (np.array(ends) - (c, f)) / 1e4
        terms = np.array([a, b, d, e])
        a, b, d, e = (float(f"{x:.10g}") for x in terms * (abs(terms) > 1e-9 * abs(terms).max()))
        return a + 0.0, b + 0.0, float(f"{c:.13g}"), d + 0.0, e + 0.0, float(f"{f:.13g}")

    def warped_grid(self, plane: Grid) -> Grid | None:
        """Return the north-up grid that the raster needs; None if `transform` places it well."""
        steps = np.linspace(0, 1, 21)
        pixels = np.array([(x * plane.width, y * plane.height) for x in steps for y in steps])
        world = self.to_world(pixels)
        if np.abs(plane.to_pixels(world) - pixels).max() <= AFFINE_TOLERANCE:
            return None
        size = math.sqrt(plane.pixel_area)
        (left, bottom), (right, top) = world.min(axis=0).tolist(), world.max(axis=0).tolist()
        corner = Grid(plane.crs, (size, 0.0, left, 0.0, -size, top), 1, 1)
        return corner.crop(
            Window.from_shape(corner.window_covering((left, bottom, right, top)).shape)
        )


class _Polynomial:
    def __init__(self, given: Floats, wanted: Floats, *, is_quadratic: bool) -> None:
        # Centred and scaled, since the squares of map coordinates would lose their digits.
        self._middle, self._size = given.mean(axis=0), np.ptp(given, axis=0).max()
        self._start, self._count = wanted.mean(axis=0), 6 if is_quadratic else 3
        if np.linalg.matrix_rank(self._terms(given), tol=1e-8) < self._count:
            self._count = 3  # such as points in two rows, which say nothing of a curve
        self._weights = np.linalg.lstsq(self._terms(given), wanted - self._start, rcond=None)[0]

    def __call__(self, points: Floats) -> Floats:
        # A matrix product's last digits can depend on the number of points.
        terms = zip(self._terms(points).T, self._weights, strict=True)
        return np.asarray(self._start + sum(term[:, None] * weight for term, weight in terms))

    def _terms(self, points: Floats) -> Floats:
        x, y = ((points - self._middle) / self._size).T
        return np.column_stack([np.ones(len(x)), x, y, x * x, x * y, y * y][: self._count])
