"""The tasks' targets and files, checked with independent readers."""

import csv
import pickle

import numpy as np
import pytest
import shapely
import yaml
from pycocotools.coco import COCO
from rasterio import Affine
from rasterio.features import rasterize

from patchmill import core
from support.inputs import (
    TRANSFORM,
    WIDTH,
    box,
    buildings,
    noise,
    on_map,
    write_raster,
    write_vectors,
)
from support.running import edit_json, make, manifest, patchmill, read_json

PAIR = [
    {"type": "geotiff", "name": n, "path": p} for n, p in (("a", "rgb.tif"), ("b", "later.tif"))
]
ONE_PATCH = {"patch_size": WIDTH}
AWKWARD_NAMES = ["=1+1", 'a "big", old', "forêt", "no", "|*x*|"]


def target(outcome):
    return core.open_dataset(outcome.folder)[0]["target"]


@pytest.mark.filterwarnings("ignore:__array__")
@pytest.mark.parametrize("grid_size", [0, 0.5])
@pytest.mark.parametrize("all_touched", [False, True])
def test_each_rle_matches_gdal_rasterization(here, grid_size, all_touched):
    shapes = shapely.set_precision(buildings(90, seed=9), grid_size)
    shapes = on_map(shapes[~shapely.is_empty(shapes)])
    write_vectors(here / "a.gpkg", shapes)
    labels = {"path": "a.gpkg", "all_touched": all_touched, "multipart": "together"}
    options = {"min_area": 1}
    sampler = {"patch_size": 50, "stride": 25, "edge_strategy": "drop"}
    outcome = make(
        here, task="instance", instance=options, imagery="rgb.tif", labels=labels, sampler=sampler
    )

    coco = COCO(outcome.folder / "annotations/instances_all.json")
    items = {item["name"]: item for item in core.open_dataset(outcome.folder)}
    assert len(coco.anns) > 300
    for number, image in coco.imgs.items():
        item = items[image["file_name"]]
        for annotation, mask in zip(coco.imgToAnns[number], item["target"]["masks"], strict=True):
            feature = shapes[annotation["patchmill"]["source_id"] - 1]
            burned = rasterize(
                [feature], (50, 50), transform=Affine(*item["transform"]), all_touched=all_touched
            )
            np.testing.assert_array_equal(coco.annToMask(annotation), burned)
            np.testing.assert_array_equal(mask, burned)
            assert annotation["area"] == burned.sum()


def test_boxes_agree_in_coco_yolo_and_arrays(here):
    write_vectors(
        here / "a.gpkg", [box(4, 8, 12, 24), box(24, 0, 40, 8)], kind=["b", "a"], osm=[71, 72]
    )
    labels = {"path": "a.gpkg", "label_field": "kind", "id_field": "osm"}
    outcome = make(here, task="detection", imagery="rgb.tif", labels=labels)

    found = COCO(outcome.folder / "annotations/instances_all.json").imgToAnns[1]
    assert [(a["bbox"], a["truncated"], a["patchmill"]["source_id"]) for a in found] == [
        ([4, 8, 8, 16], False, 71),
        ([24, 0, 8, 8], True, 72),
    ]
    yolo = (outcome.folder / "labels/patch_0000000.txt").read_text()
    assert yolo == "1 0.25 0.5 0.25 0.5\n0 0.875 0.125 0.25 0.25\n"
    assert target(outcome)["boxes"].tolist() == [[4, 8, 12, 24], [24, 0, 32, 8]]
    assert target(outcome)["labels"].tolist() == [2, 1]
    assert core.open_dataset(outcome.folder)[-1]["target"]["boxes"].shape == (0, 4)


def test_coco_ids_survive_a_new_split_and_a_removed_patch(here):
    labels, split = {"path": "buildings.geojson"}, {"strategy": "spatial"}  # it lists every patch
    folder = make(here, task="detection", imagery="rgb.tif", labels=labels, split=split).folder

    def annotations():
        files = folder.glob("annotations/instances_*.json")
        return {a["id"]: a for path in files for a in COCO(path).anns.values()}

    before = annotations()
    edit_json(folder / "manifest.json", lambda document: document["patches"].pop(1))
    patchmill("split", folder, "--seed", 1, "--strategy", "spatial")
    assert annotations() == {n: a for n, a in before.items() if a["image_id"] != 2} != before


