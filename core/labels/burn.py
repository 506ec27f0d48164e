"""Shapes with values, and the masks that they give: pixel for pixel GDAL's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np
import rasterio
import shapely

from ..encode.geopackage import plain_wkb
from ..grid import Array, Bools, Floats, Grid, Window
from . import scanline
from .shapes import objects, reach

PIXELS_PER_BATCH = 1 << 18  # bounds memory where many large shapes overlap


@dataclass(frozen=True)
class Shapes:
    """Polygons in the CRS of `grid`. Later ones are drawn over earlier ones."""

    grid: Grid
    held: Array  # each a geometry, or WKB that becomes one when it is needed
    values: Array
    numbers: Array  # each one's row in the label snapshot, from 1
    extents: Array  # (4, n) in pixels: left, top, right, bottom; on a rotated grid, generous

    @classmethod
    def of(cls, grid: Grid, held: Array, values: Array, bounds: Floats | None = None) -> Shapes:
        """`bounds` is needed if any is held as WKB."""
        box = reach(held) if bounds is None else bounds
        axes = [(0, 1), (2, 3)] + [(0, 3), (2, 1)] * grid.is_rotated
        corners = [grid.to_pixels(box[:, pair]).T for pair in axes]
        extents = np.vstack([reduce(np.minimum, corners), reduce(np.maximum, corners)])
        return cls(grid, held, values, np.arange(1, len(values) + 1), extents.copy("C"))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def geometries(self) -> Array:
        shapes, is_wkb = self.held.copy(), ~shapely.is_geometry(self.held)
        shapes[is_wkb] = shapely.from_wkb(shapes[is_wkb])
        return shapes

    def wkb(self) -> list[bytes]:
        wkb, is_geometry = self.held.copy(), shapely.is_geometry(self.held)
        wkb[is_geometry] = objects(plain_wkb(wkb[is_geometry]))
        return list(wkb.tolist())

    def take(self, index: Array) -> Shapes:
        index = np.flatnonzero(index) if index.dtype == bool else index
        columns = self.held[index], self.values[index], self.numbers[index]
        return Shapes(self.grid, *columns, self.extents.take(index, axis=1))

    def touching(self, window: Window) -> Bools:
        """Return which shapes may mark a pixel of the window."""
        left, top, right, bottom = self.extents
        wide = window.grown(1)
        across = (right > wide.col) & (left < wide.right)
        return np.asarray(across & (bottom > wide.row) & (top < wide.bottom))

    def near(self, window: Window) -> Shapes:
        return self.take(self.touching(window))


def burn(
    shapes: Shapes, windows: Sequence[Window], background: float, *, all_touched: bool = False
) -> list[Array]:
    """Return a mask per window. Masks may share memory, so copy one before changing it."""
    if all_touched:
        return [burn_with_gdal(shapes.near(w), w, background, all_touched=True) for w in windows]
    whole = Window.around(windows)
    shapes = shapes.near(whole)
    runs, ties = scanline.fill(shapes.geometries, shapes.grid, whole)
    canvas = np.full(whole.shape, background, shapes.values.dtype)
    starts = (runs.line - whole.row) * whole.width + (runs.start - whole.col)
    paint(canvas, starts, runs.stop - runs.start, shapes.values[runs.owner])
    return [
        burn_with_gdal(shapes.near(window), window, background, all_touched=False)
        if len(ties.owner) and ties.touching(window).any()
        else canvas[window.slices_in(whole)]
        for window in windows
    ]


def paint(canvas: Array, starts: Array, lengths: Array, values: Array) -> None:
    """Write runs into the flattened canvas, in order."""
    batches = np.cumsum(lengths) // PIXELS_PER_BATCH
    cuts = [0, *(np.flatnonzero(np.diff(batches)) + 1).tolist(), len(starts)]
    flat = canvas.reshape(-1)
    for first, stop in pairwise(cuts):
        sizes = lengths[first:stop]
        flat[scanline.ranges(starts[first:stop], sizes)] = np.repeat(values[first:stop], sizes)


def burn_with_gdal(
    shapes: Shapes, window: Window, background: float, *, all_touched: bool
) -> Array:
    from rasterio.features import rasterize  # slow to import, and most runs do without

    values = np.append(background, shapes.values).astype(shapes.values.dtype)
    if not len(shapes):
        return np.full(window.shape, values[0])
    numbers = rasterize(
        zip(shapes.geometries, range(1, len(values)), strict=True),
        window.shape,
        transform=rasterio.Affine(*shapes.grid.crop(window).transform),
        all_touched=all_touched,
        dtype="int32",
    )
    return np.asarray(values[numbers])
