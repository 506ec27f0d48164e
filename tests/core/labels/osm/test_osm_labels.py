"""Labels from OpenStreetMap, over real HTTP."""

import json
import os
import shutil
from base64 import b64encode

import numpy as np
import pytest
from rasterio import Affine

from patchmill import core
from patchmill.core.cut.plan import make_plan
from patchmill.core.host import Host
from patchmill.core.labels.osm import overpass as overpass_module
from patchmill.core.labels.osm.settings import CREDIT
from patchmill.core.net import client
from support.comparing import assert_same_dataset, pixels
from support.inputs import box, lon_lat_box, noise, write_raster, write_vectors
from support.overpass import square
from support.running import (
    all_bytes,
    edit_json,
    make,
    manifest,
    mapcv,
    patchmill,
    read_json,
    with_mapcv_defaults,
    write_recipe,
)
from support.server import Response, free_port
from support.tiles import TileServer, region

KEY = "k3yK3Yk3y"
BUILDINGS = {"building": {"building": "*"}}
CLASSES = {
    "zone": {"landuse": "grass"},
    **BUILDINGS,
    "road": {"highway": ["primary", "service"]},
    "absent": {"building": "*", "shop": "none"},
    "water": {"natural": "water"},
}
PAIR = [{"name": n, "type": "geotiff", "path": "rgb.tif"} for n in ("before", "after")]


def with_remark(text):
    return lambda response: response._replace(
        body=response.body | {"remark": f"runtime error: {text}"}
    )


# Each fault, the expected message, and the expected number of requests.
FAULTS = {
    "404": (Response(404), "HTTP 404. Check the address", 1),
    "429": (Response(429), "HTTP 429. The server is busy", 4),
    "500": (Response(500), "HTTP 500", 4),
    "504": (Response(504, b"<html>too busy"), "HTTP 504. The server is busy", 4),
    "html": (Response(200, b"<?xml version='1.0'?><html>Log in"), "a web page", 4),
    "empty": (Response(200), "not JSON", 4),
    "cut off": (lambda response: response._replace(sent=300), "truncated", 4),
    "half": (lambda r: r._replace(body=json.dumps(r.body).encode()[:300]), "truncated", 4),
    "stall": (lambda response: response._replace(sent=300, stalls=True), "did not answer", 4),
    "time": (with_remark('Query timed out in "print" at line 5'), "out of time", 1),
    "memory": (with_remark("Query run out of memory using about 2048 MB"), "out of memory", 1),
    "other remark": (with_remark("open64: 2 No such file"), "part-way: runtime error: open64", 1),
    "other json": (Response(200, {"error": "quota"}), "other than features", 1),
    "bare ways": (
        Response(200, {"elements": [{"type": "way", "id": 1}]}),
        "other than features",
        1,
    ),
}


@pytest.fixture
def cut(overpass, here):
    """Return a function that makes a dataset, of one patch by default."""

    def run(classes=BUILDINGS, osm=(), labels=(), **keys):
        block = {"osm": overpass.osm(classes, **dict(osm)), **dict(labels)}
        defaults = {"imagery": "rgb.tif", "labels": block, "sampler": {"patch_size": 200}}
        return make(here, **defaults | keys)

    return run


def mask_of(outcome):
    return pixels(outcome.folder / manifest(outcome.folder)["patches"][0]["files"]["mask"])


