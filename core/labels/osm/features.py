"""OpenStreetMap's elements as features with a class."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import shapely

from ...grid import Bounds
from ...host import Host
from ...report import Reason, Report
from .overpass import Element, fetch_elements, halves
from .rings import Way, assembled
from .settings import Osm, OsmClass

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


def fetch_features(settings: Osm, box: Bounds, host: Host, report: Report) -> list[OsmFeature]:
    """Return them by class, type and ID, whatever the server's order."""
    elements = {(item["type"], item["id"]): item for item in fetch_elements(settings, box, host)}
    by_class: dict[str, list[OsmFeature]] = {name: [] for name in settings.names}
    area = shapely.union_all([shapely.box(*half) for half in halves(box)])
    shapely.prepare(area)
    for (kind, number), element in sorted(elements.items()):
        host.stop_if_cancelled()
        tags = element.get("tags") or {}
        fitting = next((item for item in settings.classes if item.takes(tags)), None)
        if fitting is None or (kind == "relation" and _lies_beside(element, area)):
            continue
        if kind == "node":
            shape = shapely.Point(element["lon"], element["lat"])
        elif kind == "way":
            shape = _way_shape(_points(element), tags, fitting)
        elif (shape := _relation_shape(element, report)) is None:
            continue
        if shape is None or area.intersects(shape):
            by_class[fitting.name].append(OsmFeature(fitting.name, kind, number, tags, shape))
    return [feature for features in by_class.values() for feature in features]


def _lies_beside(relation: Element, area: Any) -> bool:
    """Such a relation is neither assembled nor counted."""
    points = [point for member in relation.get("members", ()) for point in _points(member)]
    return bool(points) and not area.intersects(shapely.linestrings(points).envelope)


def _points(way: Element) -> Way:
    points = way.get("geometry") or ()
    return points if len(points) > 1 and all(type(point) is tuple for point in points) else ()


def _way_shape(points: Way, tags: Mapping[str, str], fitting: OsmClass) -> Any:
    if not points:
        return None
    # A fenced meadow is one way: a line as a fence, but an area as a meadow.
    is_linear = tags.keys() & LINE_KEYS and not fitting.tags.keys() & AREA_KEYS
    is_area = tags.get("area") == "yes" or not (is_linear or tags.get("area") == "no")
    is_ring = len(points) > 3 and points[0] == points[-1]
    return shapely.polygons(points) if is_ring and is_area else shapely.linestrings(points)


def _relation_shape(relation: Element, report: Report) -> Any:
    name = f"OpenStreetMap relation/{relation['id']}"
    if relation["tags"].get("type") not in AREA_RELATIONS:
        report.add(Reason.FEATURES_NOT_AREAS, 1, [name])
        return None
    ways = {m.get("ref"): m for m in relation.get("members", ()) if m.get("type") == "way"}
    outer, inner = (
        [_points(way) for way in ways.values() if way.get("role", "") in roles]
        for roles in (("outer", ""), ("inner",))
    )
    shape, is_whole = assembled([*filter(None, outer)], [*filter(None, inner)])
    if shape is None:
        report.add(Reason.FEATURES_WITHOUT_RING, 1, [name])
    elif not (is_whole and all(outer) and all(inner)):
        report.add(Reason.FEATURES_WITH_OPEN_RINGS, 1, [name])
    return shape
