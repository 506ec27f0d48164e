"""Patch positions. A position is the row and column of a patch's top-left pixel."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import shapely

from ..dataset.settings import Sampler
from ..errors import RecipeError
from ..grid import Array, Grid
from ..host import Host
from ..labels.rasterize import LabelShapes
from ..remedies import FEATURES_AS_SITES, FILES_AS_SITES
from ..report import Report

MAX_POSITIONS = 3_000_000
SLIVER_PIXELS = 1e-6  # an overlap no wider than this is a rounding error
REGION_BATCH_SIZE = 5_000
UINT64_MASK = (1 << 64) - 1


def sample_positions(
    grid: Grid, sampler: Sampler, features: Sequence[LabelShapes], report: Report
) -> Array:
    """Return the (n, 2) positions that a sampler selects on a grid, as (row, column)."""
    if sampler.mode == "grid":
        rows, cols = grid_lines(grid, sampler)
        _check_count(len(rows) * len(cols))
        mesh = np.meshgrid(np.array(rows, int), np.array(cols, int), indexing="ij", copy=False)
        return np.stack(mesh).reshape(2, -1).T
    row_count, col_count = (_offset_count(length, sampler) for length in grid.window.shape)
    if not row_count * col_count:
        return np.zeros((0, 2), int)
    if sampler.mode == "features":
        centres = np.vstack([_feature_centres(shapes, sampler.patch_size) for shapes in features])
        corners = np.floor(centres[:, ::-1] - sampler.patch_size / 2 + 0.5).astype(int)
        positions = np.unique(corners.clip(0, (row_count - 1, col_count - 1)), axis=0)
        _check_count(len(positions))
        return np.asarray(positions)
    if sampler.positions:
        positions = np.rint(grid.to_pixels(np.array(sampler.positions))[:, ::-1]).astype(int)
        is_inside = ((positions >= 0) & (positions < (row_count, col_count))).all(axis=1)
        return np.asarray(positions[is_inside])
    count = min(sampler.random_count, row_count * col_count)
    if count < sampler.random_count:
        report.warn(f"The area has only {count:,} positions for {sampler.random_count:,} patches.")
    _check_count(count)
    flat_indices = _sample_without_repeats(count, row_count * col_count, sampler.random_seed)
    return np.column_stack(np.divmod(np.array(flat_indices, np.int64), col_count))


def grid_lines(grid: Grid, sampler: Sampler) -> list[Sequence[int]]:
    """Return the rows and the columns of a regular grid's positions."""
    if max(grid.window.shape) // sampler.step > MAX_POSITIONS:  # fail before building huge lists
        _check_count(math.prod(-(-length // sampler.step) for length in grid.window.shape))
    return [_grid_offsets(length, sampler) for length in grid.window.shape]


def assign_regions(
    positions: Array, size: int, polygons: Array, names: Sequence[str], host: Host
) -> Array:
    """Return the name of the region that covers most of each patch, or None outside them all."""
    region_ids = {name: number for number, name in enumerate(dict.fromkeys(names))}
    region_of_polygon = np.array([region_ids[name] for name in names])
    region_names, tree = np.array(list(region_ids), object), shapely.STRtree(polygons)
    shapely.prepare(polygons)
    result = np.full(len(positions), None, object)
    for start in range(0, len(positions), REGION_BATCH_SIZE):
        host.stop_if_cancelled()
        rows, cols = positions[start : start + REGION_BATCH_SIZE].T
        squares = shapely.box(cols, rows, cols + size, rows + size)
        patch, polygon = tree.query(squares)
        shapes, boxes = polygons[polygon], squares[patch]
        areas = np.where(shapely.contains(shapes, boxes), float(size * size), 0.0)
        at_edge = (areas == 0) & shapely.intersects(shapes, boxes)
        areas[at_edge] = shapely.area(shapely.intersection(shapes[at_edge], boxes[at_edge]))

        keys = patch * len(region_ids) + region_of_polygon[polygon]
        pairs, pair_index = np.unique(keys, return_inverse=True)
        overlaps = np.bincount(pair_index, areas).round(6)
        patch, region = np.divmod(pairs, len(region_ids))
        # The last assignment wins: the largest overlap, or on a tie the region named first.
        order = np.lexsort((-region, overlaps))
        order = order[overlaps[order] > SLIVER_PIXELS * size]
        result[start + patch[order]] = region_names[region[order]]
    return result


def nearest_pairs(old: Array, new: Array, size: int) -> list[tuple[int, int]]:
    """Match old positions one to one with new ones less than half a patch away, nearest first."""
    if not (len(old) and len(new)):
        return []
    radius = (size - 1) / 2
    squares = shapely.box(*(old - radius).T, *(old + radius).T)
    old_ids, new_ids = shapely.STRtree(shapely.points(new)).query(squares)
    order = np.lexsort((new_ids, old_ids, np.square(old[old_ids] - new[new_ids]).sum(axis=1)))
    pairs, used_new = dict[int, int](), set[int]()
    for old_index, new_index in zip(old_ids[order].tolist(), new_ids[order].tolist(), strict=True):
        if old_index not in pairs and new_index not in used_new:
            pairs[old_index] = new_index
            used_new.add(new_index)
    return list(pairs.items())


def _check_count(count: int) -> None:
    if count > MAX_POSITIONS:
        raise RecipeError(
            f"This would be {count:,} patches, and the limit is {MAX_POSITIONS:,}. Use a larger "
            "patch size or stride, a smaller area, or a coarser grid.resolution (in metres). "
            "If the images lie apart, cut each on its own with " + FILES_AS_SITES + "; if the "
            "area's polygons do, give them as " + FEATURES_AS_SITES + "."
        )


def _grid_offsets(length: int, sampler: Sampler) -> Sequence[int]:
    """Return the offsets of a regular grid's patches along a side of this length."""
    step, last = min(sampler.step, length), length - sampler.patch_size
    if sampler.edge_strategy == "pad":
        return range(0, length, step)
    inside = range(0, last + 1, step)
    if sampler.edge_strategy == "drop" or last in inside:
        return inside
    return [*inside, max(last, 0)]


def _offset_count(length: int, sampler: Sampler) -> int:
    """Return the number of offsets at which a patch can start, along a side of this length."""
    return max(length - sampler.patch_size + 1, 0 if sampler.edge_strategy == "drop" else 1)


def _feature_centres(shapes: LabelShapes, size: int) -> Array:
    """Return the middle of each shape that fits in a patch, and a point on each larger one."""
    left, top, right, bottom = shapes.extents
    centres: Array = np.column_stack([left + right, top + bottom]) / 2
    is_large = np.maximum(right - left, bottom - top) > size
    large = shapely.make_valid(shapes.take(is_large).geometries)
    on_image = shapely.intersection(large, shapely.box(*shapes.grid.bounds))
    points = shapely.point_on_surface(np.where(shapely.is_empty(on_image), large, on_image))
    centres[is_large] = shapes.grid.to_pixels(shapely.get_coordinates(points))
    return centres


def _sample_without_repeats(count: int, candidates: int, seed: int) -> list[int]:
    """Draw without repeats, as mapcv does: Floyd's sampling, then a Fisher-Yates shuffle."""
    random_words = _splitmix64(seed)

    def random_below(limit: int) -> int:
        return next(random_words) * limit >> 64

    sample = dict.fromkeys(range(count) if count == candidates else ())
    for upper in range(candidates - count + len(sample), candidates):
        choice = random_below(upper + 1)
        sample[upper if choice in sample else choice] = None
    items = list(sample)
    for index in range(count - 1, 0, -1):
        other = random_below(index + 1)
        items[index], items[other] = items[other], items[index]
    return items


def _splitmix64(state: int) -> Iterator[int]:
    """Yield random 64-bit integers from the SplitMix64 generator."""
    while True:
        state = (state + 0x9E3779B97F4A7C15) & UINT64_MASK
        word = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 & UINT64_MASK
        word = (word ^ word >> 27) * 0x94D049BB133111EB & UINT64_MASK
        yield word ^ word >> 31
