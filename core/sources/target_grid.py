"""The grid for a recipe that asks for another CRS or resolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from .. import crs
from ..errors import InputError, RecipeError
from ..grid import SNAP_PIXELS, Bounds, Floats, Grid
from .settings import TargetGrid

if TYPE_CHECKING:
    from .area import Area

MAX_SIDE_PIXELS = 2_000_000_000  # GDAL counts pixels in 32 bits
SCALE_TOLERANCE = 0.01  # within this, as in UTM and national grids, people mean the map's metres
MAX_SCALE_DRIFT = 0.05  # how far the scale may move with the area


def target_grid(
    own: Grid, wanted: TargetGrid, corner: Sequence[float] | None, area: Area | None = None
) -> Grid:
    """Return a north-up grid over `own`, with the resolution true in the middle of the area.

    In the source's own CRS it starts at the source's corner, so that whole multiples of its
    pixels stay aligned; in another, at a multiple of the pixel size. A `corner` of one pixel
    overrides both.
    """
    used = _extent_in_area(area, own)
    if wanted.crs:
        name = crs.canonical(wanted.crs)
    elif crs.parse(own.crs).is_geographic and wanted.resolution:
        # Pixels in degrees are not square on the ground.
        name = crs.utm_zone(*crs.project(_centre(used), own.crs, crs.WGS84)[0])
    else:
        name = own.crs
    keeps_crs = crs.is_same(name, own.crs)
    if keeps_crs and not (wanted.resolution or wanted.pixel_size):
        return own
    bounds = _bounds_in(name, own, used)
    if wanted.pixel_size:
        width, height = wanted.pixel_size[0], wanted.pixel_size[-1]
    else:
        width, height = _pixel_size(own, used, name, wanted.resolution)
    left, bottom, right, top = bounds
    if max(right - left, top - bottom) > MAX_SIDE_PIXELS * min(width, height):
        raise InputError(
            f"At {height * crs.metres_per_unit(name, 0)[1]:g} m, a side of the grid would have "
            f"over {MAX_SIDE_PIXELS:,} pixels. Choose a coarser grid.resolution."
        )
    if wanted.pixel_size and wanted.resolution:
        _require_consistent_size(_pixel_at(used, name, width, height), wanted.resolution)
    if corner or not keeps_crs:
        x, y = corner or (0, 0)
        left = x + math.floor((left - x) / width + SNAP_PIXELS) * width
        top = y + math.ceil((top - y) / height - SNAP_PIXELS) * height
    origin = Grid(name, (width, 0.0, left, 0.0, -height, top), 1, 1)
    window = origin.window_covering(bounds)
    return Grid(name, origin.transform, window.bottom, window.right)


def ground_scale(grid: Grid) -> float:
    """Return the ground that a metre of the map covers in the grid's middle; 1 if nearly that."""
    if crs.parse(grid.crs).is_geographic:
        return 1.0
    (x, y), step = _centre(grid)[0], 1 / crs.metres_per_unit(grid.crs, 0)[0]
    metre = Grid(grid.crs, (step, 0.0, x, 0.0, -step, y), 1, 1)
    scale = math.sqrt(math.prod(crs.pixel_metres(metre, (0, 0))))
    return scale if abs(scale - 1) > SCALE_TOLERANCE else 1.0


def has_resolution(grid: Grid, resolution: float) -> bool:
    """Say whether the grid's pixels have this size, in metres of the map or of the ground."""
    metres = grid.pixel_size[1] * crs.metres_per_unit(grid.crs, 0)[1]
    scale = ground_scale(grid)
    is_ground = scale != 1 and math.isclose(metres * scale, resolution, rel_tol=MAX_SCALE_DRIFT)
    return is_ground or math.isclose(metres, resolution)


def _require_consistent_size(pixel: Grid, resolution: float) -> None:
    metres = pixel.pixel_size[1] * crs.metres_per_unit(pixel.crs, 0)[1]
    sizes = metres, metres * ground_scale(pixel)
    if not any(math.isclose(size, resolution, rel_tol=2 * MAX_SCALE_DRIFT) for size in sizes):
        raise RecipeError(
            f"grid.pixel_size gives pixels of {sizes[1]:.3g} m, but grid.resolution is "
            f"{resolution:g}. Remove one of them."
        )


def _extent_in_area(area: Area | None, own: Grid) -> Grid:
    """Return the extent of the source that lies in the area's box; all of it, if none does."""
    box = area and crs.project_bounds(area.box, area.box_crs, own.crs)
    if box:
        left, bottom = (max(box[i], own.bounds[i]) for i in (0, 1))
        right, top = (min(box[i], own.bounds[i]) for i in (2, 3))
        if left < right and bottom < top:
            return Grid.from_bounds(own.crs, (left, bottom, right, top))
    return own


def _bounds_in(name: str, own: Grid, used: Grid) -> Bounds:
    """A source that spans the globe has no box in a local CRS, but the area on it has."""
    whole, part = (crs.project_bounds(grid.bounds, own.crs, name) for grid in (own, used))
    if whole and whole[0] < whole[2] and not _is_global(own, name):
        return whole
    if part is None or part[0] > part[2]:
        raise InputError(
            f"The imagery does not fit in {crs.display_name(name)}. Choose another grid.crs."
        )
    left, bottom, right, top = part
    margin = 0 if used is own else max(right - left, top - bottom)
    return left - margin, bottom - margin, right + margin, top + margin


def _is_global(own: Grid, name: str) -> bool:
    if crs.is_same(own.crs, name) or crs.parse(name).is_geographic:
        return False
    left, _, right, _ = own.bounds
    return (right - left) * crs.metres_per_unit(own.crs, 0)[0] > 90 * crs.METRES_PER_DEGREE


def _pixel_size(own: Grid, used: Grid, name: str, resolution: float | None) -> tuple[float, float]:
    """Return the width and height, in units of the CRS `name`, of a pixel that is square."""
    # Without a resolution the source's middle decides, so that the area has no say in the grid.
    place = used if resolution or _is_global(own, name) else own
    pixel = _pixel_at(place, name, 1, 1)
    _, bottom, _, top = crs.project_bounds(place.bounds, own.crs, name) or pixel.bounds
    metres_x, metres_y = crs.metres_per_unit(name, (bottom + top) / 2)
    if resolution:
        side = resolution / ground_scale(pixel)
    else:
        side = math.sqrt(_pixel_area(own, place, name) * metres_x * metres_y)
    return side / metres_x, side / metres_y


def _centre(grid: Grid) -> Floats:
    return grid.to_world(np.array([(grid.width / 2, grid.height / 2)]))


def _pixel_at(place: Grid, name: str, width: float, height: float) -> Grid:
    """Return one pixel in the CRS `name`, in the middle of `place`."""
    x, y = crs.project(_centre(place), place.crs, name)[0].tolist()
    return Grid(name, (width, 0.0, x - width / 2, 0.0, -height, y + height / 2), 1, 1)


def _pixel_area(own: Grid, place: Grid, target: str) -> float:
    """Return the area of the source's pixel in the middle of `place`, in units of `target`."""
    middle = [own.width / 2, own.height / 2] if place is own else own.to_pixels(_centre(place))
    corners = np.array([(0, 0), (1, 0), (0, 1)]) + np.array(middle)
    points = crs.project(own.to_world(corners), own.crs, target)
    return abs(float(np.linalg.det(points[1:] - points[0])))
