"""Each algorithm makes the same dataset as the equivalent recipe."""

import pytest
from qgis.core import QgsProcessingException

from support.inputs import CRS, NORTH, WEST, box, lon_lat_box, write_vectors
from support.running import all_bytes, make, manifest, read_json

LAYERS = {"IMAGERY": "rgb.tif", "LABELS": "buildings.geojson", "CLASS_FIELD": "kind"}
KINDS = {"path": "buildings.geojson", "label_field": "kind"}
IGNORING = KINDS | {"unmapped": "ignore"}
DROPPING = {"drop_unannotated": True}
NO_LABELS = {"LABELS": None, "CLASS_FIELD": None}
PAIR = [{"name": "before", "path": "rgb.tif"}, {"name": "after", "path": "later.tif"}]
BOX = lon_lat_box(10.5, 20.5, 90.5, 99.5)
CASES = {
    "shift": ("segmentation", {"SHIFT": "-2.5, 4"}, {"labels": IGNORING | {"shift": [-2.5, 4]}}),
    "area": (
        "segmentation",
        {"AOI": "areas.geojson", "AOI_NAME_FIELD": "name", "SPLIT_STRATEGY": "region"},
        {
            "region": {"path": "areas.geojson", "name_field": "name"},
            "split": {"strategy": "region"},
        },
    ),
    "bare extent": (
        "segmentation",
        {"EXTENT": f"{WEST + 10},{WEST + 90},{NORTH - 99},{NORTH}"},
        {
            "region": {
                "west": WEST + 10,
                "east": WEST + 90,
                "south": NORTH - 99,
                "north": NORTH,
                "crs": CRS,
            }
        },
    ),
    "extent in degrees": (
        "segmentation",
        {"EXTENT": "{west},{east},{south},{north} [EPSG:4326]".format(**BOX)},
        {"region": BOX},
    ),
    "folder of tiles": (
        "segmentation",
        {"IMAGERY": None, "IMAGERY_PATH": "tiles", "SPLIT_STRATEGY": "none"},
        {"imagery": "tiles", "split": None},
    ),
    "mosaic": (
        "segmentation",
        {"IMAGERY": "holed.tif", "MORE_IMAGERY": ["later.tif"]},
        {"imagery": {"path": ["holed.tif", "later.tif"]}},
    ),
    "stack": (
        "segmentation",
        {"MORE_IMAGERY": ["six.tif"], "COMBINE": "stacked"},
        {
            "imagery": [{"name": "rgb", "path": "rgb.tif"}, {"name": "six", "path": "six.tif"}],
            "writer": {"stack_sources": True},
        },
    ),
    "16 bits as png": (
        "segmentation",
        {"IMAGERY": "six.tif", "BANDS": "4, 3,2", "IMAGE_FORMAT": "png"},
        {"imagery": {"path": "six.tif", "bands": [4, 3, 2], "stretch": {}}},
    ),
    "target grid": (
        "segmentation",
        {"RESOLUTION": 2, "TARGET_CRS": "EPSG:25832"},
        {"grid": {"resolution": 2, "crs": "EPSG:25832"}},
    ),
    "classes": (
        "segmentation",
        {"CLASSES": "house,built,shed,built,tree,7", "PRIORITY": "tree"},
        {
            "labels": IGNORING
            | {"classes": {"house": "built", "shed": "built", "tree": 7}, "priority": ["tree"]}
        },
    ),
    "more labels": (
        "segmentation",
        {"LABELS": "roads.geojson", "MORE_LABELS": ["done.geojson"], "LINE_WIDTH": 4},
        {
            "labels": {
                "unmapped": "ignore",
                "files": [
                    {"path": "roads.geojson", "label_field": "kind", "buffer": {"line": 4}},
                    {"path": "done.geojson", "class": "done", "buffer": {"line": 4}},
                ],
            }
        },
    ),
    "classes of a raster": (
        "segmentation",
        NO_LABELS | {"LABEL_RASTER": "cover.tif", "CLASSES": "10,crop"},
        {
            "labels": {
                "type": "raster",
                "path": "cover.tif",
                "classes": {0: 0, 10: "crop"},
                "unmapped": "ignore",
            }
        },
    ),
    "bands of the first source": (
        "segmentation",
        {"MORE_IMAGERY": ["grey.tif"], "COMBINE": "separate", "BANDS": "3,2,1"},
        {
            "imagery": [
                {"name": "rgb", "path": "rgb.tif", "bands": [3, 2, 1]},
                {"name": "grey", "path": "grey.tif"},
            ]
        },
    ),
    "annotated": (
        "segmentation",
        {"ANNOTATED_AREA": "done.geojson"},
        {"labels": IGNORING | {"annotated_area": "done.geojson"}},
    ),
    "samples": (
        "segmentation",
        {"ONLY_UNDER_FEATURES": True, "SAMPLING": "features"},
        {
            "labels": IGNORING | {"annotated_area": "features"},
            "sampler": DROPPING | {"mode": "features"},
        },
    ),
    "settings": (
        "segmentation",
        {"SETTINGS": "{labels: {ignore_index: null}, sampler: {stride: 40}}"},
        {"labels": KINDS | {"ignore_index": None}, "sampler": DROPPING | {"stride": 40}},
    ),
    "detection": (
        "detection",
        {"LABELS": "points.geojson", "POINT_BOX_SIZE": 6, "FORMATS": "coco"},
        {
            "labels": KINDS | {"path": "points.geojson"},
            "detection": {"point_box_size": 6, "formats": ["coco"]},
            "sampler": {},
        },
    ),
    "instance": (
        "instance",
        {"ID_MASK": True, "MIN_VISIBLE": 0.6},
        {"labels": KINDS, "instance": {"id_mask": True, "min_visible": 0.6}, "sampler": {}},
    ),
    "classification": (
        "classification",
        {"MODE": "multi", "MIN_FRACTION": 0.1},
        {"classification": {"mode": "multi", "min_fraction": 0.1}, "sampler": {}},
    ),
    "change": ("change", {"IMAGERY_AFTER": "later.tif"}, {"imagery": PAIR}),
    "shift of one date": (
        "change",
        {
            "IMAGERY_AFTER": "later.tif",
            "LABELS_AFTER": "later.geojson",
            "SHIFT": "3,1",
            "SHIFT_AFTER": "0,0",
        },
        {
            "imagery": PAIR,
            "labels": None,
            "change": {
                "before": IGNORING | {"shift": [3, 1]},
                "after": IGNORING | {"path": "later.geojson"},
            },
        },
    ),
    "transitions": (
        "change",
        {"IMAGERY_AFTER": "later.tif", "LABELS_AFTER": "later.geojson", "FROM_CLASSES": "tree"},
        {
            "imagery": PAIR,
            "labels": None,
            "change": {
                "before": IGNORING,
                "after": IGNORING | {"path": "later.geojson"},
                "transitions": [{"from": "tree"}],
            },
        },
    ),
    "regression": (
        "regression",
        NO_LABELS | {"LABEL_RASTER": "height.tif"},
        {"labels": {"type": "continuous", "path": "height.tif"}},
    ),
    "regression from a field": (
        "regression",
        {"CLASS_FIELD": "code", "BACKGROUND": 0},
        {"labels": IGNORING | {"label_field": "code"}, "regression": {"background": 0}},
    ),
}


