"""Rasterizing label polygons into masks that match GDAL's pixel for pixel."""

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

from ..grid import Array, Bools, Floats, Grid, Window
from ..vector.geometry import ring_bounds
from . import scanline

PIXELS_PER_BATCH = 1 << 18  # bounds memory where many large shapes overlap


@dataclass(frozen=True)
class LabelShapes:
    """Polygons in the CRS of `grid`. Later ones are drawn over earlier ones."""

    grid: Grid
    geometries: Array
    values: Array
    snapshot_rows: Array  # each shape's row in the dataset's saved copy of the labels, from 1
    extents: Array  # (4, n) pixel bounds: left, top, right, bottom; too large on a rotated grid

    @classmethod
    def on_grid(
        cls, grid: Grid, geometries: Array, values: Array, bounds: Floats | None = None
    ) -> LabelShapes:
        """Index polygons by their pixel extents. Pass their `ring_bounds` if already known."""
        box = ring_bounds(geometries) if bounds is None else bounds
        corner_columns = [(0, 1), (2, 3), (0, 3), (2, 1)] if grid.is_rotated else [(0, 1), (2, 3)]
        corners = [grid.to_pixels(box[:, pair]).T for pair in corner_columns]
        extents = np.vstack([reduce(np.minimum, corners), reduce(np.maximum, corners)])
        return cls(grid, geometries, values, np.arange(1, len(values) + 1), extents.copy("C"))

    def __len__(self) -> int:
        return len(self.values)

    def take(self, index: Array) -> LabelShapes:
        index = np.flatnonzero(index) if index.dtype == bool else index
        columns = self.geometries[index], self.values[index], self.snapshot_rows[index]
        return LabelShapes(self.grid, *columns, self.extents.take(index, axis=1))

    def touching(self, window: Window) -> Bools:
        """Return which shapes may cover a pixel of the window."""
        left, top, right, bottom = self.extents
        padded = window.padded(1)
        overlaps_columns = (right > padded.col) & (left < padded.right)
        return np.asarray(overlaps_columns & (bottom > padded.row) & (top < padded.bottom))

    def near(self, window: Window) -> LabelShapes:
        return self.take(self.touching(window))


def rasterize_windows(
    shapes: LabelShapes, windows: Sequence[Window], background: float, *, all_touched: bool = False
) -> list[Array]:
    """Return one mask per window. Masks may share memory, so copy one before changing it."""

    def with_gdal(window: Window) -> Array:
        return rasterize_with_gdal(shapes.near(window), window, background, all_touched=all_touched)

    if all_touched:
        return [with_gdal(window) for window in windows]
    union = Window.union(windows)
    shapes = shapes.near(union)
    runs, ties = scanline.fill(shapes.geometries, shapes.grid, union)
    canvas = np.full(union.shape, background, shapes.values.dtype)
    starts = (runs.line - union.row) * union.width + (runs.start - union.col)
    write_runs(canvas, starts, runs.stop - runs.start, shapes.values[runs.owner])
    has_ties = len(ties.owner) > 0  # pixel centres exactly on an edge, which GDAL must decide
    return [
        with_gdal(w) if has_ties and ties.touching(w).any() else canvas[w.slices_in(union)]
        for w in windows
    ]


def write_runs(canvas: Array, starts: Array, lengths: Array, values: Array) -> None:
    """Write runs into the flattened canvas, in order."""
    batches = np.cumsum(lengths) // PIXELS_PER_BATCH
    batch_edges = [0, *(np.flatnonzero(np.diff(batches)) + 1).tolist(), len(starts)]
    flat = canvas.reshape(-1)
    for first, stop in pairwise(batch_edges):
        sizes = lengths[first:stop]
        pixels = scanline.concat_ranges(starts[first:stop], sizes)
        flat[pixels] = np.repeat(values[first:stop], sizes)


def rasterize_with_gdal(
    shapes: LabelShapes, window: Window, background: float, *, all_touched: bool
) -> Array:
    from ..raster.features import rasterize  # slow to import, and most runs do not need it

    values = np.append(background, shapes.values).astype(shapes.values.dtype)
    if not len(shapes):
        return np.full(window.shape, values[0])
    shape_numbers = rasterize(
        zip(shapes.geometries, range(1, len(values)), strict=True),
        window.shape,
        transform=rasterio.Affine(*shapes.grid.crop(window).transform),
        all_touched=all_touched,
        dtype="int32",
    )
    return np.asarray(values[shape_numbers])


class Rasterizer(ABC):
    """Turns labels into pixels. Instances are small enough to send to a worker."""

    @abstractmethod
    def rasterize(self, windows: Sequence[Window]) -> list[Array]:
        """Return the labels of windows that lie close together. The arrays may share memory."""

    def near(self, window: Window) -> Rasterizer:
        """Return a rasterizer that is only valid inside `window`, and may hold fewer shapes."""
        return self

    @property
    def is_uniform(self) -> bool:
        """Whether every pixel is known to get the same value."""
        return False


@dataclass(frozen=True)
class ShapeRasterizer(Rasterizer):
    """Burns each shape's value into a mask that is filled with `background`."""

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
        """Return whether one shape contains the whole window. The shapes must be valid."""
        box = shapely.box(*self.shapes.grid.crop(window.padded(1)).bounds)
        with suppress(shapely.errors.GEOSException):  # clip_by_rect can fail on a thin spike
            pieces = shapely.clip_by_rect(self.shapes.geometries, *box.bounds)
            is_box = shapely.get_num_coordinates(pieces) == shapely.get_num_coordinates(box)
            return bool(shapely.equals(pieces[is_box], box).any())
        return False

    @property
    def is_uniform(self) -> bool:
        return not len(self.shapes)


@dataclass(frozen=True)
class AnnotatedAreaRasterizer(Rasterizer):
    """Writes `unknown` to the pixels whose centres lie outside the annotated area."""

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
    """Marks the pixels under features without a class. All other pixels are 0."""

    def near(self, window: Window) -> ShapeRasterizer:
        shapes = self.shapes.near(window)
        # If no shape here is unknown, the result is all 0, so none needs drawing.
        return replace(self, shapes=shapes if shapes.values.any() else shapes.take(np.arange(0)))
