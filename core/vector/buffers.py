"""Buffering lines and points into polygons."""

import numpy as np
import shapely

from .. import crs
from ..grid import Array, Floats, Grid
from . import geometry
from .transformer import GridTransformer

QUAD_SEGS = 8  # segments per quarter circle
ZONE_EXTENT = 2e7  # metres from a UTM zone's origin to the edge of its grid


def buffer_in_utm(parts: Array, widths: Floats, source_crs: str, target: str) -> Array:
    """Buffer lines and points to full widths in metres, and return them in `target`.

    Each is buffered in its own UTM zone, so that the width is true in every direction.
    """
    zones = _utm_zones(parts, source_crs)
    result = np.empty(len(parts), object)
    for zone in set(zones.tolist()):
        members = zones == zone
        radii = widths[members] / 2 / crs.metres_per_unit(zone, 0)[0]
        in_zone, _ = geometry.reproject(parts[members], source_crs, zone)
        buffered = shapely.buffer(in_zone, radii, quad_segs=QUAD_SEGS)
        result[members], _ = geometry.reproject(buffered, zone, target)
    return result


def buffer_on_grid(grid: Grid, parts: Array, widths: Floats) -> Array:
    """Buffer lines and points that are in a grid's CRS, densifying long edges that would bend."""
    zones = _utm_zones(parts, grid.crs)
    pixel_metres = min(grid.pixel_size) * crs.metres_per_unit(grid.crs, 0)[1]
    result = np.empty(len(parts), object)
    for zone in set(zones.tolist()):
        members, unit_metres = zones == zone, crs.metres_per_unit(zone, 0)[0]
        # A grid over the whole zone, whose pixel size decides which edges need more vertices.
        pixel_size, half_size = pixel_metres / unit_metres, int(ZONE_EXTENT / pixel_metres)
        zone_grid = Grid(
            zone,
            (pixel_size, 0, -pixel_size * half_size, 0, -pixel_size, pixel_size * half_size),
            2 * half_size,
            2 * half_size,
        )
        in_zone, _ = GridTransformer.direct(grid.crs, zone_grid).transform_shapes(parts[members])
        buffered = shapely.buffer(in_zone, widths[members] / 2 / unit_metres, quad_segs=QUAD_SEGS)
        result[members], _ = GridTransformer.direct(zone, grid).transform_shapes(buffered)
    return result


def _utm_zones(parts: Array, source_crs: str) -> Array:
    """Return the UTM CRS of each part's centroid, or `source_crs` if that is a local CRS."""
    if not crs.is_on_earth(source_crs):
        return np.full(len(parts), source_crs)
    centres = crs.project(shapely.get_coordinates(shapely.centroid(parts)), source_crs, crs.WGS84)
    return np.array([crs.utm_zone(*centre) for centre in np.nan_to_num(centres, posinf=0)])


def point_boxes(points: Array, side: float, grid: Grid) -> Array:
    """Return a square of `side` pixels around each point. Points are in the grid's CRS."""
    col, row = grid.to_pixels(shapely.get_coordinates(points)).T
    boxes = shapely.box(col - side / 2, row - side / 2, col + side / 2, row + side / 2)
    return np.asarray(shapely.transform(boxes, grid.to_world))