def card_of(folder):
    patchmill("card", folder)
    return (folder / "README.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("task", "labels"),
    [
        ("segmentation", {"buffer": {"line": 5, "point": 6}}),
        ("segmentation", {"classes": {"water": 9, "building": 4, "zone": 4}, "all_touched": True}),
        ("detection", {}),
        ("instance", {"buffer": {"line": 5}}),
        ("classification", {}),
        ("change", {}),
    ],
)
def test_dataset_equals_mapcv(overpass, here, task, labels):
    area = lon_lat_box(3, 3, 195, 145)
    osm = overpass.osm(CLASSES, bbox=list(area.values()), timeout=30)
    keys = {"task": task, "region": area, "labels": labels | {"osm": osm}, "split": {}}
    keys["imagery"] = PAIR if task == "change" else "rgb.tif"
    make(here, **with_mapcv_defaults(keys))
    own_cache = os.environ | {"MAPCV_CACHE_DIR": str(here / "cache")}
    mapcv("-q", "generate", write_recipe(here, keys, "theirs"), "-y", env=own_cache)
    assert len(overpass.log) == 2
    mapcv("verify", "--deep", here / "out")
    for name in ("out", "theirs"):  # mapcv's is the hash of its own cache file
        edit_json(here / name / "manifest.json", lambda m: m["target"]["labels"].pop("sha256"))
    assert_same_dataset(here / "out", here / "theirs")


def test_features_become_the_right_pixels(cut, overpass):
    overpass.way(square(150, 100, 170, 120), natural="water", barrier="fence")
    overpass.way([(0, -3.3), (60, -3.3)], highway="primary", lanes="4")  # only its edge is in view
    outcome = cut(CLASSES, labels={"buffer": {"field": "width"}})
    mask = mask_of(outcome)
    assert manifest(outcome.folder)["target"]["class_map"] == dict(
        zip(CLASSES, range(1, 6), strict=True)
    )
    assert mask[95, [5, 15, 25, 35]].tolist() == [0, 2, 0, 2]  # a ring, its yard, and an island
    assert mask[80, 120] == 1  # a building that fits the first class too
    assert mask[110, 160] == 5
    assert mask[20, [135, 170]].tolist() == [0, 3]  # a loop of road, and a square
    assert [(mask[:60, col] == 3).sum() for col in (5, 80, 135)] == [3 + 8, 8, 2 + 2 + 8]
    assert mask[20, [58, 62, 70, 78, 82]].tolist() == [0, 255, 255, 255, 0]  # a building as a point
    assert outcome.skipped == {"features_without_class": 1, "features_not_areas": 1}
    assert "OpenStreetMap node/13" in "\n".join(outcome.lines)


def test_roads_get_default_widths_and_are_drawn_over_land(cut, overpass):
    overpass.way(square(-9, -9, 210, 160), landuse="residential")
    overpass.node((100, 50.3), highway="crossing")
    overpass.node((70, 140), highway="bus_stop")
    classes = {**BUILDINGS, "road": {"highway": "*"}, "grass": {"landuse": "grass"}}
    outcome = cut(classes | {"town": {"landuse": "residential"}})
    mask = mask_of(outcome)
    assert mask[[15, 50, 130, 5], [15, 5, 150, 60]].tolist() == [1, 2, 3, 4]
    assert (mask[:, 5] == 2).sum() == 8
    assert outcome.skipped["features_without_outline"] == 1  # the crossing
    fixed_width = mask_of(cut(classes, labels={"buffer": {"line": 2}}, output="stated"))
    assert ((fixed_width[:, 5] == 2).sum(), fixed_width[140, 70]) == (2, 255)


@pytest.mark.parametrize(
    ("tags", "way"), [({"natural": "tree"}, "buffer.point"), ({"railway": "rail"}, "buffer.line")]
)
def test_points_and_lines_without_a_default_width_need_a_buffer(cut, overpass, tags, way):
    overpass.node((60, 60), natural="tree")
    overpass.way([(0, 130), (200, 130)], railway="rail")
    with pytest.raises(core.InputError, match=way):
        cut(BUILDINGS | {"other": tags})


@pytest.mark.parametrize("metres", [300, 40_000])
@pytest.mark.parametrize("kind", ["way", "relation"])
def test_a_polygon_around_the_whole_box_is_found(cut, overpass, kind, metres):
    ring = square(-metres, -metres, metres, metres)
    overpass.way(ring, landuse="forest") if kind == "way" else overpass.relation(
        [ring[:3], ring[2:]], landuse="forest"
    )
    # These cross the strip that is searched for enclosing outlines, far from the imagery.
    overpass.way(square(0, 500, 200, 600), landuse="meadow")
    overpass.relation([square(0, 700, 200, 800)[:4]], landuse="meadow")
    overpass.relation(
        [square(-900, -900, 900, 900)], [square(-99, -99, 299, 249)], landuse="meadow"
    )
    outcome = cut({"forest": {"landuse": "forest"}, "meadow": {"landuse": "meadow"}})
    assert (mask_of(outcome)[:150] == 1).all()
    assert outcome.skipped == {}


