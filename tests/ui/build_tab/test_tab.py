"""The Build tab, driven with the mouse and keyboard."""

import re

import numpy as np
import pytest
import rasterio.features
import shapely
from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsCoordinateReferenceSystem,
    QgsFeature,
    QgsFillSymbol,
    QgsGeometry,
    QgsRendererCategory,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtTest import QTest

from patchmill import core
from patchmill.ui.build_tab.new_layers import NewLabelsDialog
from support.analyst import CONTROL, RIGHT
from support.inputs import NORTH, WEST, box, write_vectors


def map_point(col, row):
    return WEST + col, NORTH - row


def built_manifest(analyst):
    assert analyst.tabs.currentWidget() is analyst.review, analyst.build.footer.message.message
    return analyst.review.table.manifest


def drawn_patches(analyst):
    parts = analyst.build.grid.outlines.asGeometry().asGeometryCollection()
    return sorted(
        (round(NORTH - b.yMaximum()), round(b.xMinimum() - WEST))
        for b in (p.boundingBox() for p in parts)
    )


def test_map_layers_fill_the_form_except_completeness(analyst, here):
    analyst.add(here / "rgb.tif", here / "buildings.geojson")
    analyst.settle()
    build = analyst.build
    assert (build.form["field"], build.form.widget("format").currentText()) == (
        "kind",
        "Automatic: PNG",
    )
    assert re.match(r"1 patch, .* kB\nEach patch covers 256.m", build.footer.summary.text())

    analyst.run()
    assert build.completeness.message.message == "Say where the labels are complete."
    analyst.answer("everywhere")
    analyst.run()
    assert built_manifest(analyst).folder == here / "rgb_segmentation"
    assert built_manifest(analyst).class_map == {"house": 1, "shed": 2, "tree": 3}
    assert analyst.review.message.message.startswith("1 patch")


def test_dragged_rectangle_sets_area_and_previews_patches(ready):
    ready.click(ready.area.rectangle.toggle_button)
    ready.drag(map_point(20.5, 10.5), map_point(110.5, 70.5))
    ready.settle()
    assert ready.canvas.mapTool() is None
    assert drawn_patches(ready) == [(r, c) for r in (10, 42) for c in (20, 52, 84)]
    assert ready.build.footer.summary.text().startswith("6 patches, ")
    estimated = ready.build.preview.estimate.disk_bytes

    ready.run()
    assert built_manifest(ready).grid.transform[2::3] == map_point(20, 10)
    patch_files = [
        *built_manifest(ready).folder.glob("*s/*.png"),
        built_manifest(ready).path("manifest.json"),
    ]
    assert 0.5 < sum(path.stat().st_size for path in patch_files) / estimated < 1.2
    assert drawn_patches(ready) == []


def test_polygon_tool_undoes_on_backspace_and_cancels_on_escape(ready):
    ready.click(ready.area.polygon.toggle_button)
    for corner in (map_point(0.5, 0.5), map_point(150, 0.5), map_point(190, 140)):
        ready.click_map(*corner)
    ready.press(Qt.Key.Key_Escape, on=ready.canvas)
    assert (ready.area.is_whole, ready.canvas.mapTool()) == (True, None)

    ready.click(ready.area.polygon.toggle_button)
    for corner in (map_point(0.5, 0.5), map_point(120, 0.5), map_point(190, 140)):
        ready.click_map(*corner)
    ready.press(Qt.Key.Key_Backspace, on=ready.canvas)
    ready.click_map(*map_point(0.5, 120))
    ready.click_map(*map_point(60, 60), RIGHT)
    ready.settle()
    triangle = ready.area.shape_in(ready.image.crs())
    assert triangle.area() == pytest.approx(119.5**2 / 2, rel=0.02)
    shown = drawn_patches(ready)
    ready.run()
    row, col = (
        NORTH - built_manifest(ready).grid.transform[5],
        built_manifest(ready).grid.transform[2] - WEST,
    )
    assert shown == sorted((e["row"] + row, e["col"] + col) for e in built_manifest(ready).entries)
    assert len(shown) == 10


