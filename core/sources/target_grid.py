"""Compute the grid for a recipe that asks for another CRS or resolution.

`native` is the imagery's own grid, and `extent` is the part of it inside the area of interest.
"""

import math
from collections.abc import Sequence

import numpy as np

from .. import crs
from ..errors import InputError, RecipeError
from ..grid import SNAP_PIXELS, Bounds, Floats, Grid
from .area import Area, intersect_bounds
from .settings import TargetGrid

MAX_SIDE_PIXELS = 2_000_000_000  # GDAL counts pixels in 32 bits
SCALE_TOLERANCE = 0.01  # a scale factor this close to 1, as in UTM, is treated as 1
# A projection's scale factor varies from place to place, so a pixel's size on the ground matches
# the requested resolution only to within this fraction.
RESOLUTION_TOLERANCE = 0.05


def target_grid(
    native: Grid, settings: TargetGrid, corner: Sequence[float] | None, area: Area | None = None
) -> Grid:
    """Return a north-up grid that covers `native`. Its resolution is exact at the area's centre.

    In the source's CRS the grid starts at the source's corner, so that whole multiples of its pixel
    size stay aligned. In another CRS it starts at a multiple of the pixel size. `corner`, the
    corner of any one pixel, overrides both.
    """
    extent = extent_in_area(area, native)
    if settings.crs:
        target_crs = crs.canonical(settings.crs)
    elif crs.parse(native.crs).is_geographic and settings.resolution:
        # Pixels in degrees are not square on the ground.
        target_crs = crs.utm_zone(*crs.project(_centre(extent), native.crs, crs.WGS84)[0])
    else:
        target_crs = native.crs
    keeps_crs = crs.is_same(target_crs, native.crs)
    if keeps_crs and not (settings.resolution or settings.pixel_size):
        return native
    bounds = _bounds_in(target_crs, native, extent)
    if settings.pixel_size:
        width, height = settings.pixel_size[0], settings.pixel_size[-1]
    else:
        width, height = _pixel_size(native, extent, target_crs, settings.resolution)
    left, bottom, right, top = bounds
    if max(right - left, top - bottom) > MAX_SIDE_PIXELS * min(width, height):
        raise InputError(
            f"At {height * crs.metres_per_unit(target_crs, 0)[1]:g} m, a side of the grid would "
            f"have over {MAX_SIDE_PIXELS:,} pixels. Choose a coarser grid.resolution."
        )
    if settings.pixel_size and settings.resolution:
        _check_consistent_size(_pixel_at(extent, target_crs, width, height), settings.resolution)
    if corner or not keeps_crs:
        x, y = corner or (0, 0)
        left = x + math.floor((left - x) / width + SNAP_PIXELS) * width
        top = y + math.ceil((top - y) / height - SNAP_PIXELS) * height
    origin = Grid(target_crs, (width, 0.0, left, 0.0, -height, top), 1, 1)
    window = origin.window_covering(bounds)
    return Grid(target_crs, origin.transform, window.bottom, window.right)


def ground_scale(grid: Grid) -> float:
    """Return the ground metres per map metre at the grid's centre; 1 if it is nearly that."""
    if crs.parse(grid.crs).is_geographic:
        return 1.0
    (x, y), step = _centre(grid)[0], 1 / crs.metres_per_unit(grid.crs, 0)[0]
    metre_pixel = Grid(grid.crs, (step, 0.0, x, 0.0, -step, y), 1, 1)
    scale = math.sqrt(math.prod(crs.pixel_metres(metre_pixel, (0, 0))))
    return scale if abs(scale - 1) > SCALE_TOLERANCE else 1.0


def has_resolution(grid: Grid, resolution: float) -> bool:
    """Return whether the grid's pixels have this size, in map metres or ground metres."""
    metres = grid.pixel_size[1] * crs.metres_per_unit(grid.crs, 0)[1]
    scale = ground_scale(grid)
    on_ground = scale != 1 and math.isclose(
        metres * scale, resolution, rel_tol=RESOLUTION_TOLERANCE
    )
    return on_ground or math.isclose(metres, resolution)