def test_special_characters_in_tags_are_escaped(cut, overpass):
    texts = ['a"](1,2,3,4);out;("', "a.b", "c|d", "(e", "f\\", "[g]{2}^$+?*", "Straße 東京"]
    for number, text in enumerate([*texts, "axb", "c", "d"]):
        overpass.way(square(number * 10, 142, number * 10 + 8, 148), **{texts[0]: text})
    responses = []
    overpass.fail("", lambda response: responses.append(response.body["elements"]) or response)
    outcome = cut({"one": {texts[0]: texts[0]}, "any": {texts[0]: texts[1:]}})
    assert len(responses[0]) == len(texts)
    assert mask_of(outcome)[145, 4:100:10].tolist() == [1, 2, 2, 2, 2, 2, 2, 0, 0, 0]


def test_regression_reads_values_from_a_tag(cut):
    outcome = cut(osm={"value_tag": "height"}, task="regression")
    values = mask_of(outcome).squeeze()
    assert [values[15, 15], values[35, 40]] == [12, 7.5]
    assert np.isnan(values[80, 120])
    assert outcome.skipped["features_without_class"] == 2


def test_change_compares_two_days(cut, overpass, here):
    overpass.way(square(60, 135, 80, 145), building="yes", since="2021-06-01")
    days = {"before": "2020-01-01", "after": "2022-01-01"}
    change = {key: {"osm": overpass.osm(BUILDINGS, date=day)} for key, day in days.items()}
    outcome = make(here, task="change", imagery=PAIR, change=change, sampler={"patch_size": 200})
    assert (mask_of(outcome) == 1).sum() == mask_of(outcome)[135:145, 60:80].sum() == 200


@pytest.mark.parametrize("task", ["segmentation", "detection", "regression"])
def test_saved_recipe_reproduces_the_dataset_offline(cut, overpass, here, cache, task):
    osm = {"value_tag": "height"} if task == "regression" else {}
    cut(CLASSES, osm, {"buffer": {"line": 4}}, task=task, sampler={"patch_size": 64})
    shutil.rmtree(cache)
    for name in ("snapshot", "recipe.yaml"):
        copy = shutil.copytree if name == "snapshot" else shutil.copy
        (here / "again").mkdir(exist_ok=True)
        copy(here / "out" / name, here / "again" / name)
    assert "already complete" in core.generate(core.load_recipe(here / "out/recipe.yaml")).lines[0]
    recipe = here / "again/recipe.yaml"
    recipe.write_text(recipe.read_text("utf-8").replace("dir: .", "dir: ../new"), "utf-8")
    core.generate(core.load_recipe(recipe))
    first, second = (all_bytes(here / name) for name in ("out", "new"))
    differing = {name for name in first if first[name] != second[name]}
    assert differing <= {"manifest.json", "recipe.yaml", "snapshot/labels.gpkg"}
    assert len(overpass.log) == 1
    assert CREDIT in card_of(here / "out")
    assert CREDIT in card_of(here / "new")


def test_resume_uses_the_cache_and_refresh_fetches_changes(cut, overpass, here, cache):
    small = {"sampler": {"patch_size": 50}}
    cut(**small)
    (here / "out/Masks/patch_0000000.png").unlink()
    overpass.way(square(160, 110, 170, 120), building="yes")
    assert "1 restored" in cut(osm={"timeout": 9}, **small).lines[0]
    assert len(overpass.log) == 1
    with pytest.raises(core.DatasetError, match="differs in its labels"):
        cut(osm={"refresh": True}, **small)
    assert cut(update=True, **small).lines[0].endswith(": 1 patch changed.")
    assert len(overpass.log) == 2

    (stored,) = (path for path in (cache / "downloads/osm").rglob("*") if path.is_file())
    stored.write_bytes(stored.read_bytes()[:50])
    cut(**small)
    assert len(overpass.log) == 3
    assert patchmill("cache", "--clear", "--expired").startswith("1 file,")
    os.utime(stored, (0, 0))
    assert patchmill("cache", "--clear", "--expired").startswith("0 files")
    cut(**small)
    assert patchmill("cache", "--clear").startswith("0 files")


