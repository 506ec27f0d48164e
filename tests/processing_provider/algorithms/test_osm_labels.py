"""The algorithm that makes a label layer from OpenStreetMap."""

import pytest
import shapely
from pyogrio import raw
from qgis import processing
from qgis.core import QgsProcessingException

from patchmill.core.labels.osm.settings import CREDIT
from support.inputs import CRS, box, in_crs, lon_lat_box, write_vectors
from support.overpass import square
from support.running import manifest, qgis_process

EXTENT = "500000,500200,5799850,5800000 [EPSG:32631]"


@pytest.fixture
def fetch(algorithm, overpass, here):
    def run(**parameters):
        defaults = {"EXTENT": EXTENT, "OUTPUT": str(here / "osm.gpkg")}
        return processing.run("patchmill:osmlabels", defaults | parameters)

    return run


def rows_of(path):
    """Return the class and the shape in metres, by OpenStreetMap's ID and in drawing order."""
    _, _, wkb, (classes, ids) = raw.read(path, columns=["class", "osm_id"])
    shapes = in_crs(shapely.from_wkb(wkb), CRS, "EPSG:4326")
    return dict(zip(ids, zip(classes, shapes, strict=True), strict=True))


def test_a_script_fetches_labels_and_cuts_a_credited_dataset(overpass, here):
    overpass.way(square(100, 100, 110, 110), building="no")
    overpass.way([(0, 5), (200, 5)], highway="primary", tunnel="yes")
    overpass.way(square(100, 100, 120, 120), natural="wood", barrier="fence")
    stream = overpass.way([(0, 145), (100, 145)], waterway="stream")
    kinds = "landuse,buildings,roads,water"
    results = qgis_process(here, "osmlabels", EXTENT=EXTENT, KINDS=kinds, OUTPUT="osm.gpkg")
    rows = rows_of(here / "osm.gpkg")
    order = ["grass", "forest", "water", "water", *["road"] * 3, *["building"] * 4]
    assert [name for name, _ in rows.values()] == order
    assert (results["FEATURE_COUNT"], results["SKIPPED_FEATURES"]) == (11, 2)
    for name, width in (("way/14", 8), (f"way/{stream}", 2)):
        _, bottom, _, top = rows[name][1].bounds
        assert top - bottom == pytest.approx(width, abs=0.03)
    job = {"IMAGERY": "rgb.tif", "LABELS": "osm.gpkg", "CLASS_FIELD": "class", "PATCH_SIZE": 64}
    qgis_process(here, "segmentation", **job, OUTPUT="out")
    assert manifest(here / "out")["patchmill"]["credits"] == [CREDIT]


def test_custom_tags_and_sizes(fetch, overpass, here):
    tree = overpass.node((50, 50), natural="tree")
    wall = overpass.way([(0, 5), (100, 5)], barrier="wall")
    tags = "natural=tree; edge: barrier=wall,fence; home: building=* & height=7,5,12 m"
    fetch(TAGS=tags, KINDS="roads", ROAD_WIDTH=20, POINT_DIAMETER=10, LINE_WIDTH=1)
    rows = rows_of(here / "osm.gpkg")
    assert {name for name, _ in rows.values()} == {"tree", "edge", "home", "road"}
    heights = {name: shape.bounds[3] - shape.bounds[1] for name, (_, shape) in rows.items()}
    wanted = [heights[name] for name in (f"node/{tree}", f"way/{wall}", "way/14")]
    assert wanted == pytest.approx([10, 1, 20], abs=0.03)


def test_the_area_decides_what_is_fetched(fetch, here):
    degrees = "{west},{east},{south},{north}".format(**lon_lat_box(0, 0, 20, 20))
    assert fetch(KINDS="buildings", EXTENT=degrees, MARGIN=0)["FEATURE_COUNT"] == 1
    assert rows_of(here / "osm.gpkg")["way/9"][1].hausdorff_distance(box(10, 10, 30, 30)) < 0.6
    by_polygons = {"KINDS": "buildings", "EXTENT": None, "AOI": "areas.geojson"}
    assert fetch(**by_polygons, OUTPUT="TEMPORARY_OUTPUT")["OUTPUT"].featureCount() == 4
    assert fetch(**by_polygons, MARGIN=900)["FEATURE_COUNT"] == 5


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"KINDS": None}, "Choose KINDS"),
        ({"KINDS": ["rods"]}, "KINDS"),
        ({"TAGS": "swimming pools"}, "is not a tag"),
        ({"EXTENT": None}, "Choose the area"),
        ({"EXTENT": "500000,500200,5799850,5800000"}, "not in degrees"),
        ({"EXTENT": "-180,180,-90,90"}, "at most 100,000"),
        ({"ROAD_WIDTH": 0}, "ROAD_WIDTH: expected a number above 0"),
        ({"DATE": "May"}, "YYYY-MM-DD"),
        ({"KINDS": None, "TAGS": "leisure=pitch"}, "has no pitch in the area"),
    ],
)
def test_bad_input_names_the_cause_and_writes_nothing(fetch, here, parameters, message):
    with pytest.raises(QgsProcessingException, match=message):
        fetch(**{"KINDS": ["roads"]} | parameters)
    assert not (here / "osm.gpkg").exists()


@pytest.mark.parametrize("parameter", ["AOI", "SITES"])
def test_scattered_plots_are_fetched_in_few_queries(fetch, overpass, here, parameter):
    corners = [(n * 15_000, n * 15_000) for n in range(1, 31)]  # their box exceeds max_area_km2
    ways = [overpass.way(square(x, y, x + 9, y + 9), building="yes") for x, y in corners]
    overpass.way(square(20_000, 20_000, 20_009, 20_009), building="yes")
    write_vectors(here / "plots.gpkg", [box(x, y, x + 64, y + 64) for x, y in corners])
    fetch(KINDS="buildings", EXTENT=None, **{parameter: "plots.gpkg"})
    assert set(rows_of(here / "osm.gpkg")) == {f"way/{number}" for number in ways}
    assert len(overpass.requests("interpreter")) == 2
