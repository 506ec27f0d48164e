"""A preview of where a job's patches will lie. It reads no labels, so it is quick to redraw."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import shapely

from ..dataset.settings import Sampler
from ..errors import error_subject
from ..grid import Array, Bools, Grid
from ..host import Host
from ..recipe import Recipe
from ..report import Report
from ..sources.aligned import GridSpec, open_imagery
from ..sources.area import read_area
from ..vector.transform_context import TransformContext
from .anchors import SLIVER_PIXELS, assign_regions, grid_lines, sample_anchors
from .estimate import tile_counts

CLEAR_OVERLAP_PIXELS = 0.05


@dataclass(frozen=True)
class PreviewGrid:
    """A job's grid and area. Of the sampler's settings, only `origin` affects them."""

    grid: Grid
    polygons: Array | None  # of the area, in pixels
    pixel_bytes: int
    tiles: tuple[tuple[int, int], ...]  # the zoom and the number, for each source of web tiles


def preview_grid(recipe: Recipe, host: Host) -> PreviewGrid:
    report, transforms = Report(), TransformContext(recipe.transform, host)
    with error_subject("region"):
        area = read_area(recipe.region, host, report, transforms) if recipe.region else None
    unstretched = [replace(block, stretch=None) for block in recipe.imagery]
    with error_subject("imagery"):
        spec = GridSpec(area, recipe.grid, recipe.sampler, transforms=transforms)
        imagery = open_imagery(unstretched, spec, recipe.folder, host, report)
    grid, pixel_bytes = imagery[0].native_grid, sum(i.source.profile.pixel_bytes for i in imagery)
    polygons = area.in_pixels(grid) if area else None
    return PreviewGrid(grid, polygons, pixel_bytes, tile_counts(imagery))


def preview_anchors(preview: PreviewGrid, sampler: Sampler, host: Host) -> Array | None:
    """Return a plan's anchors, or None if they depend on the labels."""
    if sampler.mode == "features":
        return None
    with error_subject("sampler"):
        anchors = sample_anchors(preview.grid, sampler, [], Report())
    if preview.polygons is None or not len(anchors):
        return anchors
    size, polygons = sampler.patch_size, preview.polygons
    is_inside: Bools = np.zeros(len(anchors), bool)
    is_unsure = ~is_inside
    if sampler.mode == "grid":
        # The exact test is slow, so it is left for the patches that a polygon barely reaches.
        rows, cols = (np.array(lines) for lines in grid_lines(preview.grid, sampler))
        is_inside = _overlaps_polygons(rows, cols, size, polygons, CLEAR_OVERLAP_PIXELS)
        is_unsure = _overlaps_polygons(rows, cols, size, polygons, SLIVER_PIXELS) & ~is_inside
    regions = assign_regions(anchors[is_unsure], size, polygons, ["area"] * len(polygons), host)
    is_inside[is_unsure] = regions.astype(bool)
    return np.compress(is_inside, anchors.T, axis=1).T


def _overlaps_polygons(
    rows: Array, cols: Array, size: int, polygons: Array, margin: float
) -> Bools:
    """Return which patches of a regular grid the polygons reach over `margin` into, row by row.

    Each row of patches is intersected with the polygons once. A patch overlaps them if its columns
    reach one of the resulting pieces.
    """
    strips = shapely.box(0, rows + margin, cols[-1] + size, rows + size - margin)
    strip, polygon = shapely.STRtree(polygons).query(strips)
    pieces, pair = shapely.get_parts(
        shapely.intersection(strips[strip], polygons[polygon]), return_index=True
    )
    has_area = shapely.area(pieces) > 0
    left, _, right, _ = shapely.bounds(pieces[has_area]).T
    steps, row = np.zeros((len(rows), len(cols) + 1), np.int32), strip[pair[has_area]]
    np.add.at(steps, (row, np.searchsorted(cols + size, left + margin)), 1)
    np.add.at(steps, (row, np.searchsorted(cols, right - margin)), -1)
    return np.asarray(steps.cumsum(axis=1)[:, :-1].ravel() > 0)
