"""Running a model from the Predict tab."""

import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
import rasterio
from onnx.helper import make_node
from qgis.core import QgsCoordinateReferenceSystem, QgsRectangle

from patchmill import core
from patchmill.core.install import private_packages
from patchmill.core.prediction import onnx_model
from patchmill.ui.predict_tab import trial
from support import models
from support.analyst import until
from support.exports import dataset, export, two_sites
from support.inputs import NORTH, WEST, noise, write_raster
from support.running import make


@pytest.fixture
def page(analyst, open_in_review, here):
    """The Model page, with a segmentation dataset and a model that says what it expects."""
    open_in_review(dataset(here, "segmentation"))
    choose_model(analyst, write_model(here / "unet.onnx", normalize="unit"))
    return analyst.predict.model


@pytest.fixture
def paused(monkeypatch):
    """Hold a run after its first batch. It gives the model's process, and an event to go on."""
    processes, go_on, run = [], threading.Event(), onnx_model._Child.run

    def run_and_wait(self, inputs):
        outputs = run(self, inputs)
        processes.append(self._process)
        go_on.wait(20)
        return outputs

    monkeypatch.setattr(onnx_model._Child, "run", run_and_wait)
    yield processes, go_on
    go_on.set()


def write_model(path, **metadata):
    """Write a per-pixel model for values from 0 to 1, whose map has several classes."""
    nodes = [make_node("Sub", ["x", "half"], ["c"]), make_node("Conv", ["c", "w"], ["y"])]
    constants = {"half": np.array(0.5, "float32"), "w": models.weights(4, 3)}
    return models.write_graph(path, nodes, {"x": ("n", 3, "h", "w")}, constants, metadata)


def choose_model(analyst, path):
    analyst.predict.model.form.widget("model").setFilePath(str(path))
    analyst.settle()


def press(analyst, button):
    analyst.click(button)
    analyst.settle()


def added(analyst, role="result"):
    return sorted(analyst.dock.plugin.layers_with_role(role), key=lambda layer: layer.name())


def expected_classes(path):
    classes = models.onnx_logits(models.read_map(path) / 255 - 0.5).argmax(axis=0)
    assert len(np.unique(classes)) > 2
    return classes


def test_the_open_dataset_and_a_model_give_a_map_in_the_colours_of_the_labels(analyst, page, here):
    colours = {"house": (1, 2, 3), "shed": (4, 5, 6), "tree": (7, 8, 9)}
    analyst.review.open(here / "segmentation", colours)
    analyst.settle()
    press(analyst, page.run_button)
    (layer,) = added(analyst)
    assert Path(layer.source()) == here / "unet_predictions.tif"
    assert (models.read_map(layer.source())[0] == expected_classes(here / "rgb.tif")).mean() > 0.999
    assert {c.label: c.color.getRgb()[:3] for c in layer.renderer().classes()} == colours
    assert analyst.predict.evaluate.layer_box.layer is layer
    assert page.output.folder.name == "unet_predictions_2.tif"


def test_it_asks_about_the_values_of_each_model_that_does_not_say(analyst, page, here):
    choose_model(analyst, write_model(here / "silent.onnx"))
    assert not page.form.is_shown("normalize")
    press(analyst, page.try_button)
    assert page.message.message.startswith("Which values was the model trained on?")
    assert added(analyst, "trial") == []
    analyst.set(page.form, normalize="unit")
    press(analyst, page.run_button)
    found = models.read_map(here / "silent_predictions.tif")[0]
    assert (found == expected_classes(here / "rgb.tif")).mean() > 0.999
    choose_model(analyst, here / "unet.onnx")
    assert (page.form["normalize"], page.form.is_shown("normalize")) == (None, False)