def test_area_from_view_layer_or_selection(ready, here):
    (areas,) = ready.add(here / "areas.geojson")
    whole = len(drawn_patches(ready))
    ready.set(ready.area.form, kind="selection")
    ready.set(ready.area.form, layer=areas)
    assert "Select some features of areas" in ready.build.footer.message.message
    areas.selectByIds([0])
    ready.settle()
    assert len(drawn_patches(ready)) == 4
    ready.set(ready.area.form, kind="layer")
    assert 4 < len(drawn_patches(ready)) < whole

    ready.canvas.zoomByFactor(0.2)
    ready.click(ready.area.view_button)
    assert ready.area.shape_in(ready.image.crs()).area() == pytest.approx(
        ready.canvas.extent().area()
    )


def test_class_table_renames_merges_skips_and_orders(ready, here):
    shapes = [
        box(0, 0, 20, 20),
        box(10, 0, 30, 20),
        box(0, 22, 10, 30),
        box(20, 22, 30, 30),
        box(40, 0, 50, 9),
    ]
    write_vectors(here / "own.gpkg", shapes, kind=["pond", "barn", "hut", "wall", "hut"])
    (labels,) = ready.add(here / "own.gpkg")
    red = QgsRendererCategory("pond", QgsFillSymbol.createSimple({"color": "200,1,2"}), "")
    labels.setRenderer(QgsCategorizedSymbolRenderer("kind", [red]))
    ready.set(ready.build.form, labels=labels)
    ready.answer("everywhere")
    table = ready.build.labels.table
    view = table.view
    cells = [[view.item(row, column).text() for column in (0, 1)] for row in range(view.rowCount())]
    assert cells == [["barn", "1"], ["hut", "2"], ["pond", "1"], ["wall", "1"]]
    assert view.item(2, 0).data(Qt.ItemDataRole.DecorationRole).getRgb()[:3] == (200, 1, 2)

    ready.click_row(view, 0, column=2)
    ready.press(Qt.Key.Key_F2, on=view)
    QTest.keyClicks(view.focusWidget(), "house, big")
    ready.press(Qt.Key.Key_Return, on=view.focusWidget())
    ready.settle()
    ready.click_row(view, 1, CONTROL, column=1)
    ready.click(table.merge)
    ready.click_row(view, 3)
    ready.press(Qt.Key.Key_Space, on=view)
    ready.click_row(view, 2, column=1)
    ready.click(table.up)
    ready.click(table.up)
    ready.run()

    assert built_manifest(ready).class_map == {"house, big": 1, "pond": 2}
    mask = core.open_dataset(built_manifest(ready).folder)[0]["target"]
    assert [mask[5, 15], mask[5, 25], mask[25, 5], mask[25, 25], mask[31, 31]] == [2, 1, 1, 255, 0]
    assert ready.review.chart.bars[2][:2] == ("pond", (200, 1, 2))


