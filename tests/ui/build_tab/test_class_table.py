"""The class table shows the classes that a run makes."""

from qgis.core import QgsEditorWidgetSetup
from qgis.PyQt.QtCore import Qt

from patchmill import core
from patchmill.core.labels.classes import ClassChoice
from patchmill.ui.build_tab import sharing
from support.inputs import box, write_vectors
from support.running import make, manifest


def choose_labels(analyst, here, kinds, value_map=None):
    squares = [box(5 * n, 0, 5 * n + 4, 9) for n in range(len(kinds))]
    (layer,) = analyst.add(write_vectors(here / "own.gpkg", squares, kind=kinds))
    if value_map:
        layer.setEditorWidgetSetup(1, QgsEditorWidgetSetup("ValueMap", {"map": value_map}))
    analyst.set(analyst.build.form, labels=layer)
    analyst.answer("everywhere")
    return analyst.build.labels.table


def rows(table):
    view = table.view
    return [(view.item(n, 0).text(), view.item(n, 2).text()) for n in range(view.rowCount())]


def run_and_get_classes(analyst):
    analyst.run()
    return manifest(analyst.build.output.folder)["target"]["class_map"]


def test_case_variants_are_renamed_and_skipped_together(ready, here):
    table = choose_labels(ready, here, ["Wheat", "wheat", "wheat", "Oats", "oats", "pond"])
    assert table.classes.class_names == ["oats", "pond", "wheat"]
    assert [value for value, _ in rows(table)] == ["Oats", "oats", "pond", "Wheat", "wheat"]
    table.view.item(4, 2).setText("grain")
    table.view.item(0, 0).setCheckState(Qt.CheckState.Unchecked)
    assert run_and_get_classes(ready) == {"pond": 1, "grain": 2}
    mask = core.open_dataset(ready.build.output.folder)[0]["target"]
    assert mask[5, 2:30:5].tolist() == [2, 2, 2, 255, 255, 1]


def test_case_variant_can_be_made_a_separate_class(ready, here):
    table = choose_labels(ready, here, ["Wheat", "wheat", "wheat"])
    table.view.item(0, 2).setText("Wheat")
    assert run_and_get_classes(ready) == {"Wheat": 1, "wheat": 2}


def test_case_variants_stay_separate_if_existing_dataset_has_both(ready, here):
    table = choose_labels(ready, here, ["Wheat", "wheat"])
    labels = {"path": "own.gpkg", "label_field": "kind", "classes": {"Wheat": 1, "wheat": 2}}
    ready.set(ready.build.form, output=str(make(here, imagery="rgb.tif", labels=labels).folder))
    assert table.classes.class_names == ["Wheat", "wheat"]


def test_loaded_recipe_class_includes_its_case_variants(ready, here):
    table = choose_labels(ready, here, ["Wheat", "wheat", "pond"])
    table.load_classes({"wheat": ClassChoice(4, "grain")}, (), is_raster=False)
    ready.build.labels.count_values()
    ready.settle()
    assert table.classes.choices() == {
        kind: {"id": 4, "name": "grain"} for kind in ("Wheat", "wheat")
    }


def test_value_map_names_the_classes_in_the_run_and_in_the_saved_recipe(ready, here):
    table = choose_labels(ready, here, [7, 3], [{"Wheat": "3"}, {"Oats": "7"}])
    assert rows(table) == [("3", "Wheat"), ("7", "Oats")]
    sharing.save_recipe(ready.build.job(), here / "saved.yaml", here / "copies")
    assert core.load_recipe(here / "saved.yaml").labels.names == {"3": "Wheat", "7": "Oats"}
    assert run_and_get_classes(ready) == {"Wheat": 3, "Oats": 7}
