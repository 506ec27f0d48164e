"""Drawing labels with number keys, and adding, naming and numbering their classes."""

import xml.etree.ElementTree as ET

import numpy as np
import pytest
from qgis.core import QgsDefaultValue, QgsGeometry, QgsVectorLayerUtils
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtTest import QTest
from qgis.PyQt.QtWidgets import QInputDialog

from patchmill import core
from patchmill.processing_provider.versions import FORM_HIDDEN
from patchmill.ui.build_tab import sharing
from patchmill.ui.build_tab.class_table import COUNT, ID, NAME
from patchmill.ui.build_tab.load_recipe import load_recipe
from patchmill.ui.build_tab.new_layers import NewLabelsDialog
from support.analyst import CONTROL
from support.inputs import box, write_vectors
from support.running import manifest


def use_labels(analyst, here, count=3, **columns):
    squares = [box(10 * n, 0, 10 * n + 8, 8) for n in range(count)]
    (layer,) = analyst.add(write_vectors(here / "own.gpkg", squares, **columns))
    analyst.set(analyst.build.form, labels=layer)
    analyst.set(analyst.build.form, field=next(iter(columns), None))
    analyst.answer("everywhere")
    return layer


def draw(analyst, layer, left):
    """Add a square with the attributes that QGIS's tool would give it."""
    feature = QgsVectorLayerUtils.createFeature(
        layer, QgsGeometry.fromWkt(box(left, 20, left + 4, 24).wkt)
    )
    layer.addFeature(feature)
    analyst.settle()
    return feature


def press_on_map(analyst, *keys):
    analyst.canvas.setFocus()
    analyst.press(*keys)
    analyst.settle()


def add_class(analyst, name):
    analyst.click(analyst.build.labels.class_adder.button)
    (dialog,) = (d for d in analyst.build.findChildren(QInputDialog) if d.isVisible())
    dialog.setTextValue(name)
    dialog.accept()
    analyst.iface.activateWindow()
    analyst.settle()


def cells(analyst, column):
    view = analyst.build.labels.table.view
    return [view.item(row, column).text() for row in range(view.rowCount())]


def run(analyst, **options):
    """Run the job, and return its classes and its first mask."""
    analyst.run(**options)
    folder = analyst.build.output.folder
    analyst.go_to(analyst.build)
    return manifest(folder)["target"]["class_map"], core.open_dataset(folder)[0]["target"]


def test_number_keys_choose_the_class_of_a_new_layer(ready):
    ready.click(ready.build.labels.new_button)
    dialog = ready.build.findChild(NewLabelsDialog)
    dialog.names.setPlainText("roof\nl'étang\nfield")
    dialog.accept()
    ready.iface.activateWindow()
    ready.settle()
    layer = ready.build.labels.box.layer
    assert layer.editFormConfig().suppress() == FORM_HIDDEN
    assert ready.build.grid.outlines.size() == 35  # so that one can draw along it
    assert draw(ready, layer, 0)["class"] == "roof"
    press_on_map(ready, Qt.Key.Key_2)
    assert draw(ready, layer, 5)["class"] == "l'étang"
    for ignored in ((Qt.Key.Key_4,), (Qt.Key.Key_1, CONTROL)):
        press_on_map(ready, *ignored)
    assert ready.build.labels.drawing.combo.currentText() == "2  l'étang"
    ready.answer("everywhere")
    classes, mask = run(ready)
    assert (classes, mask[22, [2, 7]].tolist()) == ({"roof": 1, "l'étang": 2, "field": 3}, [1, 2])


def test_keys_leave_typing_and_other_layers_alone(ready, here):
    layer, drawing = use_labels(ready, here, code=[7, 3, 5]), ready.build.labels.drawing
    press_on_map(ready, Qt.Key.Key_2)
    assert not drawing.combo.isVisible()
    ready.click(drawing.start_button)
    ready.canvas.setAttribute(Qt.WidgetAttribute.WA_UnderMouse)
    size = ready.build.form.widget("sampler.patch_size")
    size.setFocus()
    size.selectAll()
    QTest.keyClicks(size, "23")
    ready.iface.setActiveLayer(ready.buildings)
    press_on_map(ready, Qt.Key.Key_2)
    assert (size.value(), draw(ready, layer, 0)["code"]) == (23, 3)
    ready.iface.setActiveLayer(layer)
    ready.build.footer.run_button.setFocus()
    ready.press(Qt.Key.Key_3)
    assert draw(ready, layer, 5)["code"] == 7


@pytest.mark.parametrize("end", ["stop editing", "close the dock", "unload", "reopen the project"])
def test_layer_gets_its_own_form_back(ready, here, end):
    layer = use_labels(ready, here, kind=["a", "b", "c"])
    layer.setDefaultValueDefinition(1, QgsDefaultValue("upper('x')"))
    own = layer.editFormConfig().suppress()
    ready.click(ready.build.labels.drawing.start_button)
    assert (layer.defaultValue(1), layer.editFormConfig().suppress()) == ("a", FORM_HIDDEN)
    if end == "stop editing":
        layer.rollBack()
    elif end == "close the dock":
        ready.dock.close()
    elif end == "unload":
        ready.plugin.unload()
        ready.canvas.setFocus()
        ready.press(Qt.Key.Key_2)
    else:
        layer_id, path = layer.id(), str(here / "project.qgs")
        assert ready.project.write(path)
        assert ready.project.read(path)
        ready.settle()
        layer = ready.project.mapLayer(layer_id)
    assert (layer.defaultValue(1), layer.editFormConfig().suppress()) == ("X", own)
    if end == "unload":
        ready.plugin.initGui()


