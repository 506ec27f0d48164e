"""With mapcv's defaults, a recipe gives mapcv's dataset, and each tool accepts the other's."""

import numpy as np
import pytest
from mapcv.data import MapcvDataset

from patchmill import core
from patchmill.core.host import Host
from patchmill.core.inspect.describe import write_stats
from patchmill.core.inspect.verify import verify
from support.comparing import assert_close, assert_same_dataset
from support.inputs import lon_lat_box
from support.running import make, mapcv, patchmill, read_json, with_mapcv_defaults, write_recipe

WHOLE = lon_lat_box(-60, -60, 260, 210)
PART = lon_lat_box(13.3, 20.6, 171.2, 133.4)
KINDS = {"path": "buildings.geojson", "label_field": "kind"}
LATER = KINDS | {"path": "later.geojson"}
COVER = {"type": "raster", "path": "cover.tif", "classes": {10: 1, 20: {"id": 2, "name": "crop"}}}
HEIGHT = {"type": "continuous", "path": "height.tif"}
ROADS = {"path": "roads.geojson", "class": "road", "buffer": {"line": 5}}
TIF, NPY = (
    {"image_format": "tif", "mask_format": "tif"},
    {"image_format": "npy", "mask_format": "npy"},
)


def raster(path, **keys):
    return {"type": "geotiff", "path": path, **keys}


def pair(first, second):
    return [raster(first, name="before"), raster(second, name="after")]


def task(name, options=None, **keys):
    return {"task": name, **({name: options} if options else {}), **keys}


RECIPES = {
    "defaults": {},
    "images only": {"labels": None},
    "one class": {"labels": {"path": "buildings.geojson"}, "split": None},
    "numeric classes": {"labels": KINDS | {"label_field": "code"}},
    "chosen classes": {"labels": KINDS | {"classes": {"house": 4, "shed": 4, "lake": 9}}},
    "all touched": {"labels": KINDS | {"all_touched": True, "ignore_index": 99}},
    "several files": {"labels": {"files": [ROADS, KINDS]}},
    "buffered points": {"labels": KINDS | {"path": "points.geojson", "buffer": {"point": 9}}},
    "annotated area": {"labels": KINDS | {"annotated_area": "done.geojson"}},
    "class raster": {"labels": COVER},
    "class raster, rest ignored": {"labels": COVER | {"unmapped": "ignore", "ignore_values": [0]}},
    "box": {"region": PART, "sampler": {"stride": 20, "edge_strategy": "shift"}},
    "polygons": {
        "region": {"path": "areas.geojson", "name_field": "name"},
        "sampler": {"patch_size": 16},
        "split": {"strategy": "region"},
    },
    "drop": {"sampler": {"stride": 45, "edge_strategy": "drop"}, "split": {"strategy": "random"}},
    "reflect": {"sampler": {"pad_mode": "reflect"}, "labels": KINDS | {"ignore_index": None}},
    "larger than the image": {"sampler": {"patch_size": 256, "edge_strategy": "shift"}},
    "random": {
        "imagery": raster("rgb.tif", chunk_rows=40),
        "sampler": {"mode": "random", "random_count": 30, "random_seed": 7},
        "split": {"strategy": "stratified", "seed": 3},
    },
    "overlap": {
        "sampler": {"stride": 16},
        "split": {"block_size": 64, "labeled_ratios": [0.125, 1]},
    },
    "sample limit": {"split": {"sample_limit": 20, "test_ratio": 0.3, "val_ratio": 0.25}},
    "filters": {
        "imagery": "holed.tif",
        "sampler": {"max_empty_ratio": 0.3, "min_label_ratio": 0.2},
    },
    "nodata": {"imagery": "holed.tif", "writer": TIF},
    "nodata unmarked": {"imagery": "holed.tif", "labels": KINDS | {"ignore_index": None}},
    "grey": {"imagery": "grey.tif", "writer": {"world_files": True, "footprints": False}},
    "jpg": {"writer": {"image_format": "jpg", "jpg_subsampling": "4:4:4", "world_files": True}},
    "bands": {"imagery": raster("six.tif", bands=[5, 1, 3, 2]), "writer": TIF},
    "float": {"imagery": "float.tif", "writer": NPY},
    "rotated": {"imagery": "rotated.tif", "region": PART, "writer": TIF},
    "south up": {"imagery": "south_up.tif", "writer": TIF},
    "mosaic": {"imagery": "tiles/*.tif"},
    "sources": {"imagery": pair("holed.tif", "coarse.tif"), "region": PART, "writer": TIF},
    "stack npy": {"imagery": pair("rgb.tif", "later.tif"), "writer": NPY | {"stack_sources": True}},
    "stack tif": {"imagery": pair("rgb.tif", "later.tif"), "writer": TIF | {"stack_sources": True}},
    "detection": task("detection"),
    "detection, holes": task(
        "detection", {"min_visible": 0.1, "min_box_pixels": 4}, imagery="holed.tif"
    ),
    "detection, coco": task(
        "detection", {"formats": ["coco"]}, split=None, sampler={"min_label_ratio": 0.2}
    ),
    "detection, points": task(
        "detection", {"point_box_size": 7, "formats": ["yolo"]}, labels={"path": "points.geojson"}
    ),
    "detection, rotated": task("detection", imagery="rotated.tif", sampler={"stride": 24}),
    "instance": task("instance"),
    "instance, id masks": task("instance", {"id_mask": True, "min_area": 20}, imagery="holed.tif"),
    "instance, all touched": task(
        "instance", {"min_visible": 0}, labels=KINDS | {"all_touched": True}, split=None
    ),
    "instance, filtered": task(
        "instance", {"id_mask": True}, sampler={"min_label_ratio": 0.3}, writer=TIF
    ),
    "classification": task("classification", split={"strategy": "stratified"}),
    "classification, multi": task(
        "classification",
        {"mode": "multi", "min_fraction": 0.1, "empty": "background"},
        imagery="holed.tif",
    ),
    "classification, raster": task(
        "classification", {"min_fraction": 0.3}, labels=COVER, split=None
    ),
    "classification, annotated": task(
        "classification", labels={"path": "buildings.geojson", "annotated_area": "done.geojson"}
    ),
    "change": task("change", {"change_value": 7}, imagery=pair("rgb.tif", "holed.tif")),
    "change, raster": task("change", imagery=pair("rgb.tif", "coarse.tif"), labels=COVER),
    "change, two sets": task(
        "change",
        {"before": KINDS, "after": LATER | {"annotated_area": "done.geojson"}},
        imagery=pair("rgb.tif", "later.tif"),
        labels=None,
    ),
    "regression": task("regression", labels=HEIGHT),
    "regression, scaled": task(
        "regression",
        imagery="holed.tif",
        labels=HEIGHT | {"scale": 0.1, "offset": -3, "valid_max": 8000},
        sampler={"min_label_ratio": 0.5},
        writer=NPY,
    ),
}


