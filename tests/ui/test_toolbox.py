"""The algorithms' dialogs in the real QGIS Desktop."""

import shutil

from qgis.core import (
    QgsApplication,
    QgsProcessingModelAlgorithm,
    QgsProcessingModelChildAlgorithm,
    QgsProcessingModelChildParameterSource,
)
from qgis.PyQt.QtWidgets import QComboBox, QLabel, QTextEdit

from support.analyst import message_boxes, pause, until
from support.desktop import in_desktop
from support.models import write_onnx

SEGMENTATION = "patchmill:segmentation"


def refusal(dialog):
    """Click Run, and return the text of the message box that answers, if any."""
    with message_boxes() as texts:
        dialog.runButton().click()
    return "".join(texts)


def run_from_dialog(analyst, image, labels):
    from qgis import processing

    dialog = processing.createAlgorithmDialog(SEGMENTATION, {"PATCH_SIZE": 32})
    dialog.show()
    seen = {"labels": [label.text() for label in dialog.findChildren(QLabel) if label.isVisible()]}
    seen["refusals"] = [refusal(dialog)]
    dialog.setParameters({"IMAGERY": str(image), "LABELS": str(labels)})
    seen["refusals"].append(refusal(dialog))
    question = dialog.mainWidget().wrappers["LABELS_COMPLETE"].wrappedWidget()
    question.setCurrentIndex(question.findData("everywhere"))
    seen["answer"] = question.currentText(), dialog.createProcessingParameters()["LABELS_COMPLETE"]
    assert refusal(dialog) == ""
    until(lambda: analyst.plugin.desktop.dock and analyst.review.table is not None, 30)
    analyst.settle()
    seen["log"] = dialog.findChild(QTextEdit, "txtLog").toPlainText()
    dialog.close()
    return seen


def edit_model_step():
    """Open a model's step, accept it unchanged, and return its choices as shown and as saved."""
    from processing.modeler.ModelerParametersDialog import ModelerParametersDialog

    model, step = QgsProcessingModelAlgorithm(), QgsProcessingModelChildAlgorithm(SEGMENTATION)
    step.setChildId("cut")
    static = QgsProcessingModelChildParameterSource.fromStaticValue
    for name, value in (("SPLIT_STRATEGY", "spatial"), ("IMAGERY", "ortho.tif")):
        step.addParameterSources(name, [static(value)])
    model.addChildAlgorithm(step)
    algorithm = QgsApplication.processingRegistry().createAlgorithmById(SEGMENTATION)
    dialog = ModelerParametersDialog(algorithm, model, "cut")
    shown = [combo.currentText() for combo in dialog.findChildren(QComboBox)]
    sources = dialog.createAlgorithm().parameterSources()
    names = "IMAGERY", "SPLIT_STRATEGY", "LABELS_COMPLETE"
    return shown, [sources[name][0].staticValue() or None for name in names]


def first_batch_row():
    from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog

    algorithm = QgsApplication.processingRegistry().createAlgorithmById(SEGMENTATION)
    dialog = BatchAlgorithmDialog(algorithm)
    row = filter(None, dialog.mainWidget().wrappers[0])
    wrapper = next(item for item in row if item.parameterDefinition().name() == "IF_EXISTS")
    return wrapper.wrappedWidget().currentText(), wrapper.parameterValue()


def use_the_toolbox(analyst, folder, image, labels):
    from qgis import processing

    inputs = {"IMAGERY": str(image), "LABELS": str(labels), "OUTPUT": str(folder / "scripted")}
    processing.run(SEGMENTATION, inputs | {"PATCH_SIZE": 32})
    pause(50)
    seen = {"script_opens_dock": analyst.plugin.desktop.dock is not None}
    seen |= run_from_dialog(analyst, image, labels)
    seen["is_in_review"] = analyst.tabs.currentWidget() is analyst.review
    seen["banner"] = analyst.review.message.message
    seen["legend"] = [node.name() for node in analyst.project.layerTreeRoot().children()]
    seen["model_shown"], seen["model_saved"] = edit_model_step()
    seen["batch"] = first_batch_row()
    return seen


def test_dialog_asks_what_the_panel_asks_and_opens_the_result_in_review(here):
    (folder := here / "desktop").mkdir()
    image = shutil.copy(here / "six.tif", folder / "ortho.tif")
    seen = in_desktop(
        __file__, "use_the_toolbox", folder, image, here / "buildings.geojson", seconds=90
    )

    assert not seen["script_opens_dock"]
    no_imagery, no_answer = seen["refusals"]
    assert no_imagery.startswith("Choose the imagery")
    assert no_answer.startswith("Say where the labels are complete")
    assert seen["is_in_review"]
    assert seen["legend"] == ["ortho_segmentation"]
    for text in (seen["banner"], seen["log"]):
        assert "ortho_segmentation is in a temporary folder, and will be deleted" in text
    assert seen["model_saved"] == ["ortho.tif", "spatial", None]
    assert not list(folder.glob("*.aux.xml"))
    assert "Imagery (required, here or below)" in seen["labels"]
    assert "Where are the labels complete?" in seen["labels"]
    assert seen["answer"] == ["Everywhere in the area", "everywhere"]
    assert "Blocks, at random" in seen["model_shown"]
    assert seen["batch"] == ["Resume the same job", "resume"]


def run_dataset_tools(analyst, folder, image, labels):
    """Return the name and the style of each layer that the dialogs of Audit and Predict add."""
    from qgis import processing

    dataset = str(folder / "roofs")
    inputs = {"IMAGERY": str(image), "LABELS": str(labels), "PATCH_SIZE": 32, "OUTPUT": dataset}
    processing.run(SEGMENTATION, inputs)
    dialogs = []
    for key, values in (("audit", {}), ("predict", {"MODEL": str(folder / "model.onnx")})):
        dialog = processing.createAlgorithmDialog(f"patchmill:{key}", values | {"DATASET": dataset})
        dialogs.append(dialog)
        dialog.show()
        assert refusal(dialog) == ""
        until(lambda: analyst.project.count() == len(dialogs), 30)
    return {layer.name(): layer.renderer().type() for layer in analyst.project.mapLayers().values()}


def test_temporary_results_are_styled_and_named_after_the_dataset(here):
    (folder := here / "desktop").mkdir()
    write_onnx(folder / "model.onnx", 2, normalize="unit")
    inputs = here / "rgb.tif", here / "buildings.geojson"
    layers = in_desktop(__file__, "run_dataset_tools", folder, *inputs, seconds=90)
    assert layers == {"roofs findings": "categorizedSymbol", "roofs_predictions": "paletted"}