@pytest.mark.parametrize("task", ["detection", "instance"])
def test_objects_are_kept_in_patches_that_reach_the_annotated_area(here, task):
    write_vectors(here / "done.gpkg", [box(20, 0, 100, 64)])
    labels = {"path": "buildings.geojson", "annotated_area": "done.gpkg"}
    entries = manifest(make(here, task=task, imagery="rgb.tif", labels=labels).folder)["patches"]
    assert [(e["row"], e["col"]) for e in entries] == [
        (r, c) for r in (0, 32) for c in (0, 32, 64, 96)
    ]


@pytest.mark.parametrize("kind", ["vector", "raster"])
@pytest.mark.parametrize(
    ("transitions", "changed"),
    [
        (None, [0, 1, 1, 1]),
        ([{"from": "forest"}], [0, 1, 0, 1]),
        ([{"from": "field", "to": "forest"}, {"to": "background"}], [0, 0, 1, 1]),
    ],
)
def test_only_the_chosen_transitions_count(here, kind, transitions, changed):
    def labels(name, kinds):
        if kind == "vector":
            shapes = [box(10 * n, 0, 10 * n + 10, 10) for n in range(len(kinds))]
            return {
                "path": write_vectors(here / f"{name}.gpkg", shapes, kind=kinds),
                "label_field": "kind",
            }
        values = np.zeros((150, 200), "uint8")
        values[:10, : 10 * len(kinds)] = np.repeat([1 + (k == "field") for k in kinds], 10)
        return {
            "type": "raster",
            "path": write_raster(here / f"{name}.tif", values),
            "names": {1: "forest", 2: "field"},
        }

    before = labels("before", ["forest", "forest", "field", "forest"])
    options = {
        "before": before,
        "after": labels("after", ["forest", "field", "forest"]),
        "transitions": transitions,
    }
    outcome = make(here, task="change", change=options, imagery=PAIR, sampler=ONE_PATCH)
    assert target(outcome)[5, 5:40:10].tolist() == changed


@pytest.mark.parametrize("background", [None, 0])
def test_regression_from_a_field(here, background):
    write_vectors(here / "a.gpkg", [box(0, 0, 10, 10), box(10, 0, 20, 10)], height=["2.5", "0"])
    labels = {"path": "a.gpkg", "label_field": "height"}
    outcome = make(
        here,
        task="regression",
        regression={"background": background},
        imagery="rgb.tif",
        labels=labels,
    )
    np.testing.assert_array_equal(
        target(outcome)[5, 5:30:10], np.array([2.5, 0, background], "float32"), strict=True
    )


def test_regression_honours_the_annotated_area(here):
    write_vectors(here / "done.gpkg", [box(20, 10, 30, 20)])
    labels = {"type": "continuous", "path": "grey.tif", "annotated_area": "done.gpkg"}
    outcome = make(
        here,
        task="regression",
        imagery="rgb.tif",
        labels=labels,
        sampler={"drop_unannotated": True},
    )
    assert (outcome.patches, np.isfinite(target(outcome)).sum()) == (1, 100)


@pytest.mark.parametrize(("mode", "expected"), [("single", 5), ("multi", [0, 0, 1, 0, 0, 1])])
def test_classification_targets_are_indexed_by_class_id(here, mode, expected):
    write_vectors(here / "a.gpkg", [box(0, 0, 5, 5), box(9, 9, 20, 20)], kind=[2, 5])
    labels = {"path": "a.gpkg", "label_field": "kind"}
    outcome = make(
        here, task="classification", classification={"mode": mode}, imagery="rgb.tif", labels=labels
    )
    assert (
        pickle.loads(pickle.dumps(core.open_dataset(outcome.folder)))[0]["target"].tolist()
        == expected
    )