def test_new_label_layer_with_drawn_blocks_ignores_pixels_outside(analyst, here):
    analyst.add(here / "rgb.tif")
    analyst.settle()
    analyst.click(analyst.build.labels.new_button)
    dialog = analyst.build.findChild(NewLabelsDialog)
    dialog.accept()
    assert dialog.error_label.message.startswith("Name at least one class")
    dialog.names.setPlainText("toit d'été\n road \n")
    dialog.accept()
    layer = analyst.build.labels.box.layer
    assert (layer.isEditable(), analyst.iface.active, layer.crs().authid()) == (
        True,
        layer,
        "EPSG:32631",
    )
    saved = QgsVectorLayer(str(here / "labels.gpkg"))
    assert [category.value() for category in saved.renderer().categories()] == [
        "toit d'été",
        "road",
    ]
    assert saved.editorWidgetSetup(1).config() == {
        "map": [{"toit d'été": "toit d'été"}, {"road": "road"}]
    }
    assert saved.defaultValue(1) == "toit d'été"

    feature = QgsFeature(layer.fields())
    feature.setGeometry(QgsGeometry.fromWkt(box(4, 4, 14, 12).wkt))
    feature["class"] = "road"
    layer.addFeature(feature)
    analyst.set(analyst.build.form, sampler__patch_size=32)
    assert analyst.build.labels.table.classes.values == ["road", "toit d'été"]
    analyst.answer("blocks")
    assert analyst.build.completeness.message.message.startswith("Draw a block")
    analyst.click(analyst.build.completeness.rectangle_tool.toggle_button)
    analyst.drag(map_point(-3, -3), map_point(20, 20))
    analyst.drag(map_point(100, 100), map_point(120, 120))
    analyst.press(Qt.Key.Key_Escape, on=analyst.canvas)
    analyst.run()

    blocks = QgsVectorLayer(str(here / "labelled_blocks.gpkg"))
    shapes = [(shapely.from_wkt(f.geometry().asWkt()), 0) for f in blocks.getFeatures()]
    dataset = core.open_dataset(built_manifest(analyst).folder)
    assert (len(shapes), len(dataset)) == (2, 2)
    for item in (dataset[0], dataset[1]):
        transform = rasterio.Affine(*item["transform"])
        expected = rasterio.features.rasterize(
            [*shapes, (box(4, 4, 14, 12), 2)], (32, 32), 255, transform=transform
        )
        np.testing.assert_array_equal(item["target"], expected)


def test_errors_appear_beside_their_control_before_running(ready, here):
    build = ready.build
    write_vectors(here / "far.gpkg", [box(9000, 9000, 9010, 9010)])
    far, roads, points = ready.add(
        here / "far.gpkg", here / "roads.geojson", here / "points.geojson"
    )
    ready.set(build.form, labels=far)
    assert build.labels.message.message.startswith("The labels miss the imagery")
    ready.set(build.form, labels=points)
    assert "give them a size: set 'Point diameter'" in build.labels.message.message
    ready.set(build.form, labels=roads)
    assert "give them a 'Line width'" in build.labels.message.message
    ready.set(build.form, line_width=3)
    assert build.labels.message.message == ""

    roads.setCrs(QgsCoordinateReferenceSystem())
    ready.settle()
    assert build.labels.message.message.startswith("roads has no CRS")
    ready.set(build.form, labels=ready.buildings)
    ready.area.set_shape(QgsGeometry.fromWkt(box(900, 900, 990, 990).wkt), ready.image.crs())
    ready.settle()
    assert ready.build.footer.message.message.startswith("The area misses rgb.tif")
    ready.set(ready.area.form, kind="whole")
    ready.set(build.form, bands="listed")
    ready.set(build.form, band_list="1, 9")
    assert "9" in build.imagery.message.message
    assert [
        ready.build.footer.message.message,
        build.labels.message.message,
        drawn_patches(ready),
    ] == [
        "",
        "",
        [],
    ]


def test_png_of_16_bit_imagery_uses_map_bands_and_stretch(ready, here):
    (six,) = ready.add(here / "six.tif")
    six.renderer().setRedBand(5)
    ready.set(ready.build.form, imagery=six)
    assert ready.build.form.widget("format").currentText() == "Automatic: GeoTIFF"
    ready.set(ready.build.form, format="png")
    ready.run()
    assert built_manifest(ready).sources[0].bands == ["b5", "b2", "b3"]
    stretch = built_manifest(ready).source_notes("image")["stretch"]
    assert stretch["max"][1] == six.renderer().greenContrastEnhancement().maximumValue()