def test_a_model_that_states_its_mean_and_deviation_needs_no_question(analyst, page, here):
    metadata = {"standardization_mean": "[0.5, 0.5, 0.5]", "standardization_std": "[0.2, 0.2, 0.2]"}
    choose_model(analyst, models.write_onnx(here / "own.onnx", model_type="Segmentor", **metadata))
    press(analyst, page.run_button)
    found = models.read_map(added(analyst)[0].source())[0]
    assert (found == expected_classes(here / "rgb.tif")).mean() > 0.999


@pytest.mark.parametrize("crs", ["EPSG:32631", "EPSG:4326"])
def test_a_trial_covers_the_middle_of_a_large_view(analyst, page, monkeypatch, crs):
    monkeypatch.setattr(trial, "MAX_PIXELS", 100)
    analyst.canvas.setDestinationCrs(QgsCoordinateReferenceSystem(crs))
    analyst.canvas.zoomToFeatureExtent(
        analyst.canvas.mapSettings().layerExtentToOutputExtent(
            analyst.image, analyst.image.extent()
        )
    )
    press(analyst, page.try_button)
    (layer,) = added(analyst, "trial")
    assert page.message.message.startswith("The view is large")
    assert layer.extent().toRectF().getRect() == pytest.approx(
        (WEST + 50, NORTH - 125, 100, 100), abs=4
    )


def test_a_trial_replaces_the_last_one_and_a_saved_project_needs_no_file_of_it(analyst, page, here):
    analyst.canvas.setExtent(QgsRectangle(WEST + 20, NORTH - 60, WEST + 60, NORTH - 20))
    press(analyst, page.try_button)
    (raster,) = added(analyst, "trial")
    assert raster.height() <= 42
    assert analyst.project.write(str(here / "project.qgs"))
    assert "trial.tif</datasource>" not in (here / "project.qgs").read_text()
    analyst.set(page.form, result="polygons")
    press(analyst, page.try_button)
    (polygons,) = added(analyst, "trial")
    assert (polygons.providerType(), polygons.featureCount() > 0) == ("memory", True)
    assert not list(here.glob("*predictions*"))


def test_a_view_beside_the_imagery_gives_a_message(analyst, page):
    analyst.canvas.setExtent(QgsRectangle(WEST + 5000, NORTH, WEST + 5100, NORTH + 100))
    press(analyst, page.try_button)
    assert page.message.message.startswith("The view misses the dataset's own imagery")
    assert added(analyst, "trial") == []


def test_probabilities_get_a_layer_for_each_class(analyst, page):
    analyst.set(page.form, result="scores")
    press(analyst, page.run_button)
    bands = {
        layer.name().partition(": ")[2]: layer.renderer().usesBands() for layer in added(analyst)
    }
    assert bands == {"house": [2], "shed": [3], "tree": [4]}


def test_a_regression_gets_the_ramp_of_its_labels(analyst, open_in_review, here):
    labels = {"type": "continuous", "path": "height.tif"}
    open_in_review(make(here, task="regression", imagery="rgb.tif", labels=labels).folder)
    choose_model(analyst, models.write_onnx(here / "height.onnx", 1, normalize="unit"))
    assert not analyst.predict.model.form.is_shown("result")
    press(analyst, analyst.predict.model.run_button)
    renderer = added(analyst)[0].renderer()
    limits = renderer.classificationMin(), renderer.classificationMax()
    assert limits == pytest.approx(analyst.review.table.value_range)


def choose_detector(analyst, here):
    anchors = np.zeros((1, 7, 20), "float32")
    anchors[0, :, :2] = np.transpose([[20, 20, 6, 6, 0.9, 0, 0], [28, 28, 6, 6, 0, 0.4, 0]])
    metadata = {
        "task": "detect",
        "imgsz": "[48, 48]",
        "names": "{0: 'house', 1: 'shed', 2: 'tree'}",
    }
    nodes, inputs = [make_node("Identity", ["a"], ["y"])], {"x": (1, 3, 48, 48)}
    choose_model(
        analyst, models.write_graph(here / "yolo.onnx", nodes, inputs, {"a": anchors}, metadata)
    )