def test_class_names_are_escaped_in_every_file(here):
    write_vectors(
        here / "a.gpkg", [box(32 * n, 0, 32 * n + 20, 20) for n in range(5)], kind=AWKWARD_NAMES
    )
    keys = {"imagery": "rgb.tif", "labels": {"path": "a.gpkg", "label_field": "kind"}, "split": {}}
    tables = make(here, "tables", task="classification", **keys).folder
    boxes = make(here, "boxes", task="detection", **keys).folder

    with (tables / "labels.csv").open(encoding="utf-8") as file:
        assert [row["labels"] for row in csv.DictReader(file)] == ["'=1+1", *AWKWARD_NAMES[1:]]
    assert read_json(tables / "labels.json")["classes"] == AWKWARD_NAMES
    assert (
        list(yaml.safe_load((boxes / "dataset.yaml").read_bytes())["names"].values())
        == AWKWARD_NAMES
    )
    assert [
        c["name"] for c in COCO(boxes / "annotations/instances_train.json").cats.values()
    ] == AWKWARD_NAMES
    patchmill("card", tables)
    assert r"| \|\*x\*\| | 1 |" in (tables / "README.md").read_text("utf-8")
    patchmill("verify", tables)


def test_different_class_names_before_and_after_count_as_change(here):
    def labels(name, kind):
        path = write_vectors(here / f"{name}.gpkg", [box(0, 0, 10, 10)], kind=[kind])
        return {"path": path, "label_field": "kind", "classes": {kind: kind}}

    options = {"before": labels("a", "forest"), "after": labels("b", "town")}
    assert (target(make(here, task="change", change=options, imagery=PAIR)) == 1).sum() == 100


def test_patch_centred_on_sample_takes_its_class_over_larger_neighbour(here):
    write_vectors(here / "a.gpkg", [box(50, 50, 52, 52), box(55, 45, 65, 60)], kind=[1, 2])
    labels = {"path": "a.gpkg", "label_field": "kind"}
    outcome = make(
        here, task="classification", imagery="rgb.tif", labels=labels, sampler={"mode": "features"}
    )
    assert [item["target"] for item in core.open_dataset(outcome.folder)] == [1, 2]


def test_touching_fields_of_one_class_are_two_instances(here):
    write_vectors(here / "a.gpkg", [box(2, 2, 12, 12), box(12, 2, 20, 12)])
    outcome = make(here, task="instance", imagery="rgb.tif", labels={"path": "a.gpkg"})
    assert target(outcome)["masks"].sum(axis=(1, 2)).tolist() == [100, 80]


def test_splits_share_categories_but_no_ids_or_file_names(here):
    write_vectors(here / "a.gpkg", [box(2, 2, 9, 9), box(40, 40, 150, 140)], kind=["rare", "big"])
    labels, keys = {"path": "a.gpkg", "label_field": "kind"}, {"detection": {"min_visible": 0}}
    split = {"strategy": "random", "val_ratio": 0.3}
    out = make(here, task="detection", imagery="rgb.tif", labels=labels, split=split, **keys).folder
    files = [read_json(out / f"annotations/instances_{s}.json") for s in ("train", "val", "test")]
    assert [[c["name"] for c in file["categories"]] for file in files] == [["big", "rare"]] * 3
    ids = [a["id"] for file in files for a in file["annotations"]]
    assert len(ids) == len(set(ids)) == 17
    stems = [image["file_name"].partition(".")[0] for file in files for image in file["images"]]
    assert sum(one in other for one in stems for other in stems) == 35  # loaders match by substring


def test_change_is_ignored_where_either_date_lacks_imagery(here):
    later = noise(seed=2)[:, 40:, 50:]
    write_raster(here / "part.tif", later, TRANSFORM * Affine.translation(50, 40))
    write_vectors(here / "a.gpkg", [box(0, 0, 200, 150)])
    imagery, labels = [PAIR[0], PAIR[1] | {"path": "part.tif"}], {"path": "a.gpkg"}
    outcome = make(here, task="change", imagery=imagery, labels=labels, sampler=ONE_PATCH)
    item = core.open_dataset(outcome.folder)[0]
    is_judged = item["target"] != 255
    assert is_judged.sum() == later[0].size
    for name, expected in (("a", noise()[:, 40:, 50:]), ("b", later)):
        np.testing.assert_array_equal(item["images"][name][:, is_judged], expected.reshape(3, -1))