def test_project_that_is_saved_while_drawing_has_the_layers_own_form(ready, here):
    layer = use_labels(ready, here, kind=["roof", "wall", "yard"])
    ready.click(ready.build.labels.drawing.start_button)
    ready.settle()
    assert ready.project.write(str(here / "project.qgs"))
    ready.settle()
    assert (layer.defaultValue(1), ready.project.isDirty()) == ("roof", False)
    saved = ET.parse(here / "project.qgs")
    assert {item.get("expression") for item in saved.iterfind(".//defaults/default")} == {""}
    assert {item.text for item in saved.iter("featformsuppress")} == {"0"}


def test_selected_features_get_the_class_in_one_undo_step(ready, here):
    layer = use_labels(ready, here, kind=["a", "b", "c"])
    ready.click(ready.build.labels.drawing.start_button)
    press_on_map(ready, Qt.Key.Key_3)
    layer.selectByIds([1, 2])
    ready.click(ready.build.labels.drawing.assign_button)
    assert [feature["kind"] for feature in layer.getFeatures()] == ["c", "c", "c"]
    ready.settle()
    assert ready.build.labels.drawing.combo.currentText() == "3  c"
    layer.undoStack().undo()
    assert [feature["kind"] for feature in layer.getFeatures()] == ["a", "b", "c"]


def test_codes_are_made_consecutive_and_the_dataset_follows(ready, here):
    layer, table = use_labels(ready, here, code=[2, 5, 8]), ready.build.labels.table
    run(ready)
    ready.review.browser.decision_bar.set_selected([3])
    ready.review.browser.decision_bar.buttons["rejected"].click()
    statuses = list(ready.review.table.statuses)
    assert (cells(ready, ID), table.consecutive.text()) == (["2", "5", "8"], "Renumber from 1 to 3")
    ready.click(table.consecutive)
    table.view.item(1, NAME).setText("water")
    ready.settle()
    assert (cells(ready, ID), table.consecutive.isVisible()) == (["1", "2", "3"], False)
    assert "other IDs for 2, 8, water" in ready.run(reply="Cancel")
    classes, mask = run(ready, reply="Update")
    assert (classes, mask[4, 4:30:10].tolist()) == ({"2": 1, "water": 2, "8": 3}, [1, 2, 3])
    assert list(ready.review.table.statuses) == statuses
    assert "rejected" in statuses
    assert not layer.isEditable()

    for bad in ("0", "x", "999", "3"):  # the last swaps two IDs
        table.view.item(0, ID).setText(bad)
    assert cells(ready, ID) == ["3", "2", "1"]
    sharing.save_recipe(ready.build.job(), here / "saved.yaml", here / "copies")
    ready.build.restore({})
    load_recipe(ready.build, here / "saved.yaml")
    assert run(ready, reply="Update")[1][4, 4:30:10].tolist() == [3, 2, 1]
    assert run(ready)[0] == {"8": 1, "water": 2, "2": 3}


def test_added_class_takes_the_next_code_and_moves_no_id(ready, here):
    layer = use_labels(ready, here, code=[2, 5, 8])
    run(ready)
    add_class(ready, "marsh")
    assert draw(ready, layer, 0)["code"] == 9
    add_class(ready, "Marsh")
    assert "already has the class 'Marsh'" in ready.iface.messages()[0]
    classes, mask = run(ready)
    assert (classes, mask[22, 2]) == ({"2": 2, "5": 5, "8": 8, "marsh": 9}, 9)


def test_only_class_is_named_and_then_gets_a_second(ready, here):
    layer = use_labels(ready, here)
    _, unnamed = run(ready)
    ready.set(ready.build.form, class_name="roof")
    classes, mask = run(ready)
    assert classes == {"roof": 1}
    np.testing.assert_array_equal(mask, unnamed)

    add_class(ready, "barn")
    assert draw(ready, layer, 0)["class"] == "barn"
    classes, mask = run(ready)
    assert (classes, mask[4, 4], mask[22, 2]) == ({"roof": 1, "barn": 2}, 1, 2)
    layer.undoStack().setIndex(0)
    ready.settle()
    assert (layer.fields().names(), layer.isModified()) == (["fid"], False)


def test_table_counts_what_lies_on_the_imagery_in_the_area(ready, here):
    shapes = [box(2, 2, 9, 9), box(12, 2, 19, 9), box(50, 50, 59, 59), box(900, 0, 909, 9)]
    (layer,) = ready.add(write_vectors(here / "own.gpkg", shapes, kind=["a", "a", "a", "b"]))
    ready.set(ready.build.form, labels=layer)
    assert cells(ready, COUNT) == ["3", "0"]
    triangle = QgsGeometry.fromWkt(box(0, 0, 64, 64).difference(box(20, 20, 64, 64)).wkt)
    ready.area.set_shape(triangle, ready.image.crs())
    ready.settle()
    assert cells(ready, COUNT) == ["2", "0"]

    (cover,) = ready.add(here / "cover.tif")
    ready.set(ready.build.form, labels=cover)
    assert 0 < sum(int(text.replace(",", "")) for text in cells(ready, COUNT)) <= triangle.area()