@pytest.mark.parametrize(("button", "role"), [("try_button", "trial"), ("run_button", "result")])
def test_a_detector_of_a_segmentation_dataset_gives_features(analyst, page, here, button, role):
    choose_detector(analyst, here)
    press(analyst, getattr(page, button))
    assert {f["class"] for f in added(analyst, role)[0].getFeatures()} == {"house", "shed"}
    assert (page.form.is_shown("min_score"), page.form.is_shown("result")) == (True, False)
    choose_model(analyst, here / "unet.onnx")
    assert (page.form.is_shown("min_score"), page.output.folder.suffix) == (False, ".tif")


def test_a_detector_gives_boxes_above_the_chosen_score(analyst, open_in_review, here):
    open_in_review(dataset(here, "detection"))
    choose_detector(analyst, here)
    page = analyst.predict.model
    press(analyst, page.try_button)
    assert {f["class"] for f in added(analyst, "trial")[0].getFeatures()} == {"house", "shed"}
    analyst.set(page.form, min_score=0.5)
    press(analyst, page.run_button)
    (layer,) = added(analyst)
    assert {feature["class"] for feature in layer.getFeatures()} == {"house"}
    assert layer.renderer().categories()[0].symbol().color().alpha() == 0


def test_other_imagery_in_an_area_leaves_the_area_of_the_dataset_alone(analyst, page, here):
    later, areas = analyst.add(here / "later.tif", here / "areas.geojson")
    areas.selectByExpression("name = 'north'")
    analyst.set(page.form, imagery0=later)
    analyst.set(page.area.form, kind="selection")
    analyst.set(page.area.form, layer=areas)
    press(analyst, page.run_button)
    with rasterio.open(added(analyst)[0].source()) as result:
        found, (row, col) = result.read(1), result.index(WEST + 20.5, NORTH - 20.5)
    assert max(found.shape) < 60
    assert (
        found[row : row + 20, col : col + 20] == expected_classes(here / "later.tif")[20:40, 20:40]
    ).all()
    assert analyst.area.is_whole


def test_one_source_can_be_replaced_while_the_other_stays(analyst, open_in_review, here):
    imagery = [{"name": n, "type": "geotiff", "path": "rgb.tif"} for n in ("before", "after")]
    imagery[0]["path"] = "holed.tif"
    labels = {"path": "buildings.geojson"}
    open_in_review(make(here, task="change", imagery=imagery, labels=labels).folder)
    model = models.write_onnx(here / "change.onnx", 2, ("n", 6, "h", "w"), normalize="unit")
    choose_model(analyst, model)
    page = analyst.predict.model
    analyst.set(page.form, imagery1=analyst.add(here / "later.tif")[0])
    press(analyst, page.run_button)
    core.predict(here / "out", model, here / "own.tif", imagery={"after": here / "later.tif"})
    core.predict(here / "out", model, here / "old.tif")
    found = models.read_map(added(analyst)[0].source())
    assert np.array_equal(found, models.read_map(here / "own.tif"))
    assert not np.array_equal(found, models.read_map(here / "old.tif"))


def test_a_collection_gets_a_map_of_each_site(analyst, open_in_review, here):
    open_in_review(two_sites(here, "segmentation"))
    choose_model(analyst, models.write_onnx(here / "unet.onnx", 5, normalize="unit"))
    press(analyst, analyst.predict.model.run_button)
    assert [layer.name() for layer in added(analyst)] == ["ash", "nash"]
    press(analyst, analyst.predict.model.try_button)
    assert [layer.name() for layer in added(analyst, "trial")] == ["Trial: ash", "Trial: nash"]


def test_an_export_is_run_and_its_dataset_is_scored(analyst, page, here):
    analyst.predict.dataset.choose(export(here / "segmentation", "webdataset").path)
    analyst.settle()
    press(analyst, page.run_button)
    analyst.predict.pages.setCurrentWidget(analyst.predict.evaluate)
    press(analyst, analyst.predict.evaluate.run_button)
    assert analyst.predict.evaluate.scores.summary.text().startswith("unet_predictions.tif on test")


