"""The list of tasks, and what every task must provide."""

import sys
from pathlib import Path

import pytest

from patchmill import core
from patchmill.core.export.registry import Targets, formats_for
from patchmill.core.tasks.registry import TASKS
from support.running import run

RECIPES = Path(__file__).parents[3] / "resources" / "recipes"
FOR_ANY_DATASET = {"folders", "hf-parquet", "webdataset", "limbo", "zarr"}
FOR_POLYGONS = {"yolo-seg", "yolo-obb", "dota", "coco-polygons"}


def test_registries_load_without_the_geospatial_libraries():
    code = (
        "import sys; sys.modules.update(rasterio=None, shapely=None, pyproj=None, PIL=None); "
        "import patchmill.core.tasks.registry, patchmill.core.export.registry"
    )
    run(sys.executable, "-c", code)


@pytest.mark.parametrize("name", TASKS)
def test_every_task_has_an_example_recipe(name):
    assert core.load_recipe(RECIPES / f"{name}.yaml").task == name


@pytest.mark.parametrize(
    ("targets", "expected"),
    [
        (Targets(None), set()),
        (Targets(TASKS["segmentation"]), FOR_POLYGONS | {"terratorch"}),
        (Targets(TASKS["detection"]), FOR_POLYGONS | {"voc", "yolo"}),
        (Targets(TASKS["detection"], has_only_boxes=True), {"voc", "yolo"}),
        (Targets(TASKS["instance"]), FOR_POLYGONS | {"voc", "yolo"}),
        (Targets(TASKS["classification"]), set()),
        (Targets(TASKS["change"]), set()),
        (Targets(TASKS["regression"]), {"terratorch"}),
    ],
)
def test_export_formats_that_fit_each_kind_of_targets(targets, expected):
    assert {entry.name for entry in formats_for(targets)} == FOR_ANY_DATASET | expected
