"""Multipolygon relations, compared with OGR's OpenStreetMap driver, and widths from tags."""

import random
from itertools import pairwise

import pytest
import shapely
from pyogrio import raw

from patchmill.core.host import Host
from patchmill.core.labels.osm.features import assemble_multipolygon, fetch_features
from patchmill.core.labels.osm.settings import OsmClass, OsmSettings
from patchmill.core.labels.osm.widths import width_of
from patchmill.core.report import Reason, Report
from support.overpass import OverpassServer, square


def lakes(server, report):
    settings = OsmSettings(
        classes=(OsmClass(name="lake", tags={"natural": "water"}),), overpass_url=server.address
    )
    return {
        feature.id: feature.shape
        for feature in fetch_features(settings, [(2.9, 52.2, 3.1, 52.4)], Host(), report)
    }


def pieces(rings, rng):
    """Cut rings into ways, in any order and direction."""
    ways = []
    for ring in rings:
        cuts = sorted(rng.sample(range(1, len(ring) - 1), rng.randrange(min(len(ring) - 1, 6))))
        ends = pairwise([0, *cuts, len(ring) - 1])
        ways += [ring[start : stop + 1][:: rng.choice((1, -1))] for start, stop in ends]
    return rng.sample(ways, len(ways))


def test_relations_match_ogr(tmp_path):
    rng = random.Random(1)
    with OverpassServer() as server:
        for _ in range(60):
            rings = [], []
            for part in range(rng.randint(1, 3)):
                centre = shapely.Point(part * 200 + rng.random(), rng.uniform(0, 900))
                for depth in range(rng.randint(1, 4)):
                    circle = centre.buffer(90 - 20 * depth, quad_segs=3)
                    rings[depth % 2].append(list(circle.exterior.coords))
            server.relation(*(pieces(role_rings, rng) for role_rings in rings), natural="water")
        ours = lakes(server, report := Report())
        path = server.write_xml(tmp_path / "map.osm")
    _, _, wkb, (ids,) = raw.read(path, layer="multipolygons", columns=["osm_id"])
    theirs = dict(zip(map(int, ids), shapely.from_wkb(wkb), strict=True))
    assert (len(ours), ours.keys(), report.counts) == (60, theirs.keys(), {})
    for number, shape in ours.items():
        assert shape.is_valid
        assert shape.symmetric_difference(theirs[number]).area < 1e-9 * shape.area


@pytest.mark.parametrize("seed", range(30))
def test_rings_may_touch_each_other(seed):
    """The outlines of random cells meet at corners, where four ways end."""
    rng = random.Random(seed)
    cells = [shapely.box(feature, y, feature + 1, y + 1) for feature in range(7) for y in range(7)]
    area = shapely.union_all(rng.sample(cells, 28))
    rings = shapely.get_rings(shapely.get_parts(area))
    edges = [edge[:: rng.choice((1, -1))] for ring in rings for edge in pairwise(ring.coords)]
    shape, is_complete = assemble_multipolygon(rng.sample(edges, len(edges)), [])
    assert is_complete
    assert shape.equals(area)


def test_broken_relations_are_counted_and_holes_never_become_areas():
    whole, hole, far = square(0, 0, 50, 50), square(10, 10, 20, 20), square(100, 0, 150, 50)
    with OverpassServer() as server:
        right = server.relation([whole], [hole], natural="water")
        mislabelled = server.relation([hole], [whole], natural="water")
        doubled = server.relation([whole[:3], whole[2:]], [hole], natural="water")
        server.elements[-1]["members"] *= 2
        spur = [(50, 50), (70, 70)]
        outer, inner = [whole[:3], whole[2:], spur, far[:4]], [hole, square(110, 10, 120, 20)]
        partial = server.relation(outer, inner, natural="water")
        server.relation([whole[:4]], [hole], natural="water")
        found = lakes(server, report := Report())
    assert found.keys() == {right, mislabelled, doubled, partial}
    assert all(shape.equals(found[right]) for shape in found.values())
    assert report.counts == {Reason.FEATURES_WITH_OPEN_RINGS: 1, Reason.FEATURES_WITHOUT_RING: 1}


@pytest.mark.parametrize(
    ("tags", "metres"),
    [
        ({"highway": "track", "width": "4,5 m", "lanes": "2"}, 4.5),
        ({"highway": "track", "width": "10 ft"}, 3.048),
        ({"highway": "track", "width": "narrow", "lanes": "2"}, 6.5),
        ({"highway": "track", "width": "-1", "lanes": "1;2"}, 3),
        ({"waterway": "stream", "width": "99999"}, 2),
        ({"barrier": "wall"}, None),
    ],
)
def test_widths_are_parsed_from_tags(tags, metres):
    assert width_of(tags) == pytest.approx(metres)
