"""Estimating a job's patches, disk space and memory before it runs."""

import math
import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import crs
from ..dataset.settings import Sampler
from ..errors import pluralize
from ..files import format_size
from ..grid import Array, Grid
from ..host import Host
from ..parallel.threads import worker_count
from ..raster.sampling import spread_order
from ..recipe import Recipe
from ..sources.aligned import AlignedSource
from .plan import DatasetPlan, make_plan

TRIAL_PATCHES, TRIAL_PATCHES_ONLINE = 32, 6
TRIAL_BYTES = 256 << 20
MAX_LISTED_CLASSES = 20
# Measured on the benchmark inputs.
LIBRARY_BYTES = 130e6
BYTES_PER_FEATURE = 1500
BYTES_PER_ENTRY = 2500
TEXT_BYTES_PER_PATCH, TEXT_BYTES_PER_OBJECT, SNAPSHOT_BYTES_PER_FEATURE = 650, 400, 180


@dataclass(frozen=True)
class Estimate:
    patches: int  # at most: filters are applied while cutting
    disk_bytes: int
    memory_bytes: int
    lines: tuple[str, ...]
    warnings: tuple[str, ...]


def estimate(recipe: Recipe, host: Host) -> Estimate:
    """Plan a job and cut a few of its patches in memory. Nothing is written."""
    plan = make_plan(recipe, host)
    (kept, disk), features = estimate_output(plan, host), _feature_count(plan)
    windows = [plan.window_of(tile) for chunk in plan.chunks[:3] for tile in plan.tiles(chunk)]
    # A job holds its imagery twice, once in GDAL's cache, and its masks.
    job_bytes = max((window.area for window in windows), default=0) * (2 * plan.pixel_bytes + 3)
    memory = LIBRARY_BYTES + features * BYTES_PER_FEATURE + kept * BYTES_PER_ENTRY
    memory += worker_count() * job_bytes

    warnings = [*plan.report.warnings, *disk_space_warnings(recipe.folder, disk)]
    size = recipe.sampler.patch_size
    width, height = (float(f"{side:.3g}") for side in patch_metres(plan.grid, size))
    patches = f"{len(plan.anchors):,} of {size} x {size} pixels ({width:,g} x {height:,g} m)"
    if kept < len(plan.anchors):
        patches += f", of which about {kept:,} pass the filters"
    formats = " and ".join(output.encoder.suffix for output in plan.layout.outputs[-2:])
    tiles = describe_tiles(tile_counts(plan.imagery), plan.grid, recipe.sampler, plan.anchors)
    rows = [
        *_describe_inputs(plan),
        ("Patches", patches),
        *(("Tiles", text) for text in tiles),
        ("Output", f"{recipe.folder} ({formats})"),
        ("Disk", f"about {format_size(disk)}"),
        ("Memory", f"about {format_size(memory)}"),
    ]
    lines = (*(f"{name:<9}{text}" for name, text in rows), *plan.report.lines())
    return Estimate(len(plan.anchors), disk, round(memory), lines, tuple(warnings))


def estimate_output(plan: DatasetPlan, host: Host) -> tuple[int, int]:
    """Estimate the number of patches that pass the filters, and the dataset's size in bytes."""
    kept_share, labelled_share, patch_bytes = _cut_trial(plan, host)
    if (ratio := plan.recipe.sampler.background_ratio) < 1:
        kept_share = min(kept_share, labelled_share / (1 - ratio))
    kept = round(kept_share * len(plan.anchors))
    return kept, round(kept * patch_bytes + _feature_count(plan) * SNAPSHOT_BYTES_PER_FEATURE)


def disk_space_warnings(folder: Path, needed: int) -> list[str]:
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    free = shutil.disk_usage(existing).free
    return [f"Only {format_size(free)} is free in {existing}."] if needed > free else []


