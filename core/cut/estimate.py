"""Estimating the size of a job, and previewing the positions of its patches.

A position is the row and column of a patch's top-left pixel.
"""

from __future__ import annotations

import math
import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from .. import crs
from ..dataset.settings import Sampler
from ..errors import error_subject, pluralize
from ..files import format_size
from ..grid import Array, Bools, Grid
from ..host import Host
from ..parallel.threads import worker_count
from ..raster.sampling import spread_order
from ..recipe import Recipe
from ..report import Report
from ..sources.aligned import AlignedSource, GridSpec, open_imagery
from ..sources.area import read_area
from ..vector.transform_context import TransformContext
from .plan import DatasetPlan, make_plan
from .positions import SLIVER_PIXELS, assign_regions, grid_lines, sample_positions

TRIAL_PATCHES, TRIAL_PATCHES_ONLINE = 32, 6
TRIAL_BYTES = 256 << 20
MAX_LISTED_CLASSES = 20
CLEAR_OVERLAP_PIXELS = 0.05  # a patch that overlaps the area by more needs no exact test
# Memory use, and then disk use, as measured on the benchmark inputs.
LIBRARY_BYTES = 130e6
BYTES_PER_FEATURE = 1500
BYTES_PER_ENTRY = 2500
TEXT_BYTES_PER_PATCH, TEXT_BYTES_PER_OBJECT = 650, 400
SNAPSHOT_BYTES_PER_FEATURE = 180  # in the dataset's saved copy of the vector labels


@dataclass(frozen=True)
class Estimate:
    patches: int  # an upper bound, since the filters are applied while cutting
    disk_bytes: int
    memory_bytes: int
    lines: tuple[str, ...]
    warnings: tuple[str, ...]


def estimate(recipe: Recipe, host: Host) -> Estimate:
    """Plan a job and cut a few of its patches in memory. Nothing is written."""
    plan = make_plan(recipe, host)
    kept_count, disk_bytes = estimate_output(plan, host)
    memory = estimate_memory(plan, kept_count)
    warnings = [*plan.report.warnings, *disk_space_warnings(recipe.folder, disk_bytes)]
    size = recipe.sampler.patch_size
    width, height = (float(f"{side:.3g}") for side in patch_metres(plan.grid, size))
    patch_text = f"{len(plan.positions):,} of {size} x {size} pixels ({width:,g} x {height:,g} m)"
    if kept_count < len(plan.positions):
        patch_text += f", of which about {kept_count:,} pass the filters"
    formats = " and ".join(output.encoder.suffix for output in plan.layout.outputs[-2:])
    web_tiles = tile_counts(plan.imagery)
    tile_notes = describe_tiles(web_tiles, plan.grid, recipe.sampler, plan.positions)
    rows = [
        *_describe_inputs(plan),
        ("Patches", patch_text),
        *(("Tiles", text) for text in tile_notes),
        ("Output", f"{recipe.folder} ({formats})"),
        ("Disk", f"about {format_size(disk_bytes)}"),
        ("Memory", f"about {format_size(memory)}"),
    ]
    lines = (*(f"{name:<9}{text}" for name, text in rows), *plan.report.lines())
    return Estimate(len(plan.positions), disk_bytes, memory, lines, tuple(warnings))


def estimate_memory(plan: DatasetPlan, patch_count: int) -> int:
    windows = [plan.window_of(tile) for chunk in plan.chunks[:3] for tile in plan.tiles(chunk)]
    # Each worker cuts one window at a time. It holds the window's masks, and its imagery twice:
    # as an array and in GDAL's cache.
    worker_bytes = max((window.area for window in windows), default=0) * (2 * plan.pixel_bytes + 3)
    records = _feature_count(plan) * BYTES_PER_FEATURE + patch_count * BYTES_PER_ENTRY
    return round(LIBRARY_BYTES + records + worker_count() * worker_bytes)


def estimate_output(plan: DatasetPlan, host: Host) -> tuple[int, int]:
    """Estimate the number of patches that pass the filters, and the dataset's size in bytes."""
    kept_share, labelled_share, patch_bytes = _trial_cut(plan, host)
    if (ratio := plan.recipe.sampler.background_ratio) < 1:
        kept_share = min(kept_share, labelled_share / (1 - ratio))
    count = round(kept_share * len(plan.positions))
    return count, round(count * patch_bytes + _feature_count(plan) * SNAPSHOT_BYTES_PER_FEATURE)


def disk_space_warnings(folder: Path, needed: int) -> list[str]:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    return [f"Only {format_size(free)} is free in {existing}."] if needed > free else []


def patch_metres(grid: Grid, size: int) -> tuple[float, float]:
    """Return a patch's width and height in metres."""
    width, height = crs.pixel_metres(grid, (grid.width / 2, grid.height / 2))
    return width * size, height * size


def tile_counts(imagery: Sequence[AlignedSource]) -> tuple[tuple[int, int], ...]:
    """Return the zoom and the number of tiles, for each source of web tiles."""
    return tuple(filter(None, (item.source.profile.web_tiles for item in imagery)))