@pytest.mark.parametrize("name", FAULTS)
def test_server_fault_raises_and_is_not_cached(cut, overpass, here, cache, monkeypatch, name):
    fault, message, tries = FAULTS[name]
    monkeypatch.setattr(overpass_module, "QUEUE_SECONDS", -179.7 if name == "stall" else 30)
    monkeypatch.setattr(overpass_module, "RATE_LIMIT_WAIT", 0)
    overpass.fail("", fault, tries)
    with pytest.raises(core.ServiceError, match=message):
        cut()
    assert (len(overpass.log), all_bytes(cache)) == (tries, {})
    assert not (here / "out").exists()
    monkeypatch.setattr(overpass_module, "QUEUE_SECONDS", 30)
    overpass.fail("", fault, 0 if name == "stall" else tries - 1)  # a transient fault is retried
    assert mask_of(cut())[15, 15] == 1


def test_a_429_is_followed_by_a_wait_of_30_seconds(cut, overpass, virtual_waits):
    overpass.fail("", Response(429), 5)
    assert mask_of(cut())[15, 15] == 1
    assert virtual_waits == [30] * 5


def test_oversized_response_advises_a_smaller_query(cut, monkeypatch):
    monkeypatch.setattr(client, "MAX_BODY_BYTES", 100)
    with pytest.raises(core.ServiceError, match="smaller area or fewer classes"):
        cut()


def test_a_stalled_query_can_be_cancelled(overpass, here):
    class CancellingHost(Host):
        def is_cancelled(self):
            return bool(overpass.log)

    overpass.fail("", Response(200, b"{}", sent=1, stalls=True))
    keys = {"imagery": "rgb.tif", "labels": {"osm": overpass.osm(BUILDINGS)}}
    with pytest.raises(core.CancelledError):
        make_plan(core.load_recipe(write_recipe(here, keys)), CancellingHost())


