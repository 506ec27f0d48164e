"""A fake Overpass server. It parses a query's filters, boxes and date, and searches a small map."""

import re
from itertools import count
from urllib.parse import parse_qs
from xml.etree import ElementTree as ET

import shapely

from .inputs import in_crs, on_map
from .server import Response, Server

TEXT = r'"(?:[^"\\\n]|\\.)*"'
FILTER = re.compile(rf"\[({TEXT})(?:([=~])({TEXT}))?\]")
STATEMENT = re.compile(rf"\s*nwr(?P<filters>(?:{FILTER.pattern})+)\((?P<box>[-\d.,]+)\);")
QUERY = re.compile(
    r'\[out:json\]\[timeout:\d+\](?:\[date:"(?P<date>[-\d]+)T00:00:00Z"\])?;\s*'
    rf"\((?P<statements>(?:{re.sub(r'[?]P<[a-z]+>', '?:', STATEMENT.pattern)})+)\s*\);"
    r"\s*out geom;\s*"
)


def square(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]


class OverpassServer(Server):
    """Features are placed by pixel positions in the test scene. Each method returns an ID."""

    def __init__(self):
        super().__init__({"/": self._interpret})
        self.address = f"{self.url}/api/interpreter"
        self.elements, self._ids, self._since = [], count(8), {}

    def osm(self, classes, **keys):
        """Return a recipe's `osm` block, from the tags of each class."""
        listed = [{"name": name, "tags": tags} for name, tags in classes.items()]
        return {"classes": listed, "overpass_url": self.address} | keys

    def node(self, position, /, **tags):
        return self._add("node", tags, **_in_degrees([position])[0])

    def way(self, positions, /, *, since="", **tags):
        number = self._add("way", tags, geometry=_in_degrees(positions))
        self._since[number] = since
        return number

    def relation(self, outer, inner=(), /, **tags):
        members = [
            {"type": "way", "ref": self.way(way), "role": role, "geometry": _in_degrees(way)}
            for role, ways in (("outer", outer), ("inner", inner))
            for way in ways
        ]
        return self._add("relation", {"type": "multipolygon"} | tags, members=members)

    def write_xml(self, path):
        """Write the same map as an .osm file."""
        root, nodes, others = ET.Element("osm", version="0.6"), {}, []
        for element in sorted(self.elements, key=lambda e: e["type"] == "relation"):
            others.append(item := ET.Element(element["type"], id=str(element["id"])))
            for point in element.get("geometry", ()):
                number = nodes.setdefault((point["lon"], point["lat"]), len(nodes) + 1)
                ET.SubElement(item, "nd", ref=str(number))
            for member in element.get("members", ()):
                ET.SubElement(item, "member", {k: str(member[k]) for k in ("type", "ref", "role")})
            for key, value in element["tags"].items():
                ET.SubElement(item, "tag", k=key, v=value)
        for (lon, lat), number in nodes.items():
            ET.SubElement(root, "node", id=str(number), lon=str(lon), lat=str(lat))
        root.extend(others)
        ET.ElementTree(root).write(path, xml_declaration=True)
        return path

    def _add(self, kind, tags, **parts):
        self.elements.append({"type": kind, "id": next(self._ids), "tags": tags} | parts)
        return self.elements[-1]["id"]

    def _interpret(self, request):
        query = QUERY.fullmatch(parse_qs(request.body.decode())["data"][0])
        if query is None:
            return Response(400, b"<html><p>Error: line 1: parse error</p></html>")
        statements = list(STATEMENT.finditer(query["statements"]))
        found = [
            element
            for element in reversed(self.elements)  # a client must not rely on the order
            if self._since.get(element["id"], "") <= (query["date"] or "now")
            and any(_matches(element, statement) for statement in statements)
        ]
        return Response(200, {"version": 0.6, "osm3s": {}, "elements": found})


def town(server):
    """Fill the scene with typical features, including awkward ones."""
    server.way(square(95.2, 60.3, 190.4, 140.1), landuse="grass")
    server.way(square(10.2, 10.3, 30.4, 30.1), building="yes", height="12 m")
    server.way(square(25.2, 25.3, 45.4, 40.1), building="house", height="7,5")
    server.way(square(110.2, 70.3, 130.4, 90.1), building="yes", landuse="grass", height="tall")
    server.way(square(900, 10, 930, 30), building="yes")
    server.node((70.3, 20.2), building="yes")
    server.way([(-20, 50.3), (100, 50.3), (220, 50.3)], highway="primary")
    server.way(square(120.2, 10.3, 150.4, 35.1), highway="service", width="2")
    server.way(square(160.2, 10.3, 180.4, 35.1), highway="service", area="yes")
    server.way([(90.1, 0), (90.1, 45)], highway="footway")
    a, b, c, d, _ = square(10.2, 70.3, 60.4, 120.1)
    island, yard = square(30.2, 90.3, 40.4, 100.1), square(20.2, 80.3, 50.4, 110.1)
    server.relation([[a, b], [c, b], island, [a, d, c]], [yard[:3], yard[2:]], building="yes")
    server.relation([square(65.2, 70.3, 85.4, 90.1)], natural="water", type="boundary")
    server.relation([square(65.2, 100.3, 85.4, 120.1)], building="yes", type="building")


def _in_degrees(positions):
    points = shapely.get_coordinates(in_crs(on_map(shapely.points(positions)), "EPSG:4326"))
    return [{"lat": round(y, 7), "lon": round(x, 7)} for x, y in points.tolist()]


def _matches(element, statement):
    """As in Overpass, a way must touch the box; surrounding it is not enough."""
    for key, sign, value in FILTER.findall(statement["filters"]):
        actual = element["tags"].get(_unquoted(key))
        if actual is None or (sign == "=" and actual != _unquoted(value)):
            return False
        if sign == "~" and not re.search(_unquoted(value), actual):
            return False
    south, west, north, east = map(float, statement["box"].split(","))
    ways = [part.get("geometry", [part]) for part in element.get("members", [element])]
    lines = [shapely.LineString([(p["lon"], p["lat"]) for p in [*way, way[-1]]]) for way in ways]
    return shapely.box(west, south, east, north).intersects(lines).any()


def _unquoted(text):
    return re.sub(r"\\(.)", lambda m: {"n": "\n", "t": "\t"}.get(m[1], m[1]), text[1:-1])
