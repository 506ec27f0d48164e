"""Grouping shapes by how near they lie. All shapes are in longitude and latitude."""

from collections.abc import Sequence

import numpy as np
import shapely
from shapely import Geometry

from .. import crs
from ..grid import Array, Floats
from ..vector import geometry

MAX_GAP_METRES = 1000  # between the polygons of one site
# An area is scattered if it is wider than this, and its sites fill less than this of its box.
MIN_SCATTER_METRES, MAX_SCATTER_FILL = 10_000, 0.25
MAX_SEARCH_DEGREES = 0.5  # about half a scene


def scattered_parts(shape: Geometry) -> list[Geometry]:
    """Return an area's groups of nearby polygons, north first, or [] if it is not scattered."""
    polygons, _ = geometry.explode(geometry.object_array([shape]))
    bounds = _unwrapped_bounds(polygons)
    margins = MAX_GAP_METRES / 2 / _metres_per_degree(bounds)
    padded = shapely.box(*(bounds + np.hstack([-margins, margins])).T)
    groups = shapely.get_parts(shapely.union_all(padded))
    members, owners = shapely.STRtree(groups).query(shapely.centroid(padded), "within")
    indexes = [members[owners == number] for number in range(len(groups))]
    boxes = np.array([_enclosing(bounds[index]) for index in indexes])
    whole = _enclosing(bounds)[None]
    fill = _sides(boxes).prod(axis=1).sum() / _sides(whole).prod()
    if len(groups) < 2 or _sides(whole).max() < MIN_SCATTER_METRES or fill > MAX_SCATTER_FILL:
        return []
    order = np.lexsort((boxes[:, 0], -boxes[:, 3]))
    return [shapely.union_all(polygons[indexes[number]]) for number in order]


def search_groups(shapes: Sequence[Geometry]) -> list[Array]:
    """Return the indexes of the shapes that share a search. Groups part at their widest gap."""
    bounds = shapely.bounds(geometry.object_array(shapes))
    centres = (bounds[:, :2] + bounds[:, 2:]) / 2
    groups: list[Array] = []
    pending: list[Array] = [np.arange(len(shapes))]
    while pending:
        group = pending.pop()
        west, south, east, north = _enclosing(bounds[group])
        if len(group) == 1 or max(east - west, north - south) <= MAX_SEARCH_DEGREES:
            groups.append(group)
            continue
        positions = centres[group, 0 if east - west > north - south else 1]
        order = np.argsort(positions, kind="stable")
        cut = np.diff(positions[order]).argmax() + 1
        pending += [group[order[cut:]], group[order[:cut]]]
    return groups


def _unwrapped_bounds(polygons: Array) -> Floats:
    """Return the bounds, with longitudes from 0 to 360 if that brings the polygons closer."""
    bounds: Floats = shapely.bounds(polygons)
    shifted: Floats = bounds + np.outer(bounds[:, 0] < 0, (360, 0, 360, 0))
    return shifted if np.ptp(shifted[:, ::2]) < np.ptp(bounds[:, ::2]) - 1 else bounds


def _enclosing(bounds: Floats) -> Floats:
    return np.concatenate([bounds[:, :2].min(axis=0), bounds[:, 2:].max(axis=0)])


def _sides(bounds: Floats) -> Floats:
    """Return each box's width and height in metres."""
    return np.asarray((bounds[:, 2:] - bounds[:, :2]) * _metres_per_degree(bounds))


def _metres_per_degree(bounds: Floats) -> Floats:
    latitudes = np.radians(bounds[:, 1::2].mean(axis=1))
    return crs.METRES_PER_DEGREE * np.column_stack([np.cos(latitudes), np.ones(len(bounds))])