def test_api_key_appears_in_no_file_or_message(overpass, here, cache, monkeypatch):
    address = overpass.address.replace("//", f"//me:{KEY}@").replace("/api", f"/{KEY}/api")
    osm = overpass.osm(BUILDINGS, overpass_url=f"{address}?key={KEY}", refresh=True)
    path = write_recipe(here, {"imagery": "rgb.tif", "labels": {"osm": osm}})
    texts = [patchmill(verb, path) for verb in ("validate", "plan", "generate")]
    assert overpass.log[0].target == f"/{KEY}/api/interpreter?key={KEY}"
    login = b64encode(f"me:{KEY}".encode()).decode()
    assert overpass.log[0].headers["Authorization"] == f"Basic {login}"
    moved = Response(301, headers={"Location": f"http://127.0.0.1:{free_port()}/{KEY}/api"})
    for fault in (
        Response(403, KEY.encode()),
        Response(200, KEY.encode()),
        with_remark(KEY),
        moved,
    ):
        overpass.faults.clear()
        overpass.fail("", fault)
        with pytest.raises(core.ServiceError) as caught:
            core.generate(core.load_recipe(path))
        texts.append(str(caught.value))
    recipe = core.load_recipe(path)
    texts += [repr(recipe), card_of(here / "out"), saved := recipe.to_yaml(here)]
    stored = all_bytes(here / "out") | all_bytes(cache)
    assert KEY not in "".join(texts) + repr(stored)

    overpass.faults.clear()
    path.write_text(saved)
    monkeypatch.delenv("PATCHMILL_OVERPASS_URL")
    with pytest.raises(core.RecipeError, match="Set that environment variable"):
        core.generate(core.load_recipe(path))
    monkeypatch.setenv("PATCHMILL_OVERPASS_URL", address)
    assert "already complete" in core.generate(core.load_recipe(path)).lines[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"classes": {}}, "classes: the list is empty"),
        ({"classes": {"a": {}}}, "tags: expected a mapping"),
        ({"classes": {"a": {"b": None}}}, "tags.b: expected text"),
        ({"classes": {"a": {"b": "c\nd"}}}, "line break"),
        ({"classes": {"1": {"a": "b"}, "1.0": {"a": "c"}}}, "a name twice"),
        ({"osm": {"bbox": [4, 52, 3, 53]}}, "west, south, east, north"),
        ({"osm": {"bbox": [0, 40, 10, 60]}}, r"covers 1,5\d\d,\d+ km², and at most 100,000"),
        ({"osm": {"overpass_url": f"ftp://127.0.0.1/{KEY}"}}, "must be an address like https"),
        ({"osm": {"date": "last year"}}, "YYYY-MM-DD"),
        ({"osm": {"date": "2001-01-01"}}, "no data before 2012"),
        ({"labels": {"path": "buildings.geojson"}}, "one of path, files and osm"),
        ({"labels": {"label_field": "kind"}}, "label_field applies to files"),
        ({"labels": {"classes": {"bulding": 1}}}, "Did you mean 'building'"),
        ({"labels": {"buffer": {"field": "lanes"}}}, "the only buffer.field is width"),
        ({"task": "regression"}, "value_tag"),
    ],
)
def test_bad_settings_are_refused_before_any_request(cut, overpass, arguments, message):
    with pytest.raises(core.PatchmillError, match=message):
        cut(**arguments)
    assert overpass.log == []


def test_empty_result_raises_and_small_bbox_warns(cut):
    with pytest.raises(core.EmptyError, match="OpenStreetMap has no usable feature"):
        cut({"pool": {"leisure": "swimming_pool"}})
    outcome = cut(osm={"bbox": list(lon_lat_box(0, 0, 50, 50).values())})
    assert "bbox leaves out part of the area" in outcome.warnings[0]
    assert mask_of(outcome)[[15, 80], [15, 120]].tolist() == [1, 0]


def test_imagery_across_180_degrees_gets_both_sides(cut, overpass, here):
    corner = Affine(1, 0, 819_350, 0, -1, 8_118_075)  # 180 degrees is about 100 pixels in
    write_raster(here / "fiji.tif", noise(), corner, "EPSG:32760")
    for number, lon in enumerate((179.9995, -179.9995)):
        point = {"type": "node", "id": number, "lon": lon, "lat": -17.0, "tags": {"a": "b"}}
        overpass.elements.append(point)
    cut({"a": {"a": "b"}}, imagery="fiji.tif", task="detection", detection={"point_box_size": 4})
    (document,) = map(read_json, (here / "out/annotations").glob("*.json"))
    assert len(document["annotations"]) == 2


def test_whole_tiles_are_labelled_also_outside_the_region(cut, overpass):
    place = region(200, 200, 201, 201)
    point = {"lon": place["west"], "lat": place["north"], "tags": {"building": "yes"}}
    overpass.elements.append({"type": "node", "id": 1} | point)
    with TileServer() as tiles:
        keys = {"imagery": tiles.imagery(), "region": region(10, 10, 50, 50)}
        outcome = cut(labels={"buffer": {"point": 5}}, **keys)
    assert mask_of(outcome)[199, 199] == 1


def test_a_file_from_openstreetmap_is_credited(here):
    write_vectors(here / "export.gpkg", [box(5, 5, 50, 50)], osm_id=["1"])
    make(here, imagery="rgb.tif", labels={"path": "export.gpkg", "credit": "Fixed by us"})
    assert f"- Fixed by us; {CREDIT}" in card_of(here / "out")
    make(here, "plain", imagery="rgb.tif", labels={"path": "buildings.geojson"})
    assert "OpenStreetMap" not in card_of(here / "plain")
