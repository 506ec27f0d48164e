"""Where a job's patches will lie, found without its labels and quickly enough to draw live."""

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
from .estimate import tiles_of


@dataclass(frozen=True)
class PreviewGrid:
    """What the sampler has no say in, unless it has an origin."""

    grid: Grid
    polygons: Array | None  # of the area, in pixels
    pixel_bytes: int
    tiles: tuple[tuple[int, int], ...]  # the zoom and the number, for each source of web tiles


def preview_grid(recipe: Recipe, host: Host) -> PreviewGrid:
    report, routes = Report(), TransformContext(recipe.transform, host)
    with error_subject("region"):
        area = read_area(recipe.region, host, report, routes) if recipe.region else None
    unstretched = [replace(block, stretch=None) for block in recipe.imagery]
    with error_subject("imagery"):
        frame = GridSpec(area, recipe.grid, recipe.sampler, routes=routes)
        imagery = open_imagery(unstretched, frame, recipe.folder, host, report)
    grid, pixel_bytes = imagery[0].native_grid, sum(i.source.profile.pixel_bytes for i in imagery)
    return PreviewGrid(grid, area.in_pixels(grid) if area else None, pixel_bytes, tiles_of(imagery))


def preview_anchors(ground: PreviewGrid, sampler: Sampler, host: Host) -> Array | None:
    """Return a plan's anchors, or None if they hang on the labels."""
    if sampler.mode == "features":
        return None
    with error_subject("sampler"):
        anchors = sample_anchors(ground.grid, sampler, [], Report())
    if ground.polygons is None or not len(anchors):
        return anchors
    if sampler.mode == "grid":
        rows, cols = (np.array(lines) for lines in grid_lines(ground.grid, sampler))
        is_inside = _overlapping(rows, cols, sampler.patch_size, ground.polygons)
        return np.compress(is_inside, anchors.T, axis=1).T
    names = ["area"] * len(ground.polygons)
    found = assign_regions(anchors, sampler.patch_size, ground.polygons, names, host)
    return np.asarray(anchors[found.astype(bool)])


def _overlapping(rows: Array, cols: Array, size: int, polygons: Array) -> Bools:
    """A row of patches meets the polygons in pieces, and a patch is kept if it reaches one."""
    strips = shapely.box(0, rows + SLIVER_PIXELS, cols[-1] + size, rows + size - SLIVER_PIXELS)
    strip, polygon = shapely.STRtree(polygons).query(strips)
    pieces, pair = shapely.get_parts(
        shapely.intersection(strips[strip], polygons[polygon]), return_index=True
    )
    has_area = shapely.area(pieces) > 0
    left, _, right, _ = shapely.bounds(pieces[has_area]).T
    steps, row = np.zeros((len(rows), len(cols) + 1), np.int32), strip[pair[has_area]]
    np.add.at(steps, (row, np.searchsorted(cols + size, left + SLIVER_PIXELS)), 1)
    np.add.at(steps, (row, np.searchsorted(cols, right - SLIVER_PIXELS)), -1)
    return np.asarray(steps.cumsum(axis=1)[:, :-1].ravel() > 0)