def generate_with_both_tools(folder, changes):
    keys = {"region": WHOLE, "imagery": "rgb.tif", "labels": KINDS, "split": {}} | changes
    keys = {key: value for key, value in keys.items() if value is not None}
    make(folder, "ours", **with_mapcv_defaults(keys))
    mapcv("generate", write_recipe(folder, keys, "theirs"), "-y")
    return folder / "ours", folder / "theirs"


@pytest.mark.parametrize("name", RECIPES)
def test_datasets_are_equal_and_pass_both_verifiers(here, name):
    ours, theirs = generate_with_both_tools(here, RECIPES[name])

    assert_same_dataset(ours, theirs)
    mapcv("verify", "--deep", ours)
    for folder in (ours, theirs):
        assert "is sound" in verify(folder, Host(), deep=True, checksums=False).lines[0]


@pytest.mark.parametrize(
    "name", ["nodata", "detection", "instance", "classification, multi", "change", "regression"]
)
def test_split_read_and_stats_agree_on_the_other_tools_dataset(here, name):
    sampler = {"edge_strategy": "drop"}  # mapcv counts padding in its statistics
    ours, theirs = generate_with_both_tools(here, RECIPES[name] | {"sampler": sampler})
    untouched = (theirs / "manifest.json").read_bytes()
    flags = (
        "--seed",
        5,
        "--strategy",
        "stratified",
        "--test-ratio",
        0.3,
        "--labeled-ratios",
        0.1,
        "--labeled-ratios",
        0.2,
        "--labeled-ratios",
        0.3,
    )

    mapcv("split", ours, *flags)
    patchmill("split", theirs, *flags)
    assert_same_dataset(ours, theirs)
    assert (theirs / "manifest.json").read_bytes() == untouched

    their_items, our_items = (
        MapcvDataset(ours, "val", as_tensors=False),
        core.open_dataset(theirs, "val"),
    )
    assert len(their_items) == len(our_items) > 0
    for index, item in enumerate(our_items):
        expected = their_items[index]
        assert (item["name"], item["crs"]) == (expected["name"], expected["crs"])
        np.testing.assert_array_equal(item["image"], expected["image"])
        np.testing.assert_array_equal(item["transform"], expected["transform"])
        if "mask" in expected:
            np.testing.assert_array_equal(item["target"], expected["mask"])

    mapcv("stats", ours)
    expected = read_json(ours / "stats.json") | {"mapcv_version": None}
    assert_close(write_stats(theirs, None, Host()), expected)