def _check_consistent_size(pixel: Grid, resolution: float) -> None:
    metres = pixel.pixel_size[1] * crs.metres_per_unit(pixel.crs, 0)[1]
    sizes = metres, metres * ground_scale(pixel)
    if not any(math.isclose(size, resolution, rel_tol=2 * RESOLUTION_TOLERANCE) for size in sizes):
        raise RecipeError(
            f"grid.pixel_size gives pixels of {sizes[1]:.3g} m, but grid.resolution is "
            f"{resolution:g}. Remove one of them."
        )


def extent_in_area(area: Area | None, native: Grid) -> Grid:
    """Return the part of the source inside the area's box, or all of it if they do not overlap."""
    box = area and crs.project_bounds(area.box, area.box_crs, native.crs)
    overlap = box and intersect_bounds(box, native.bounds)
    return Grid.from_bounds(native.crs, overlap) if overlap else native


def _bounds_in(target_crs: str, native: Grid, extent: Grid) -> Bounds:
    """Return the source's bounds in `target_crs`.

    A global source has no bounds in a local CRS, so those of `extent` are used, with a margin.
    """
    full_bounds = crs.project_bounds(native.bounds, native.crs, target_crs)
    if full_bounds and full_bounds[0] < full_bounds[2] and not _is_global(native, target_crs):
        return full_bounds
    bounds = crs.project_bounds(extent.bounds, native.crs, target_crs)
    if bounds is None or bounds[0] > bounds[2]:
        raise InputError(
            f"The imagery does not fit in {crs.display_name(target_crs)}. Choose another grid.crs."
        )
    left, bottom, right, top = bounds
    margin = 0 if extent is native else max(right - left, top - bottom)
    return left - margin, bottom - margin, right + margin, top + margin


def _is_global(native: Grid, target_crs: str) -> bool:
    """Return whether the source is too wide, over 90 degrees, for another, projected CRS."""
    if crs.is_same(native.crs, target_crs) or crs.parse(target_crs).is_geographic:
        return False
    left, _, right, _ = native.bounds
    return (right - left) * crs.metres_per_unit(native.crs, 0)[0] > 90 * crs.METRES_PER_DEGREE


def _pixel_size(
    native: Grid, extent: Grid, target_crs: str, resolution: float | None
) -> tuple[float, float]:
    """Return the width and height, in `target_crs` units, of a pixel that is square in metres."""
    # Without a resolution, measure at the source's centre, so the area does not affect the grid.
    reference = extent if resolution or _is_global(native, target_crs) else native
    pixel = _pixel_at(reference, target_crs, 1, 1)
    _, bottom, _, top = crs.project_bounds(reference.bounds, native.crs, target_crs) or pixel.bounds
    metres_x, metres_y = crs.metres_per_unit(target_crs, (bottom + top) / 2)
    if resolution:
        side = resolution / ground_scale(pixel)
    else:
        side = math.sqrt(_pixel_area(native, reference, target_crs) * metres_x * metres_y)
    return side / metres_x, side / metres_y


def _centre(grid: Grid) -> Floats:
    return grid.to_world(np.array([(grid.width / 2, grid.height / 2)]))


def _pixel_at(extent: Grid, target_crs: str, width: float, height: float) -> Grid:
    """Return a grid of one pixel in `target_crs`, at the centre of `extent`."""
    x, y = crs.project(_centre(extent), extent.crs, target_crs)[0].tolist()
    return Grid(target_crs, (width, 0.0, x - width / 2, 0.0, -height, y + height / 2), 1, 1)


def _pixel_area(native: Grid, extent: Grid, target_crs: str) -> float:
    """Return the area of the source's pixel at the centre of `extent`, in units of `target_crs`."""
    centre = np.array([native.width / 2, native.height / 2])
    if extent is not native:
        centre = native.to_pixels(_centre(extent))
    corners = np.array([(0, 0), (1, 0), (0, 1)]) + centre
    points = crs.project(native.to_world(corners), native.crs, target_crs)
    return abs(float(np.linalg.det(points[1:] - points[0])))
