"""Where patches go. An anchor is the row and column of a patch's top-left pixel."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import shapely

from ..dataset.settings import Sampler
from ..errors import RecipeError
from ..grid import Array, Grid
from ..host import Host
from ..labels.rasterize import LabelShapes
from ..report import Report

MAX_ANCHORS = 3_000_000
SLIVER_PIXELS = 1e-6  # per pixel of edge: an overlap that only rounding made
AREA_BATCH = 5_000
WORD = (1 << 64) - 1


def sample_anchors(
    grid: Grid, sampler: Sampler, features: Sequence[LabelShapes], report: Report
) -> Array:
    """Return (n, 2) anchors, row first."""
    if sampler.mode == "grid":
        rows, cols = grid_lines(grid, sampler)
        _check_count(len(rows) * len(cols))
        lattice = np.meshgrid(np.array(rows, int), np.array(cols, int), indexing="ij", copy=False)
        return np.stack(lattice).reshape(2, -1).T
    rows_free, cols_free = (_free_positions(length, sampler) for length in grid.window.shape)
    if not rows_free * cols_free:
        return np.zeros((0, 2), int)
    if sampler.mode == "features":
        centres = np.vstack([_centres(shapes, sampler.patch_size) for shapes in features])
        corners = np.floor(centres[:, ::-1] - sampler.patch_size / 2 + 0.5).astype(int)
        anchors = np.unique(corners.clip(0, (rows_free - 1, cols_free - 1)), axis=0)
        _check_count(len(anchors))
        return np.asarray(anchors)
    if sampler.positions:
        anchors = np.rint(grid.to_pixels(np.array(sampler.positions))[:, ::-1]).astype(int)
        return np.asarray(
            anchors[((anchors >= 0) & (anchors < (rows_free, cols_free))).all(axis=1)]
        )
    count = min(sampler.random_count, rows_free * cols_free)
    if count < sampler.random_count:
        report.warn(f"The area has only {count:,} positions for {sampler.random_count:,} patches.")
    _check_count(count)
    drawn = np.array(_draw(count, rows_free * cols_free, sampler.random_seed), np.int64)
    return np.column_stack(np.divmod(drawn, cols_free))


def grid_lines(grid: Grid, sampler: Sampler) -> list[Sequence[int]]:
    """Return the rows and the columns of a regular grid's anchors."""
    if max(grid.window.shape) // sampler.step > MAX_ANCHORS:  # too many even to list one side
        _check_count(math.prod(-(-length // sampler.step) for length in grid.window.shape))
    return [_grid_positions(length, sampler) for length in grid.window.shape]


def assign_regions(
    anchors: Array, size: int, polygons: Array, names: Sequence[str], host: Host
) -> Array:
    """Return the name of the region that covers most of each patch, or None outside them all."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    region_of_polygon = np.array([numbers[name] for name in names])
    ordered, tree = np.array(list(numbers), object), shapely.STRtree(polygons)
    shapely.prepare(polygons)
    result = np.full(len(anchors), None, object)
    for start in range(0, len(anchors), AREA_BATCH):
        host.stop_if_cancelled()
        rows, cols = anchors[start : start + AREA_BATCH].T
        squares = shapely.box(cols, rows, cols + size, rows + size)
        patch, polygon = tree.query(squares)
        shapes, frames = polygons[polygon], squares[patch]
        areas = np.where(shapely.contains(shapes, frames), float(size * size), 0.0)
        partly = (areas == 0) & shapely.intersects(shapes, frames)
        areas[partly] = shapely.area(shapely.intersection(shapes[partly], frames[partly]))

        pairs, pair = np.unique(
            patch * len(numbers) + region_of_polygon[polygon], return_inverse=True
        )
        sums = np.bincount(pair, areas).round(6)
        patch, region = np.divmod(pairs, len(numbers))
        # Weakest first, so the last one assigned wins; on a tie, the region named first.
        order = np.lexsort((-region, sums))
        order = order[sums[order] > SLIVER_PIXELS * size]
        result[start + patch[order]] = ordered[region[order]]
    return result


def _check_count(count: int) -> None:
    if count > MAX_ANCHORS:
        raise RecipeError(
            f"This would be {count:,} patches, and the limit is {MAX_ANCHORS:,}. Use a larger "
            "patch size or stride, a smaller area, or a coarser grid.resolution (in metres)."
        )


def _grid_positions(length: int, sampler: Sampler) -> Sequence[int]:
    step, last = min(sampler.step, length), length - sampler.patch_size
    if sampler.edge_strategy == "pad":
        return range(0, length, step)
    whole = range(0, last + 1, step)
    if sampler.edge_strategy == "drop" or last in whole:
        return whole
    return [*whole, max(last, 0)]


def _free_positions(length: int, sampler: Sampler) -> int:
    return max(length - sampler.patch_size + 1, 0 if sampler.edge_strategy == "drop" else 1)


def _centres(shapes: LabelShapes, size: int) -> Array:
    """Return the middle of each shape that fits in a patch, and a point on each larger one."""
    left, top, right, bottom = shapes.extents
    centres: Array = np.column_stack([left + right, top + bottom]) / 2
    is_large = np.maximum(right - left, bottom - top) > size
    large = shapely.make_valid(shapes.take(is_large).geometries)
    on_image = shapely.intersection(large, shapely.box(*shapes.grid.bounds))
    points = shapely.point_on_surface(np.where(shapely.is_empty(on_image), large, on_image))
    centres[is_large] = shapes.grid.to_pixels(shapely.get_coordinates(points))
    return centres


def _draw(count: int, candidates: int, seed: int) -> list[int]:
    """Draw without repeats, as mapcv does: Floyd's sampling, then a Fisher-Yates shuffle."""
    words = _split_mix(seed)

    def below(limit: int) -> int:
        return next(words) * limit >> 64

    drawn = dict.fromkeys(range(count) if count == candidates else ())
    for top in range(candidates - count + len(drawn), candidates):
        choice = below(top + 1)
        drawn[top if choice in drawn else choice] = None
    items = list(drawn)
    for index in range(count - 1, 0, -1):
        other = below(index + 1)
        items[index], items[other] = items[other], items[index]
    return items


def _split_mix(state: int) -> Iterator[int]:
    while True:
        state = (state + 0x9E3779B97F4A7C15) & WORD
        word = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & WORD
        word = (word ^ word >> 27) * 0x94D049BB133111EB & WORD
        yield word ^ word >> 31
