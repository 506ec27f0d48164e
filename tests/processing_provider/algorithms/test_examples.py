"""Each algorithm's example, in batch mode and in a model; and the example model."""

import inspect
import re
import shlex
from pathlib import Path

import pytest
from qgis.core import (
    QgsApplication,
    QgsProcessingContext,
    QgsProcessingModelAlgorithm,
    QgsProcessingModelChildAlgorithm,
    QgsProcessingModelChildParameterSource,
    QgsProcessingModelOutput,
    QgsProject,
)
from qgis.PyQt import sip

from patchmill import core
from patchmill.processing_provider.provider import GROUPS
from support.inputs import box, write_vectors
from support.models import write_onnx
from support.running import make
from support.scenes import CRS, pixels, sentinel

KEYS = [kind.key for group in GROUPS for kind in group]
MODEL = Path(__file__).parents[3] / "resources/models/area_to_audit.model3"
Source = QgsProcessingModelChildParameterSource


def registered(key):
    return QgsApplication.processingRegistry().algorithmById(f"patchmill:{key}")


def example_of(key):
    (pairs,) = re.findall(
        f"Example: qgis_process run patchmill:{key} -- (.+)", registered(key).shortHelpString()
    )
    return dict(pair.split("=", 1) for pair in shlex.split(pairs))


@pytest.fixture
def example(key, algorithm, qgis_iface, here, stac, overpass):
    """The example's parameters, with the files and services that it needs."""
    values = example_of(key)
    (here / "ortho.tif").symlink_to("rgb.tif")
    shapes = [box(left, 20, left + 25, 130) for left in (10, 60, 110, 160)]
    for name in ("buildings", "changes", "town"):
        write_vectors(here / f"{name}.gpkg", shapes, kind=["house", "shed"] * 2)
    write_vectors(here / "trees.gpkg", [shape.centroid for shape in shapes])
    write_vectors(here / "area.gpkg", [pixels(10, 10, 40, 40)], CRS)
    if {"DATASET", "DATASETS", "RECIPE", "IMAGES"} & values.keys():
        labels = {"path": "buildings.gpkg", "label_field": "kind"}
        make(here, "dataset", imagery="ortho.tif", labels=labels, split={})
    if "MODEL" in values:
        write_onnx(here / "model.onnx", classes=3)
    sentinel(stac, "2023-08-01", side=128)
    if "ARCHIVE" in values:
        stac.fetch(provider_options={"stac_url": stac.stub_catalogue})
    return values | ({"STAC_URL": stac.stub_catalogue} if "PROVIDER" in values else {})


def widget_value(definition, text):
    """Return a value as a widget gives it: an absolute path, or a list for a multiple choice."""
    if definition.isDestination() or definition.type() in ("file", "raster", "source", "layer"):
        return str(Path(text).absolute())
    return [text] if definition.type() == "enum" and definition.allowMultiple() else text


def confirm_each_dialog(model):
    """Open each step's dialog, as the Model Designer does, and press OK."""
    from processing.modeler.ModelerParametersDialog import ModelerParametersDialog

    for name, child in model.childAlgorithms().items():
        dialog = ModelerParametersDialog(child.algorithm().create(), model, name)
        confirmed = dialog.createAlgorithm()
        confirmed.setChildId(name)
        model.setChildAlgorithm(confirmed)
        sip.delete(dialog)
    model.updateDestinationParameters()
    assert model.validate() == (True, [])


def run_model(model, values):
    """Take the model's outputs by their titles, since QGIS's versions name them differently."""
    from qgis import processing

    names = {d.description(): d.name() for d in model.destinationParameterDefinitions()}
    context = QgsProcessingContext()
    context.setProject(QgsProject.instance())
    values = {names.get(name, name): value for name, value in values.items()}
    return processing.run(model, values, context=context)


@pytest.mark.parametrize("key", KEYS)
def test_the_help_has_an_example_with_real_parameters(algorithm, key):
    names = {item.name() for item in registered(key).parameterDefinitions()}
    assert set() < example_of(key).keys() <= names