def patch_metres(grid: Grid, size: int) -> tuple[float, float]:
    """Return a patch's width and height on the ground."""
    width, height = crs.pixel_metres(grid, (grid.width / 2, grid.height / 2))
    return width * size, height * size


def tile_counts(imagery: Sequence[AlignedSource]) -> tuple[tuple[int, int], ...]:
    """Return the zoom and the number of tiles, for each source of web tiles."""
    return tuple(filter(None, (item.source.profile.tiles for item in imagery)))


def describe_tiles(
    tiles: Sequence[tuple[int, int]], grid: Grid, sampler: Sampler, anchors: Array | None
) -> list[str]:
    """Return a line for each web source, with the number of tiles that it may be asked for."""
    share = 1.0
    if anchors is not None:
        side = min(sampler.patch_size, sampler.step if sampler.mode == "grid" else math.inf)
        share = min(len(anchors) * side**2 / grid.window.area, 1)
    about = "about " if share < 1 else ""
    return [
        f"{about}{pluralize(math.ceil(count * share), 'tile')} at zoom {zoom}"
        for zoom, count in tiles
    ]


def _feature_count(plan: DatasetPlan) -> int:
    return sum(len(item.shapes or ()) for item in plan.labels.values())


def _describe_inputs(plan: DatasetPlan) -> list[tuple[str, str]]:
    grid = plan.grid
    rows = [("Task", plan.recipe.task if plan.labels else "images only")]
    for item in plan.imagery:
        profile = item.source.profile
        rows.append(("Imagery", f"{profile.product_id}, {len(profile.bands)} x {profile.dtype}"))
    size = f"{grid.width:,} x {grid.height:,} pixels"
    rows.append(("Area", f"{size} in {crs.display_name(grid.crs)}"))
    for labels in plan.labels.values():
        parts = ["a raster" if labels.shapes is None else f"{len(labels.shapes):,} features"]
        parts += [f"{name} = {number}" for name, number in labels.table.class_map.items()]
        if len(parts) > 1 + MAX_LISTED_CLASSES:
            parts[1 + MAX_LISTED_CLASSES :] = ["..."]
        rows.append((labels.key.capitalize(), ", ".join(parts)))
    return rows


def _cut_trial(plan: DatasetPlan, host: Host) -> tuple[float, float, float]:
    """Cut a scattered sample. Return the shares kept and labelled, and the bytes per patch."""
    raw_bytes = plan.recipe.sampler.patch_size**2 * plan.pixel_bytes
    is_online = any(item.source.profile.is_remote for item in plan.imagery)
    is_online |= any(block.is_slow_to_read for block in plan.recipe.imagery)
    limit = TRIAL_PATCHES_ONLINE if is_online else TRIAL_PATCHES
    count = min(len(plan.anchors), limit, max(TRIAL_BYTES // raw_bytes, 1))
    order = spread_order(len(plan.anchors))
    sizes, tried, labelled = list[int](), 0, 0
    # Dropped patches are cheap to try, so go on until enough are kept.
    for index in order[: 16 * count]:
        host.stop_if_cancelled()
        tried += 1
        result = plan.job(np.array([index]), None, {}).run(threading.Event())
        if result.gaps:
            plan.report.warn(f"In a trial, {result.gaps[0].problem}.")
            return _averages(sizes, tried - 1, labelled) if sizes else (1, 1, raw_bytes)
        for cut in result.cuts:
            labelled += cut.is_labelled
            objects = len(cut.objects.rows) if cut.objects else 0
            sizes.append(cut.size + TEXT_BYTES_PER_PATCH + objects * TEXT_BYTES_PER_OBJECT)
        if len(sizes) == count:
            break
    return _averages(sizes, tried, labelled) if sizes else (0, 0, 0)


def _averages(sizes: list[int], tried: int, labelled: int) -> tuple[float, float, float]:
    return len(sizes) / tried, labelled / tried, sum(sizes) / len(sizes)