def without_inputs(folder):
    """Return a dataset's files, except those that name a layer where a recipe names a file."""
    files = all_bytes(folder).items()
    return {
        name: content
        for name, content in files
        if not name.startswith(("snapshot/", "manifest.json"))
    }


@pytest.mark.parametrize("name", CASES)
def test_algorithm_matches_equivalent_recipe(algorithm, here, name):
    task, parameters, keys = CASES[name]
    results = algorithm(task, **LAYERS | parameters)
    shared = {
        "task": task,
        "imagery": "rgb.tif",
        "labels": IGNORING,
        "sampler": DROPPING,
        "split": {"strategy": "balanced"},
    }
    expected = make(here, "by_recipe", **shared | keys)

    actual_files, expected_files = without_inputs(here / "out"), without_inputs(expected.folder)
    if "EXTENT" in parameters:  # the CRS is worded differently
        del actual_files["recipe.yaml"], expected_files["recipe.yaml"]
    assert actual_files == expected_files
    assert manifest(here / "out")["patches"] == manifest(expected.folder)["patches"]
    assert (results["PATCH_COUNT"], results["SKIPPED"]) == (expected.patches, expected.skipped)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"IMAGERY": None}, "Choose the imagery"),
        ({"LABEL_RASTER": "cover.tif"}, "either LABELS or LABEL_RASTER"),
        ({"LABELS": None}, "CLASS_FIELD is given, but LABELS is not"),
        ({"SETTINGS": "sampler: {strid: 3}"}, "Did you mean 'stride'"),
        ({"SETTINGS": "stride=3"}, "SETTINGS takes blocks"),
        ({"LABELS": None, "LABEL_RASTER": "cover.tif"}, "CLASS_FIELD is for features"),
        (
            NO_LABELS | {"LABEL_RASTER": "cover.tif", "CLASSES": "Forest,a"},
            "not a value of the raster",
        ),
        ({"TARGET_CRS": "EPSG:326366"}, "is not a known CRS"),
        ({"SETTINGS": {"sampler": {"strid": 3}}}, "Did you mean 'stride'"),
        ({"LABELS": "roads.geojson"}, "a width with LINE_WIDTH"),
        ({"LABELS_COMPLETE": "ask"}, "Say where the labels are complete"),
        ({"LABELS_COMPLETE": "blocks"}, "Choose the blocks"),
        ({"LABELS_COMPLETE": "everywhere", "ANNOTATED_AREA": "areas.geojson"}, "Blocks are chosen"),
        ({"LABELS_COMPLETE": "everywhere", "ONLY_UNDER_FEATURES": True}, "not both"),
        ({"CLASSES": "house"}, "CLASSES takes pairs"),
    ],
)
def test_bad_parameters_raise_a_message(algorithm, parameters, message):
    with pytest.raises(QgsProcessingException, match=message):
        algorithm("segmentation", **LAYERS | parameters)


