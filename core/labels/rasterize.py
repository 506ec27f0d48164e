"""Shapes with values, and the masks that they give: pixel for pixel GDAL's.

Labels as pixels. A painter is small enough to travel with a job.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise

import numpy as np
import rasterio
import shapely

from ..formats.geopackage import to_wkb
from ..grid import Array, Bools, Floats, Grid, Window
from ..vector.geometry import object_array, ring_bounds
from . import scanline

PIXELS_PER_BATCH = 1 << 18  # bounds memory where many large shapes overlap


@dataclass(frozen=True)
class LabelShapes:
    """Polygons in the CRS of `grid`. Later ones are drawn over earlier ones."""

    grid: Grid
    held: Array  # each a geometry, or WKB that becomes one when it is needed
    values: Array
    snapshot_rows: Array  # each one's row in the label snapshot, from 1
    extents: Array  # (4, n) in pixels: left, top, right, bottom; on a rotated grid, generous

    @classmethod
    def on_grid(
        cls, grid: Grid, held: Array, values: Array, bounds: Floats | None = None
    ) -> LabelShapes:
        """`bounds` is needed if any is held as WKB."""
        box = ring_bounds(held) if bounds is None else bounds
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
        wkb[is_geometry] = object_array(to_wkb(wkb[is_geometry]))
        return list(wkb.tolist())

    def take(self, index: Array) -> LabelShapes:
        index = np.flatnonzero(index) if index.dtype == bool else index
        columns = self.held[index], self.values[index], self.snapshot_rows[index]
        return LabelShapes(self.grid, *columns, self.extents.take(index, axis=1))

    def touching(self, window: Window) -> Bools:
        """Return which shapes may mark a pixel of the window."""
        left, top, right, bottom = self.extents
        wide = window.padded(1)
        across = (right > wide.col) & (left < wide.right)
        return np.asarray(across & (bottom > wide.row) & (top < wide.bottom))

    def near(self, window: Window) -> LabelShapes:
        return self.take(self.touching(window))


def rasterize_windows(
    shapes: LabelShapes, windows: Sequence[Window], background: float, *, all_touched: bool = False
) -> list[Array]:
    """Return a mask per window. Masks may share memory, so copy one before changing it."""
    if all_touched:
        return [
            rasterize_with_gdal(shapes.near(w), w, background, all_touched=True) for w in windows
        ]
    whole = Window.union(windows)
    shapes = shapes.near(whole)
    runs, ties = scanline.fill(shapes.geometries, shapes.grid, whole)
    canvas = np.full(whole.shape, background, shapes.values.dtype)
    starts = (runs.line - whole.row) * whole.width + (runs.start - whole.col)
    write_runs(canvas, starts, runs.stop - runs.start, shapes.values[runs.owner])
    return [
        rasterize_with_gdal(shapes.near(window), window, background, all_touched=False)
        if len(ties.owner) and ties.touching(window).any()
        else canvas[window.slices_in(whole)]
        for window in windows
    ]


def write_runs(canvas: Array, starts: Array, lengths: Array, values: Array) -> None:
    """Write runs into the flattened canvas, in order."""
    batches = np.cumsum(lengths) // PIXELS_PER_BATCH
    cuts = [0, *(np.flatnonzero(np.diff(batches)) + 1).tolist(), len(starts)]
    flat = canvas.reshape(-1)
    for first, stop in pairwise(cuts):
        sizes = lengths[first:stop]
        flat[scanline.concat_ranges(starts[first:stop], sizes)] = np.repeat(
            values[first:stop], sizes
        )


def rasterize_with_gdal(
    shapes: LabelShapes, window: Window, background: float, *, all_touched: bool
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


class Rasterizer(ABC):
    @abstractmethod
    def rasterize(self, windows: Sequence[Window]) -> list[Array]:
        """Return the labels of windows that lie close together. The arrays may share memory."""

    def near(self, window: Window) -> Rasterizer:
        """Return a painter that needs to be right only inside `window`."""
        return self

    @property
    def is_uniform(self) -> bool:
        """Whether it is known to paint every pixel alike."""
        return False


@dataclass(frozen=True)
class ShapeRasterizer(Rasterizer):
    shapes: LabelShapes
    background: float
    all_touched: bool = False

    def rasterize(self, windows: Sequence[Window]) -> list[Array]:
        return rasterize_windows(
            self.shapes, windows, self.background, all_touched=self.all_touched
        )

    def near(self, window: Window) -> ShapeRasterizer:
        return replace(self, shapes=self.shapes.near(window))

    def covers(self, window: Window) -> bool:
        """Say whether one of these valid shapes holds all of a window."""
        box = shapely.box(*self.shapes.grid.crop(window.padded(1)).bounds)
        with suppress(shapely.errors.GEOSException):  # this quick cut can fail on a thin spike
            pieces = shapely.clip_by_rect(self.shapes.geometries, *box.bounds)
            is_box = shapely.get_num_coordinates(pieces) == shapely.get_num_coordinates(box)
            return bool(shapely.equals(pieces[is_box], box).any())
        return False

    @property
    def is_uniform(self) -> bool:
        return not len(self.shapes)


@dataclass(frozen=True)
class AnnotatedAreaRasterizer(Rasterizer):
    """Gives `unknown` to the pixels whose centres lie outside the annotated area."""

    labels: Rasterizer
    area: ShapeRasterizer
    unknown: float

    def rasterize(self, windows: Sequence[Window]) -> list[Array]:
        pairs = zip(self.labels.rasterize(windows), self.area.rasterize(windows), strict=True)
        return [np.where(inside, mask, mask.dtype.type(self.unknown)) for mask, inside in pairs]

    def near(self, window: Window) -> Rasterizer:
        labels, area = self.labels.near(window), self.area.near(window)
        return labels if area.covers(window) else replace(self, labels=labels, area=area)

    @property
    def is_uniform(self) -> bool:
        return self.area.is_uniform


@dataclass(frozen=True)
class UnknownAreaRasterizer(ShapeRasterizer):
    """Paints 0 but under features without a class. Where none is near, it has nothing to fill."""

    def near(self, window: Window) -> ShapeRasterizer:
        shapes = self.shapes.near(window)
        return replace(
            self, shapes=shapes if shapes.values.any() else shapes.take(np.zeros(0, int))
        )