def test_a_file_is_replaced_only_when_asked_and_never_while_it_is_edited(analyst, page, here):
    analyst.set(page.form, result="polygons", output=str(here / "roofs"))
    press(analyst, page.run_button)
    (layer,) = added(analyst)
    count, content = layer.featureCount(), (here / "roofs.gpkg").stat().st_ino
    analyst.set(page.form, min_pixels=4)
    press(analyst, page.run_button)
    assert page.message.message.startswith("roofs.gpkg exists")
    layer.startEditing()
    press(analyst, page.replace_button)
    assert "roofs is being edited" in page.message.message
    assert (here / "roofs.gpkg").stat().st_ino == content
    layer.rollBack()
    press(analyst, page.run_button)
    press(analyst, page.replace_button)
    (layer,) = added(analyst)
    assert layer.featureCount() == len(models.read_features(here / "roofs.gpkg")[0]) > count


def test_qgis_outlives_a_model_process_that_dies(analyst, page, paused):
    processes, go_on = paused
    analyst.click(page.run_button)
    until(lambda: processes)
    assert processes[0].pid != os.getpid()
    processes[0].send_signal(signal.SIGSEGV)
    processes[0].wait()
    go_on.set()
    analyst.settle()
    assert page.message.message.startswith("onnxruntime crashed on unet.onnx")
    assert added(analyst) == []
    press(analyst, page.run_button)
    assert len(added(analyst)) == 1


@pytest.mark.parametrize("action", ["cancel", "close the project"])
def test_stopping_ends_the_model_process(analyst, page, paused, action):
    processes, _ = paused
    analyst.click(page.run_button)
    until(lambda: processes)
    if action == "cancel":
        analyst.click(page.runner.cancel_button)
    else:
        analyst.project.clear()
    analyst.settle(10)
    assert ("resumes" in page.message.message) == (action == "cancel")
    assert (processes[0].poll() is not None, added(analyst)) == (True, [])


def test_a_damaged_model_and_unlike_imagery_give_messages(analyst, page, here):
    analyst.set(
        page.form, imagery0=analyst.add(write_raster(here / "one.tif", noise(1, "uint16")))[0]
    )
    press(analyst, page.run_button)
    assert "band" in page.message.message
    (here / "cut.onnx").write_bytes((here / "unet.onnx").read_bytes()[:60])
    choose_model(analyst, here / "cut.onnx")
    press(analyst, page.run_button)
    assert page.message.message.startswith("cut.onnx is damaged")


def test_a_missing_runtime_is_offered(analyst, page, monkeypatch):
    extra, installed = private_packages.EXTRAS["predict"], []

    def install(specs, *_):
        installed.extend(specs)
        del extra["not_installed"]

    extra["not_installed"] = "onnxruntime"
    monkeypatch.setattr(private_packages, "install", install)
    press(analyst, page.run_button)
    assert page.message.message.startswith("Install onnxruntime first")
    press(analyst, page.offer.install_button)
    assert (installed, page.offer.isVisible()) == (["onnxruntime"], False)


def test_the_settings_move_with_the_project(analyst, page, here):
    analyst.set(page.form, imagery0=analyst.image, result="polygons", overlap=0.25)
    analyst.project.setPresetHomePath("")
    assert analyst.project.write(str(here / "project.qgs"))
    assert f"{here}/unet.onnx" not in (here / "project.qgs").read_text()
    analyst.project.clear()
    analyst.settle()
    assert (page.form["model"], page.facts) == ("", None)
    assert analyst.project.read(str(here / "project.qgs"))
    analyst.settle()
    assert (page.form["overlap"], page.imagery[0].layer.name()) == (0.25, "rgb")
    press(analyst, page.run_button)
    assert added(analyst)[0].source() == str(here / "unet_predictions.gpkg")
