"""Pixel grids: a CRS, an affine transform and a shape as one value."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Bools = NDArray[np.bool_]
Bounds = tuple[float, float, float, float]  # x min, y min, x max, y max
Transform = tuple[float, float, float, float, float, float]  # affine a to f, as in rasterio

SNAP_PIXELS = 1e-9  # a bound this close to a pixel edge counts as on it


def batches(items: Any, size: int = 4000) -> list[Any]:
    """Split a sequence into batches. One long call that holds the GIL would freeze QGIS."""
    return [items[start : start + size] for start in range(0, max(len(items), 1), size)]


class _WindowFields(NamedTuple):
    row: int
    col: int
    height: int
    width: int


class Window(_WindowFields):
    """A rectangle of whole pixels, which may extend past the edges of its grid.

    Its arguments are keyword-only, because rasterio's Window takes the column first.
    """

    __slots__ = ()

    def __new__(cls, *, row: int, col: int, height: int, width: int) -> Window:
        return tuple.__new__(cls, (row, col, height, width))

    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, int]]:
        return (), self._asdict()

    @classmethod
    def from_list(cls, values: Iterable[int]) -> Window:
        """Return the window for `[row, col, height, width]`, as manifests store it."""
        return cls._make(values)

    @classmethod
    def from_shape(cls, shape: Sequence[int]) -> Window:
        """Return the window that covers an array of `(height, width)`."""
        height, width = shape
        return cls(row=0, col=0, height=height, width=width)

    @classmethod
    def union(cls, windows: Iterable[Window]) -> Window:
        edges = [(w.row, w.col, w.bottom, w.right) for w in windows]
        tops, lefts, bottoms, rights = zip(*edges, strict=True)
        top, left = min(tops), min(lefts)
        return cls(row=top, col=left, height=max(bottoms) - top, width=max(rights) - left)

    @property
    def bottom(self) -> int:
        return self.row + self.height

    @property
    def right(self) -> int:
        return self.col + self.width

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def area(self) -> int:
        return self.height * self.width

    def intersection(self, other: Window) -> Window:
        """Return the overlap, which has an area of 0 if there is none."""
        top, left = max(self.row, other.row), max(self.col, other.col)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Window(row=top, col=left, height=max(bottom - top, 0), width=max(right - left, 0))

    def shifted(self, rows: int, cols: int) -> Window:
        row, col, height, width = self
        return Window(row=row + rows, col=col + cols, height=height, width=width)

    def padded(self, margin: int) -> Window:
        height, width = self.height + 2 * margin, self.width + 2 * margin
        return Window(row=self.row - margin, col=self.col - margin, height=height, width=width)

    def slices_in(self, outer: Window) -> tuple[slice, slice]:
        """Return the slices that select this window from an array that covers `outer`."""
        top, left = self.row - outer.row, self.col - outer.col
        return slice(top, top + self.height), slice(left, left + self.width)

    def blocks(self, side: int) -> list[Window]:
        """Return the `side` x `side` blocks, aligned to the origin, that this window touches."""
        return [
            Window(row=row, col=col, height=side, width=side)
            for row in range(self.row // side * side, self.bottom, side)
            for col in range(self.col // side * side, self.right, side)
        ]


@dataclass(frozen=True)
class Grid:
    """The georeferencing and size of a raster."""

    crs: str  # "EPSG:<code>", or WKT for a CRS without a code
    transform: Transform
    height: int
    width: int

    @classmethod
    def from_bounds(cls, crs: str, bounds: Bounds) -> Grid:
        """Return a grid of one pixel that fills `bounds`."""
        left, bottom, right, top = bounds
        return cls(crs, (right - left, 0.0, left, 0.0, bottom - top, top), 1, 1)

    @property
    def window(self) -> Window:
        return Window(row=0, col=0, height=self.height, width=self.width)

    @property
    def pixel_size(self) -> tuple[float, float]:
        """The width and height of a pixel, in CRS units."""
        a, b, _, d, e, _ = self.transform
        return math.hypot(a, d), math.hypot(b, e)

    @property
    def is_rotated(self) -> bool:
        return bool(self.transform[1] or self.transform[3])

    @property
    def pixel_area(self) -> float:
        a, b, _, d, e, _ = self.transform
        return abs(a * e - b * d)

    @property
    def bounds(self) -> Bounds:
        width, height = self.width, self.height
        corners = self.to_world(np.array([(0, 0), (width, 0), (0, height), (width, height)]))
        (left, bottom), (right, top) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
        return left, bottom, right, top

    def crop(self, window: Window) -> Grid:
        a, b, c, d, e, f = self.transform
        x, y = c + a * window.col + b * window.row, f + d * window.col + e * window.row
        return Grid(self.crs, (a, b, x, d, e, y), window.height, window.width)

    def to_world(self, col_row: Array) -> Floats:
        """Map (n, 2) pixel positions, column first, to CRS coordinates."""
        a, b, c, d, e, f = self.transform
        col, row = col_row.T
        return np.column_stack([c + a * col + b * row, f + d * col + e * row])

    def to_pixels(self, xy: Floats) -> Floats:
        """Map (n, 2) CRS coordinates to fractional pixel positions, column first."""
        a, b, c, d, e, f = self.transform
        x, y = xy[:, 0] - c, xy[:, 1] - f
        if not self.is_rotated:
            return np.column_stack([x / a, y / e])
        determinant = a * e - b * d
        return np.column_stack([(e * x - b * y) / determinant, (a * y - d * x) / determinant])

    def window_covering(self, bounds: Bounds) -> Window:
        """Return the smallest window that covers `bounds`, unclipped."""
        left, bottom, right, top = bounds
        corners = np.array([(left, bottom), (left, top), (right, bottom), (right, top)])
        pixels, snap = self.to_pixels(corners), max(SNAP_PIXELS, self.rounding_error)
        col, row = (math.floor(low + snap) for low in pixels.min(axis=0))
        col_stop, row_stop = (math.ceil(high - snap) for high in pixels.max(axis=0))
        return Window(row=row, col=col, height=row_stop - row, width=col_stop - col)

    @property
    def rounding_error(self) -> float:
        """The distance in pixels by which floating-point rounding can move a point."""
        x, y = abs(self.transform[2]), abs(self.transform[5])
        return 2 * math.ulp(max(x, y) / min(self.pixel_size) + max(self.height, self.width))
