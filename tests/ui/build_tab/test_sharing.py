"""Saving and loading the form's job: in the project, as a recipe and as a command."""

import os
import shlex
import shutil
from pathlib import Path

import pytest
from qgis.core import QgsFeature, QgsGeometry, QgsRasterRange
from qgis.PyQt.QtWidgets import QApplication, QFileDialog

from patchmill import core
from support.inputs import box, in_crs, lon_lat_box
from support.remote import FileServer
from support.running import all_bytes, make, run, write_recipe

BUILDINGS = {"path": "buildings.geojson", "label_field": "kind"}
PAIR = [{"name": "before", "path": "rgb.tif"}, {"name": "after", "path": "later.tif"}]
RECIPES = {
    "images only": {"imagery": "holed.tif", "region": lon_lat_box(10, 10, 120, 90)},
    "classes": {
        "imagery": {"path": "six.tif", "bands": [4, 3, 2], "stretch": {"percentiles": [5, 95]}},
        "labels": BUILDINGS
        | {"classes": {"house": 7, "shed": {"id": 2, "name": "hut"}}, "priority": ["hut"]}
        | {"annotated_area": "done.geojson", "ignore_index": 99},
        "region": {"path": "areas.geojson", "name_field": "name"},
        "sampler": {"stride": 24, "min_label_ratio": 0.0125, "edge_strategy": "shift"},
        "split": {"strategy": "region", "seed": 7, "labeled_ratios": [0.5]},
    },
    "lines": {
        "task": "instance",
        "imagery": "tiles",
        "labels": {"path": "roads.geojson", "buffer": {"line": 2.5}},
        "instance": {"id_mask": True},
        "sampler": {"mode": "random", "random_count": 9},
        "split": {"seed": 1},
    },
    "class raster": {
        "task": "classification",
        "imagery": "rgb.tif",
        "labels": {"type": "raster", "path": "cover.tif", "classes": {10: "a", 20: "a", 30: "b"}},
        "classification": {"mode": "multi", "min_fraction": 0.2},
        "grid": {"resolution": 2},
    },
    "change": {
        "task": "change",
        "imagery": PAIR,
        "change": {"before": BUILDINGS, "after": BUILDINGS | {"path": "later.geojson"}}
        | {"transitions": [{"from": "tree"}]},
    },
    "stack": {
        "task": "regression",
        "imagery": PAIR,
        "labels": {"type": "continuous", "path": "height.tif", "scale": 0.5},
        "writer": {"stack_sources": True, "mask_format": "npy"},
    },
    "glob": {"imagery": "tiles/*.tif", "labels": BUILDINGS},
    "files": {
        "imagery": "rgb.tif",
        "labels": {"files": [BUILDINGS, {"path": "later.geojson", "class": "new"}]},
    },
}


def contents(folder):
    """Return the bytes of a dataset's files, except those that record the paths of the inputs."""
    kept = all_bytes(folder).items()
    return {
        name: data for name, data in kept if not name.startswith(("recipe", "manifest", "snapshot"))
    }


def trigger_menu(analyst, title):
    next(a for a in analyst.build.footer.menu.actions() if a.text().startswith(title)).trigger()
    analyst.settle()


@pytest.fixture
def unsaved(ready):
    """Set up a job with inputs that exist only in QGIS: a drawn area and an uncommitted feature."""
    ready.area.set_shape(
        QgsGeometry.fromWkt(box(30, 30, 120, 90).buffer(25).wkt), ready.image.crs()
    )
    feature = QgsFeature(ready.buildings.fields())
    feature.setGeometry(QgsGeometry.fromWkt(in_crs(box(40, 40, 70, 70), "EPSG:4326").wkt))
    feature["kind"] = 'it\'s $HOME; "new"'
    ready.buildings.startEditing()
    ready.buildings.addFeature(feature)
    ready.settle()
    ready.build.labels.table.view.item(0, 2).setText("home & `away`")
    ready.set(
        ready.build.form, sampler__stride=24, split__labeled_ratios="0.5", writer__world_files=True
    )
    return ready


@pytest.mark.parametrize("name", RECIPES)
def test_loaded_recipe_gives_same_dataset_as_running_it_directly(analyst, here, monkeypatch, name):
    expected = contents(make(here, **RECIPES[name]).folder)
    shutil.rmtree(here / "out")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(here / "out.yaml"), ""))
    trigger_menu(analyst, "Load Recipe")
    analyst.run()
    assert analyst.build.preview.error is None
    assert contents(here / "out") == expected


