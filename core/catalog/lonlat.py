"""Polygons in longitude and latitude, cut in two where they cross 180 degrees."""

import numpy as np
import shapely
from shapely import Geometry, affinity

from .. import crs
from ..grid import Array, Bounds
from ..vector import geometry

SEGMENTS_PER_SIDE = 64  # a straight edge is curved in another CRS
MAX_UTM_DEGREES = 45  # further from its meridian, a zone's coordinates go wild


def from_polygons(shapes: Array, own_crs: str = crs.WGS84) -> Geometry:
    """Return the union of polygons, within -180 and 180 degrees."""
    if not crs.is_same(own_crs, crs.WGS84):
        shapes, fits = geometry.reproject(_densify(shapes), own_crs, crs.WGS84)
        shapes = shapes[fits]
    parts, _ = geometry.explode(geometry.keep_polygons(shapes))
    parts = np.array([_unwrap(part) for part in parts], object)
    whole = shapely.union_all(geometry.repair(parts, shapely.is_valid(parts)))
    return clip(whole, (-180, -90, 180, 90))


def from_bounds(bounds: Bounds, own_crs: str) -> Geometry:
    return from_polygons(np.array([shapely.box(*bounds)]), own_crs)


def clip(shape: Geometry, bounds: Bounds) -> Geometry:
    """Return the part of a shape inside a box, taking longitudes a whole turn apart as one."""
    box = shapely.box(*bounds)
    if shapely.covers(box, shape):
        return shape
    with np.errstate(invalid="ignore"):  # GEOS 3.11 sets that flag for an empty result
        turns = [shapely.intersection(affinity.translate(shape, x), box) for x in (-360, 0, 360)]
    return shapely.union_all(geometry.keep_polygons(np.array(turns)))


def to_crs(shape: Geometry, target: str) -> Geometry:
    """Return a shape in another CRS, without the parts that have no place there."""
    if zone := crs.parse(target).utm_zone:
        meridian = int(zone[:-1]) * 6 - 183
        shape = clip(shape, (meridian - MAX_UTM_DEGREES, -90, meridian + MAX_UTM_DEGREES, 90))
    parts, _ = geometry.explode(np.array([shape]))
    parts, fits = geometry.reproject(_densify(parts), crs.WGS84, target)
    return shapely.union_all(geometry.repair(parts[fits], shapely.is_valid(parts[fits])))


def search_boxes(shape: Geometry) -> list[Bounds]:
    """Return the box around a shape or, if that would go round the world, one for each side."""
    west, _, east, _ = shape.bounds
    halves = [(-180, -90, 0, 90), (0, -90, 180, 90)] if east - west > 180 else [shape.bounds]
    with np.errstate(invalid="ignore"):
        return [shapely.intersection(shape, shapely.box(*half)).bounds for half in halves]


def _densify(shapes: Array) -> Array:
    if not len(shapes):
        return shapes
    left, bottom, right, top = shapely.bounds(shapes).T
    steps = np.maximum(right - left, top - bottom) / SEGMENTS_PER_SIDE
    return np.asarray(shapely.segmentize(shapes, np.where(steps > 0, steps, 1)))


def _unwrap(polygon: Geometry) -> Geometry:
    """An edge of over 180 degrees is taken to go the short way, across the antimeridian."""
    steps = np.abs(np.diff(shapely.get_coordinates(polygon.exterior)[:, 0]))
    if not ((steps > 180) & (steps < 360)).any():
        return polygon
    return shapely.transform(polygon, lambda xy: np.column_stack([xy[:, 0] % 360, xy[:, 1]]))
