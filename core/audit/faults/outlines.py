"""Turning a region of pixels into an outline that is fit to add to a label layer."""

import math
from typing import Any

import numpy as np
import shapely
from shapely.affinity import rotate, scale

from ...grid import Array
from ...vector.geometry import explode, keep_polygons, object_array

MIN_RECTANGLE_FILL = 0.7
TOLERANCE = 0.15  # of a region's width: how far a simplified outline may stray


def widths(shapes: Array) -> Array:
    """Return the side of a square or the diameter of a disc, and twice the width of a strip."""
    return np.asarray(4 * shapely.area(shapes) / shapely.length(shapes).clip(1e-9))


def thick_parts(regions: Array, radius: float) -> Array:
    """Return the polygons that remain of regions without their slivers and narrow bridges."""
    with np.errstate(invalid="ignore"):  # GEOS sets this flag at some mitres, and handles them
        cores, _ = explode(shapely.buffer(shapely.simplify(regions, 0.75), -radius, quad_segs=2))
        return np.asarray(shapely.buffer(cores, radius, join_style="mitre", mitre_limit=1.5))


def tidy(region: Any, *, as_rectangle: bool) -> Any:
    """Return a region with few corners or, if allowed and near enough, as a rectangle."""
    rectangle = _enclosing_rectangle(region)
    fill = region.area / rectangle.area
    if as_rectangle and fill >= MIN_RECTANGLE_FILL:
        return scale(rectangle, math.sqrt(fill), math.sqrt(fill), origin=region.centroid)
    tolerance = TOLERANCE * math.sqrt(min(region.area, widths(region) ** 2))
    holes = [ring for ring in region.interiors if shapely.Polygon(ring).area > (4 * tolerance) ** 2]
    return shapely.Polygon(region.exterior, holes).simplify(tolerance)


def largest_polygon(shape: Any) -> Any:
    parts, _ = explode(keep_polygons(object_array([shape])))
    return max(parts, key=lambda part: part.area, default=shapely.Polygon())


def are_rectangular(shapes: Array) -> bool:
    """Return whether most shapes are nearly rectangles, as buildings are but not trees."""
    sample = shapes[:: len(shapes) // 200 + 1]
    fills = [shape.area / _enclosing_rectangle(shape).area for shape in sample]
    return bool(fills and np.median(fills) > 0.9)


def _enclosing_rectangle(shape: Any) -> Any:
    """Return the rectangle of least area. Before 3.12, GEOS gives that of least width."""
    hull = shape.convex_hull
    corners = shapely.get_coordinates(hull) @ (1, 1j)
    angles = np.angle(np.diff(corners))
    turned = corners * np.exp(-1j * angles)[:, None]
    angle = angles[(np.ptp(turned.real, axis=1) * np.ptp(turned.imag, axis=1)).argmin()]
    upright = rotate(hull, -angle, (0, 0), use_radians=True).envelope
    return rotate(upright, angle, (0, 0), use_radians=True)
