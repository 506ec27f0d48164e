"""Polygons in longitude and latitude, split where they cross the antimeridian."""

import numpy as np
import shapely
from shapely import Geometry, affinity

from .. import crs
from ..grid import Array, Bounds
from ..vector import geometry

SEGMENTS_PER_SIDE = 64  # a straight edge is curved in another CRS
MAX_UTM_DEGREES = 45  # further from a zone's central meridian, its coordinates are unusable


def from_polygons(shapes: Array, source_crs: str = crs.WGS84) -> Geometry:
    """Return the union of polygons in WGS 84, with longitudes from -180 to 180."""
    if not crs.is_same(source_crs, crs.WGS84):
        shapes, is_finite = geometry.reproject(_densify(shapes), source_crs, crs.WGS84)
        shapes = shapes[is_finite]
    parts, _ = geometry.explode(geometry.keep_polygons(shapes))
    parts = np.array([_unwrap(part) for part in parts], object)
    union = shapely.union_all(geometry.repair(parts))
    return clip(union, (-180, -90, 180, 90))


def from_bounds(bounds: Bounds, source_crs: str) -> Geometry:
    return from_polygons(np.array([shapely.box(*bounds)]), source_crs)


def clip(shape: Geometry, bounds: Bounds) -> Geometry:
    """Clip a shape to a box, treating longitudes that differ by 360 degrees as equal."""
    box = shapely.box(*bounds)
    if shapely.covers(box, shape):
        return shape
    with np.errstate(invalid="ignore"):  # GEOS 3.11 sets that flag for an empty result
        parts = [shapely.intersection(affinity.translate(shape, x), box) for x in (-360, 0, 360)]
    return shapely.union_all(geometry.keep_polygons(np.array(parts)))


def to_crs(shape: Geometry, target: str) -> Geometry:
    """Project a lon/lat shape, dropping the parts that the target CRS cannot represent."""
    if zone := crs.parse(target).utm_zone:
        meridian = int(zone[:-1]) * 6 - 183
        shape = clip(shape, (meridian - MAX_UTM_DEGREES, -90, meridian + MAX_UTM_DEGREES, 90))
    parts, _ = geometry.explode(np.array([shape]))
    parts, is_finite = geometry.reproject(_densify(parts), crs.WGS84, target)
    return shapely.union_all(geometry.repair(parts[is_finite]))


def search_boxes(shape: Geometry) -> list[Bounds]:
    """Return a shape's bounding box, or one per hemisphere if it spans over 180 degrees."""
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
    """Shift a polygon to 0..360 if it crosses the antimeridian."""
    steps = np.abs(np.diff(shapely.get_coordinates(polygon.exterior)[:, 0]))
    crosses_antimeridian = ((steps > 180) & (steps < 360)).any()
    if not crosses_antimeridian:
        return polygon
    return shapely.transform(polygon, lambda xy: np.column_stack([xy[:, 0] % 360, xy[:, 1]]))