def test_loaded_recipe_keeps_its_remote_rasters(analyst, here, monkeypatch):
    with FileServer(here) as server:
        labels = {"type": "raster", "path": f"{server.url}/cover.tif"}
        expected = contents(make(here, imagery=f"{server.url}/rgb.tif", labels=labels).folder)
        shutil.rmtree(here / "out")
        monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(here / "out.yaml"), ""))
        trigger_menu(analyst, "Load Recipe")
        analyst.run()
    assert contents(here / "out") == expected


def test_failed_recipe_load_leaves_form_unchanged(ready, here, monkeypatch):
    before, path = (
        ready.build.state(),
        write_recipe(here, {"imagery": "rgb.tif", "labels": {"path": "gone.shp"}}),
    )
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
    trigger_menu(ready, "Load Recipe")
    assert "gone.shp, which cannot be opened" in ready.iface.messages()[0]
    assert ready.build.state() == before


def test_saved_recipe_makes_the_same_dataset_without_qgis(unsaved, here, monkeypatch):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(here / "my job"), ""))
    trigger_menu(unsaved, "Save Recipe")
    unsaved.run()
    folder = (here / "rgb_segmentation").rename(here / "from the dock")
    assert contents(core.generate(core.load_recipe(here / "my job.yaml")).folder) == contents(
        folder
    )


@pytest.mark.parametrize("algorithm", ["segmentation", "generate"])
def test_copied_command_runs_in_a_shell(unsaved, here, algorithm):
    if algorithm == "generate":  # a NoData value set in QGIS needs a recipe file
        unsaved.image.dataProvider().setUserNoDataValue(1, [QgsRasterRange(7, 7)])
    trigger_menu(unsaved, "Copy as")
    command = QApplication.clipboard().text()
    assert shlex.split(command)[:3] == ["qgis_process", "run", f"patchmill:{algorithm}"]
    unsaved.run()
    folder = (here / "rgb_segmentation").rename(here / "from the dock")
    profile = {"QGIS_CUSTOM_CONFIG_PATH": str(Path(os.environ["QGIS_PLUGINPATH"]).parent)}
    run("sh", "-c", command, env=os.environ | profile)
    assert contents(here / "rgb_segmentation") == contents(folder)


def test_project_saves_and_restores_form_and_review(ready, here):
    ready.area.set_shape(
        QgsGeometry.fromWkt(box(30, 30, 120, 90).buffer(25).wkt), ready.image.crs()
    )
    ready.build.labels.table.view.item(0, 2).setText("home")
    ready.set(ready.build.form, task="instance", field="kind", instance__min_area=9, split__seed=3)
    ready.run()
    ready.project.write(str(here / "work.qgz"))
    before = (
        [part.state() for part in (ready.build, ready.area.form, ready.scenes)],
        len(ready.review.table),
    )

    ready.project.clear()
    ready.settle()
    assert (ready.build.form["task"], ready.area.is_whole, ready.review.table) == (
        "segmentation",
        True,
        None,
    )
    assert ready.project.read(str(here / "work.qgz"))
    ready.settle()
    assert (
        [part.state() for part in (ready.build, ready.area.form, ready.scenes)],
        len(ready.review.table),
    ) == before
    assert ready.review.map_layers.footprints.featureCount() == before[1]
    assert len(ready.project.mapLayers()) == 3
    assert len(ready.project.layerTreeRoot().findGroups()) == 1


def test_loaded_priority_shows_in_the_table_and_can_be_changed(analyst, here, monkeypatch):
    path = write_recipe(here, {"imagery": "rgb.tif", "labels": BUILDINGS | {"priority": ["tree"]}})
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))
    trigger_menu(analyst, "Load Recipe")
    table = analyst.build.labels.table
    assert table.classes.values == ["tree", "house", "shed"]
    analyst.click_row(table.view, 1, column=1)
    analyst.click(table.up)
    assert analyst.build.job().settings["labels"]["priority"] == ["house", "tree", "shed"]


def test_second_copied_command_keeps_input_files_of_the_first(unsaved, here):
    trigger_menu(unsaved, "Copy as")
    first = all_bytes(here / "rgb_segmentation_inputs")
    unsaved.area.set_shape(
        QgsGeometry.fromWkt(box(9, 9, 50, 50).buffer(5).wkt), unsaved.image.crs()
    )
    trigger_menu(unsaved, "Copy as")
    now = all_bytes(here / "rgb_segmentation_inputs")
    (area,) = (name for name in first if name.startswith("aoi"))
    assert (now[area], area in QApplication.clipboard().text()) == (first[area], False)
