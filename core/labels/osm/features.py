"""Turning OpenStreetMap elements into features with a class and a geometry."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from ...grid import Array, Bounds
from ...host import Host
from ...report import Reason, Report
from ...vector import geometry
from .overpass import Element, fetch_elements, split_at_antimeridian
from .settings import OsmClass, OsmSettings

Point = tuple[float, float]
Way = Sequence[Point]  # OpenStreetMap's term for a polyline

LINE_KEYS = {"highway", "barrier", "railway", "waterway"}
AREA_KEYS = {"building", "landuse", "natural", "leisure", "amenity"}
AREA_RELATIONS = ("multipolygon", "boundary")


class OsmFeature(NamedTuple):
    class_name: str
    type: str
    id: int
    tags: Mapping[str, str]
    shape: Any  # in degrees; None if a way lacks its points

    @property
    def name(self) -> str:
        return f"{self.type}/{self.id}"


def fetch_features(
    settings: OsmSettings, boxes: Sequence[Bounds], host: Host, report: Report
) -> list[OsmFeature]:
    """Fetch the features, sorted by class, type and ID regardless of the server's order."""
    elements = {(item["type"], item["id"]): item for item in fetch_elements(settings, boxes, host)}
    by_class: dict[str, list[OsmFeature]] = {name: [] for name in settings.names}
    halves = (half for box in boxes for half in split_at_antimeridian(box))
    query_area = shapely.union_all([shapely.box(*half) for half in halves])
    shapely.prepare(query_area)
    for (kind, osm_id), element in sorted(elements.items()):
        host.stop_if_cancelled()
        tags = element.get("tags") or {}
        osm_class = next((item for item in settings.classes if item.matches(tags)), None)
        if osm_class is None or (kind == "relation" and _lies_outside(element, query_area)):
            continue
        if kind == "node":
            shape = shapely.Point(element["lon"], element["lat"])
        elif kind == "way":
            shape = _way_shape(_points(element), tags, osm_class)
        elif (shape := _relation_shape(element, report)) is None:
            continue
        if shape is None or query_area.intersects(shape):
            by_class[osm_class.name].append(OsmFeature(osm_class.name, kind, osm_id, tags, shape))
    return [feature for features in by_class.values() for feature in features]


def _lies_outside(relation: Element, query_area: Any) -> bool:
    """Return whether a relation's bounding box misses the query area."""
    points = [point for member in relation.get("members", ()) for point in _points(member)]
    return bool(points) and not query_area.intersects(shapely.linestrings(points).envelope)


def _points(way: Element) -> Way:
    """Return a way's points, or an empty tuple if its geometry is incomplete."""
    points = way.get("geometry") or ()
    return points if len(points) > 1 and all(type(point) is tuple for point in points) else ()


def _way_shape(points: Way, tags: Mapping[str, str], osm_class: OsmClass) -> Any:
    """Return a polygon for a closed way that is tagged as an area, or else a line."""
    if not points:
        return None
    # One OSM way can be both a fence (a line) and a meadow (an area), so the class decides.
    is_linear = tags.keys() & LINE_KEYS and not osm_class.tags.keys() & AREA_KEYS
    is_area = tags.get("area") == "yes" or not (is_linear or tags.get("area") == "no")
    is_ring = len(points) > 3 and points[0] == points[-1]
    return shapely.polygons(points) if is_ring and is_area else shapely.linestrings(points)


def _relation_shape(relation: Element, report: Report) -> Any:
    """Return a relation's polygon, or report why it has none and return None."""
    name = f"OpenStreetMap relation/{relation['id']}"
    if relation["tags"].get("type") not in AREA_RELATIONS:
        report.add(Reason.FEATURES_NOT_AREAS, 1, [name])
        return None
    ways = {m.get("ref"): m for m in relation.get("members", ()) if m.get("type") == "way"}
    outer, inner = (
        [_points(way) for way in ways.values() if way.get("role", "") in roles]
        for roles in (("outer", ""), ("inner",))
    )
    shape, is_complete = assemble_multipolygon([*filter(None, outer)], [*filter(None, inner)])
    if shape is None:
        report.add(Reason.FEATURES_WITHOUT_RING, 1, [name])
    elif not (is_complete and all(outer) and all(inner)):
        report.add(Reason.FEATURES_WITH_OPEN_RINGS, 1, [name])
    return shape


def assemble_multipolygon(outer: Sequence[Way], inner: Sequence[Way]) -> tuple[Any, bool]:
    """Return a relation's polygon, or None, and whether every way is part of a closed ring.

    Roles are often wrong, so the even-odd rule decides what is inside.
    """
    rings, is_complete = _build_rings([*outer, *inner])
    if not is_complete:  # the holes of an unclosed ring must not become areas
        shells, holes = _build_rings(outer)[0], _build_rings(inner)[0]
        is_inside = shapely.covers(shapely.union_all(shells), holes)
        rings = np.append(shells, holes[is_inside])
    while len(rings) > 1:  # in pairs, since a lake can have thousands of islands
        half = len(rings) // 2
        pairs = shapely.symmetric_difference(rings[:half], rings[half : 2 * half])
        rings = np.append(geometry.keep_polygons(pairs), rings[2 * half :])
    return (rings[0] if len(rings) and not rings[0].is_empty else None), is_complete


def _build_rings(ways: Sequence[Way]) -> tuple[Array, bool]:
    """Join ways into rings. Also return whether all ways were used.

    A depth-first search follows connected ways. Reaching a visited point closes a ring.
    """
    unused: dict[Point, dict[int, Way]] = defaultdict(dict)  # ways by their starting point
    for number, way in enumerate(ways):
        unused[way[-1]][number], unused[way[0]][number] = way[::-1], way
    rings, is_complete = [], True
    for start in list(unused):
        walk: list[Way] = []
        steps_to = {start: 0}  # how many ways of the walk lead to each point
        while walk or unused[start]:
            end = walk[-1][-1] if walk else start
            if not unused[end]:
                del walk[-1], steps_to[end]
                is_complete = False
                continue
            number, way = unused[end].popitem()
            unused[way[-1]].pop(number, None)
            walk.append(way)
            first = steps_to.setdefault(way[-1], len(walk))
            if first < len(walk):
                rings.append([way[-1], *(point for part in walk[first:] for point in part[1:])])
                for part in walk[first:-1]:
                    del steps_to[part[-1]]
                del walk[first:]
    filled = np.array([shapely.Polygon(ring) for ring in rings if len(ring) > 3], object)
    return geometry.repair(filled), is_complete