@pytest.mark.parametrize(
    ("answer", "keys", "without_answer"),
    [
        ("everywhere", {}, {}),
        ("blocks", {"ANNOTATED_AREA": "areas.geojson"}, {}),
        ("features", {}, {"ONLY_UNDER_FEATURES": True}),
    ],
)
def test_each_answer_on_completeness_equals_its_own_parameter(
    algorithm, here, answer, keys, without_answer
):
    algorithm("segmentation", **LAYERS, **keys, LABELS_COMPLETE=answer)
    algorithm("segmentation", **LAYERS, **keys, **without_answer, OUTPUT=str(here / "other"))
    assert all_bytes(here / "out") == all_bytes(here / "other")


def test_allow_empty_returns_skipped_counts(algorithm):
    results = algorithm("segmentation", **LAYERS, MIN_LABEL_RATIO=1, ALLOW_EMPTY=True)
    assert (results["PATCH_COUNT"], results["SKIPPED_PATCHES"]) == (0, 35)


def test_dataset_tools_run_on_a_dataset(algorithm, here):
    folder = make(here, imagery="rgb.tif", labels=KINDS, writer={"footprints": False}).folder
    dataset, before = {"DATASET": str(folder)}, all_bytes(folder)
    assert len(read_json(algorithm("loaddataset", **dataset)["FOOTPRINTS"])["features"]) == 35
    assert all_bytes(folder) == before
    assert algorithm("split", **dataset, STRATEGY="random", LABELED_RATIOS="0.5")["TEST_COUNT"] == 7
    assert read_json(algorithm("stats", **dataset, SPLIT="50/labeled")["STATS"])["patches"] == 13
    assert algorithm("card", **dataset)["CARD"] == str(folder / "README.md")
    algorithm("verify", **dataset, DEEP=True, WRITE_CHECKSUMS=True)
    (folder / "README.md").write_text("changed")
    with pytest.raises(QgsProcessingException, match=r"README.md has changed"):
        algorithm("verify", **dataset)


def test_each_geopackage_table_is_its_own_class(algorithm, here):
    for table, left in (("roads", 0), ("roofs", 20)):
        write_vectors(here / "osm.gpkg", [box(left, 0, left + 9, 9)], layer=table)
    layers = {"LABELS": "osm.gpkg|layername=roads", "MORE_LABELS": ["osm.gpkg|layername=roofs"]}
    algorithm("segmentation", IMAGERY="rgb.tif", **layers)
    assert manifest(here / "out")["target"]["class_map"] == {"roads": 1, "roofs": 2}