@pytest.mark.parametrize(
    ("task", "layer", "shown", "hidden"),
    [
        ("detection", "points.geojson", "point_box", "point_diameter"),
        ("instance", "buildings.geojson", "instance.min_area", "sampler.pad_mode"),
        ("classification", "cover.tif", "classification.mode", "field"),
        ("change", "buildings.geojson", "imagery_after", "more_imagery"),
        ("regression", "height.tif", "continuous.scale", "classes"),
    ],
)
def test_each_task_shows_its_controls_and_runs(ready, here, task, layer, shown, hidden):
    form, (later, labels) = ready.build.form, ready.add(here / "later.tif", here / layer)
    ready.set(form, task=task, labels=labels)
    ready.answer("everywhere")
    assert (form.is_shown(shown), form.is_shown(hidden)) == (True, False)
    ready.set(
        form, **{"detection": {"point_box": 6}, "change": {"imagery_after": later}}.get(task, {})
    )
    ready.run()
    assert built_manifest(ready).task == task
    pictures = [ready.review.browser.gallery.thumbnail(patch) for patch in range(2)]
    assert [picture.width() // picture.height() for picture in pictures] == [
        1 + (task == "change")
    ] * 2


def test_change_between_two_label_sets_counts_the_chosen_transition(ready, here):
    form, (later, labels) = ready.build.form, ready.add(here / "later.tif", here / "later.geojson")
    ready.set(form, task="change")
    ready.set(form, imagery_after=later, labels_after=labels)
    ready.set(form, from_classes=["tree"], to_classes=["background"])
    ready.run()
    recipe = core.load_recipe(built_manifest(ready).folder / "recipe.yaml")
    assert [(t.from_, t.to) for t in recipe.options.transitions] == [(("tree",), ("background",))]


def test_adding_a_layer_leaves_form_unchanged(ready, here):
    ready.set(ready.build.form, field="code", format="jpg")
    ready.build.labels.table.view.item(0, 2).setText("home")
    before = ready.build.state()
    ready.add(here / "areas.geojson", here / "later.tif")
    ready.settle()
    assert ready.build.state() == before


def test_removed_label_layer_is_not_replaced_and_run_asks_first(ready, here):
    ready.add(here / "areas.geojson")
    ready.run()
    ready.go_to(ready.build)
    ready.image.setName("Drone 2020")
    ready.project.removeMapLayer(ready.buildings)
    dialog_text = ready.run(reply="Cancel")
    assert (ready.build.form["labels"], ready.build.output.folder.name) == (
        None,
        "rgb_segmentation",
    )
    assert "discards its 35 patches, with their names, splits and class IDs" in dialog_text

    ready.add(here / "later.geojson")
    ready.settle()
    assert (ready.build.labels.box.layer.name(), ready.build.completeness.is_unanswered) == (
        "later",
        True,
    )


def test_area_layer_is_not_suggested_as_labels(analyst, here):
    _, areas = analyst.add(here / "rgb.tif", here / "areas.geojson")
    analyst.set(analyst.area.form, kind="layer")
    analyst.set(analyst.area.form, layer=areas)
    (buildings,) = analyst.add(here / "buildings.geojson")
    analyst.settle()
    assert analyst.build.labels.box.layer is buildings


def test_class_edits_survive_field_changes_and_deleted_field_is_reported(ready):
    form, table, layer = ready.build.form, ready.build.labels.table, ready.buildings
    table.view.item(0, 2).setText("home")
    ready.set(form, field="code")
    ready.set(form, field="kind")
    layer.startEditing()
    assert layer.renameAttribute(0, "cover")
    ready.settle()
    assert (form["field"], form.widget("field").currentText(), table.classes.class_names[0]) == (
        "cover",
        "cover",
        "home",
    )
    layer.deleteAttribute(0)
    ready.settle()
    assert "has no field 'cover'" in ready.build.labels.message.message


def test_folder_with_unrelated_files_is_refused_before_running(ready, here):
    ready.set(ready.build.form, output=str(here / "tiles"))
    assert "holds other things" in ready.build.footer.message.message