def describe_tiles(
    tiles: Sequence[tuple[int, int]], grid: Grid, sampler: Sampler, positions: Array | None
) -> list[str]:
    """Return a line for each web source, with the most tiles that the job may request."""
    share = 1.0
    if positions is not None:
        side = min(sampler.patch_size, sampler.step if sampler.mode == "grid" else math.inf)
        share = min(len(positions) * side**2 / grid.window.area, 1)
    about = "about " if share < 1 else ""
    return [
        f"{about}{pluralize(math.ceil(count * share), 'tile')} at zoom {zoom}"
        for zoom, count in tiles
    ]


def _feature_count(plan: DatasetPlan) -> int:
    return sum(len(item.shapes or ()) for item in plan.labels.values())


def _describe_inputs(plan: DatasetPlan) -> list[tuple[str, str]]:
    """Return a title and a text for the task, imagery, area and labels."""
    grid = plan.grid
    rows = [("Task", plan.recipe.task if plan.labels else "images only")]
    for item in plan.imagery:
        profile = item.source.profile
        rows.append(("Imagery", f"{profile.product_id}, {len(profile.bands)} x {profile.dtype}"))
    size = f"{grid.width:,} x {grid.height:,} pixels"
    rows.append(("Area", f"{size} in {crs.display_name(grid.crs)}"))
    for labels in plan.labels.values():
        details = ["a raster" if labels.shapes is None else f"{len(labels.shapes):,} features"]
        details += [f"{name} = {number}" for name, number in labels.table.class_map.items()]
        if len(details) > 1 + MAX_LISTED_CLASSES:
            details[1 + MAX_LISTED_CLASSES :] = ["..."]
        rows.append((labels.key.capitalize(), ", ".join(details)))
    return rows


def _trial_cut(plan: DatasetPlan, host: Host) -> tuple[float, float, float]:
    """Cut a sample of patches. Return the shares kept and labelled, and the bytes per patch."""
    raw_bytes = plan.patch_bytes
    limit = TRIAL_PATCHES_ONLINE if plan.has_slow_imagery else TRIAL_PATCHES
    count = min(len(plan.positions), limit, max(TRIAL_BYTES // raw_bytes, 1))
    order = spread_order(len(plan.positions))
    sizes, attempts, labelled = list[int](), 0, 0
    # Dropped patches are cheap to try, so continue until enough pass the filters.
    for index in order[: 16 * count]:
        host.stop_if_cancelled()
        attempts += 1
        result = plan.job(np.array([index]), None, {}).run(threading.Event())
        if result.gaps:
            plan.report.warn(f"In a trial, {result.gaps[0].problem}.")
            return _trial_result(sizes, attempts - 1, labelled) if sizes else (1, 1, raw_bytes)
        for cut in result.cuts:
            labelled += cut.is_labelled
            object_count = len(cut.objects.rows) if cut.objects else 0
            sizes.append(cut.size + TEXT_BYTES_PER_PATCH + object_count * TEXT_BYTES_PER_OBJECT)
        if len(sizes) == count:
            break
    return _trial_result(sizes, attempts, labelled) if sizes else (0, 0, 0)


def _trial_result(sizes: list[int], attempts: int, labelled: int) -> tuple[float, float, float]:
    """Return the shares of patches kept and labelled, and the mean bytes per patch."""
    return len(sizes) / attempts, labelled / attempts, sum(sizes) / len(sizes)


@dataclass(frozen=True)
class PreviewGrid:
    """A job's grid and area. Of the sampler's settings, only `origin` affects them."""

    grid: Grid
    polygons: Array | None  # of the area, in pixels
    pixel_bytes: int
    tiles: tuple[tuple[int, int], ...]  # the zoom and the number, for each source of web tiles


def preview_grid(recipe: Recipe, host: Host) -> PreviewGrid:
    """Read a job's area and imagery, but no labels, so that a preview is quick to redraw."""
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


def preview_positions(preview: PreviewGrid, sampler: Sampler, host: Host) -> Array | None:
    """Return a plan's positions, or None if they depend on the labels."""
    if sampler.mode == "features":
        return None
    with error_subject("sampler"):
        positions = sample_positions(preview.grid, sampler, [], Report())
    if preview.polygons is None or not len(positions):
        return positions
    size, polygons = sampler.patch_size, preview.polygons
    is_inside: Bools = np.zeros(len(positions), bool)
    needs_test = ~is_inside
    if sampler.mode == "grid":
        # The exact test is slow, so it is left for the patches that a polygon barely reaches.
        rows, cols = (np.array(lines) for lines in grid_lines(preview.grid, sampler))
        is_inside = _overlaps_polygons(rows, cols, size, polygons, CLEAR_OVERLAP_PIXELS)
        needs_test = _overlaps_polygons(rows, cols, size, polygons, SLIVER_PIXELS) & ~is_inside
    regions = assign_regions(positions[needs_test], size, polygons, ["area"] * len(polygons), host)
    is_inside[needs_test] = regions.astype(bool)
    return np.compress(is_inside, positions.T, axis=1).T


def _overlaps_polygons(
    rows: Array, cols: Array, size: int, polygons: Array, margin: float
) -> Bools:
    """Return, row by row, which grid patches overlap the polygons by over `margin` pixels.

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