@pytest.mark.parametrize("key", KEYS)
def test_the_example_runs_as_a_row_of_the_batch_dialog(key, example):
    """The row holds what each widget gives, also for the parameters that were left alone."""
    from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog
    from qgis import processing

    algorithm, context = registered(key), QgsProcessingContext()
    dialog = BatchAlgorithmDialog(algorithm.create())
    panel = dialog.mainWidget()
    asks = "LABELS_COMPLETE" in panel.parameter_to_column and "ANNOTATED_AREA" not in example
    for name, text in (({"LABELS_COMPLETE": "everywhere"} if asks else {}) | example).items():
        definition, column = algorithm.parameterDefinition(name), panel.parameter_to_column[name]
        if definition.isDestination():
            panel.tblParameters.cellWidget(1, column).setValue(widget_value(definition, text))
        else:
            panel.wrappers[0][column].setParameterValue(widget_value(definition, text), context)
    takes_context = "context" in inspect.signature(panel.parametersForRow).parameters
    row, is_complete = panel.parametersForRow(0, *[context] * takes_context)
    assert is_complete, dialog.messageBar().currentItem().text()
    sip.delete(dialog)
    processing.run(algorithm, row)
    assert "OUTPUT" not in example or Path(example["OUTPUT"]).exists()


@pytest.mark.parametrize("key", KEYS)
def test_the_example_runs_in_a_model_and_gives_each_result_that_it_declares(key, example):
    model, child = QgsProcessingModelAlgorithm(), QgsProcessingModelChildAlgorithm()
    child.setAlgorithmId(f"patchmill:{key}")
    child.setChildId("step")
    algorithm, outputs, destinations = registered(key), {}, {}
    for name, text in example.items():
        value = widget_value(definition := algorithm.parameterDefinition(name), text)
        if definition.isDestination():
            outputs[name], destinations[name] = QgsProcessingModelOutput(name, name), value
            outputs[name].setChildId("step")
            outputs[name].setChildOutputName(name)
        else:
            child.addParameterSources(name, [Source.fromStaticValue(value)])
    child.setModelOutputs(outputs)
    model.addChildAlgorithm(child)
    confirm_each_dialog(model)
    results = run_model(model, destinations)["CHILD_RESULTS"]["step"]
    assert {item.name() for item in algorithm.outputDefinitions()} <= results.keys()
    assert all(Path(place).exists() for place in destinations.values())


@pytest.mark.parametrize("is_edited", [False, True])
def test_the_example_model_goes_from_an_area_to_an_audit(algorithm, here, stac, is_edited):
    sentinel(stac, "2023-08-01", side=256, clouds=[(slice(0, 100), slice(0, 256))])
    clear = sentinel(stac, "2023-08-02", side=256)
    area = write_vectors(here / "area.gpkg", [pixels(32, 32, 224, 224)], CRS)
    fields = [pixels(40, 40, 100, 200), pixels(130, 40, 200, 200)]
    labels = write_vectors(here / "fields.gpkg", fields, CRS, crop=["maize", "rye"])
    model = QgsProcessingModelAlgorithm()
    assert model.fromFile(str(MODEL))
    if is_edited:
        confirm_each_dialog(model)
    destinations = {name: here / name for name in ("archive", "dataset")}
    destinations |= {"findings": here / "findings.gpkg", "report": here / "report.html"}
    values = {"AOI": area, "LABELS": labels, "CLASS_FIELD": "crop", "STAC_URL": stac.catalogue}
    values |= {"START": "2023-08-01", "END": "2023-08-31", "PATCH_SIZE": 64} | destinations
    results = run_model(model, {name: str(value) for name, value in values.items()})

    assert [row["itemId"] for row in core.open_archive(here / "archive").items()] == [clear.id]
    dataset = core.open_dataset(here / "dataset")
    assert {"maize", "rye"} <= {*dataset.classes.values()}
    assert (len(dataset) >= 9, dataset[0]["image"].shape) == (True, (4, 64, 64))
    assert results["CHILD_RESULTS"]["audit"]["ERROR_COUNT"] == 0
    assert "maize" in destinations["report"].read_text("utf-8")
    assert destinations["findings"].exists()
