"""Clipping label features to patches, in pixel coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import shapely

from ..grid import Array, Bools, Floats, Grid, Window
from ..labels.rasterize import LabelShapes
from ..vector import geometry
from .base import Patch

SHARE_TOLERANCE = 1e-9
SNAP_PIXELS = 1e-6  # the rounding error of a vertex that was drawn on a pixel's corner
MANY_VERTICES = 2000  # a feature with more is clipped roughly first


class ClippedObjects(NamedTuple):
    """The features that are visible in one patch, in drawing order."""

    indices: Array  # into the task's shapes
    visible: Array  # the visible part of each, in the raster's pixel coordinates
    areas: Floats
    visible_shares: Floats  # of each feature's full area

    def take(self, index: Array) -> ClippedObjects:
        return ClippedObjects(*(column[index] for column in self))

    def is_visible(self, min_share: float) -> Bools:
        return self.visible_shares >= min_share - SHARE_TOLERANCE

    @property
    def truncated(self) -> list[int]:
        """1 for each object that is only partly visible, and 0 for the others."""
        return list((~self.is_visible(1)).astype(int).tolist())


def clip_to_patches(shapes: LabelShapes, patches: Sequence[Patch]) -> list[ClippedObjects]:
    """Return the parts of the shapes that lie on each patch's valid pixels."""
    features = shapely.transform(shapes.geometries, lambda xy: to_snapped_pixels(xy, shapes.grid))
    full_areas, (left, top, right, bottom) = shapely.area(features), shapely.bounds(features).T

    # From here on there is one row per pair of a patch and a feature whose bounds overlap.
    bounds = np.array([(w.col, w.row, w.right, w.bottom) for w in (p.inside for p in patches)])
    x0, y0, x1, y1 = bounds.T[:, :, None]
    patch_index, index = np.nonzero((left < x1) & (right > x0) & (top < y1) & (bottom > y0))
    x0, y0, x1, y1 = bounds[patch_index].T
    needs_clip = (left[index] < x0) | (right[index] > x1) | (top[index] < y0) | (bottom[index] > y1)
    visible = _preclip(features, index, bounds[patch_index], needs_clip)
    visible[needs_clip] = shapely.intersection(
        geometry.repair(visible[needs_clip]), shapely.box(*bounds.T)[patch_index[needs_clip]]
    )
    starts = np.searchsorted(patch_index, np.arange(len(patches) + 1)).tolist()
    rows_by_patch = list(map(np.arange, starts, starts[1:]))
    for patch, rows in zip(patches, rows_by_patch, strict=True):
        if patch.valid is not None:
            for row in rows:
                visible[row] = clip_to_valid_pixels(visible[row], patch.inside, patch.valid)
    visible = geometry.keep_polygons(visible)

    areas = shapely.area(visible)
    with np.errstate(invalid="ignore"):
        pairs = ClippedObjects(index, visible, areas, areas / full_areas[index])
    return [pairs.take(rows[areas[rows] > 0]) for rows in rows_by_patch]


def _preclip(features: Array, index: Array, bounds: Array, needs_clip: Bools) -> Array:
    """Return `features[index]`, with complex ones clipped to just outside each row's bounds.

    `clip_by_rect` is much faster than the exact intersection, which then has few vertices left.
    """
    visible = features[index]
    for feature in np.flatnonzero(shapely.get_num_coordinates(features) > MANY_VERTICES):
        if len(rows := np.flatnonzero((index == feature) & needs_clip)):
            extent = *(bounds[rows, :2].min(axis=0) - 2), *(bounds[rows, 2:].max(axis=0) + 2)
            with suppress(shapely.errors.GEOSException):  # the exact intersection still follows
                nearby = shapely.clip_by_rect(features[feature], *extent)
                for row in rows:
                    visible[row] = shapely.clip_by_rect(nearby, *(bounds[row] + (-1, -1, 1, 1)))
    return np.asarray(visible)


def to_snapped_pixels(xy: Floats, grid: Grid) -> Floats:
    """Convert to pixel coordinates, snapping those within rounding error of a pixel edge."""
    pixels = grid.to_pixels(xy)
    corners = np.rint(pixels)
    return np.where(np.abs(pixels - corners) < SNAP_PIXELS, corners, pixels)


def clip_to_valid_pixels(shape: shapely.Geometry, inside: Window, valid: Bools) -> shapely.Geometry:
    """Subtract the missing pixels from a shape. `valid` covers the window `inside`."""
    if not shape.area:
        return shape
    left, top, right, bottom = shape.bounds
    row, col = int(top), int(left)
    box = Window(row=row, col=col, height=int(bottom) + 1 - row, width=int(right) + 1 - col)
    box = box.intersection(inside)
    missing = ~valid[box.slices_in(inside)]
    if not missing.any():
        return shape
    # One rectangle for each horizontal run of missing pixels.
    rows, cols = np.nonzero(np.diff(missing, axis=1, prepend=False, append=False))
    rows, cols = rows[::2] + box.row, cols + box.col
    missing_area = shapely.union_all(shapely.box(cols[::2], rows, cols[1::2], rows + 1))
    # Rounding can make a ring that only touched itself cross itself.
    return geometry.repair(geometry.keep_polygons(np.array([shape])))[0].difference(missing_area)
