"""The Review tab, driven with the mouse and keyboard."""

import base64
import io
import re

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image
from qgis.core import (
    QgsExpression,
    QgsGeometry,
    QgsProject,
    QgsRectangle,
    QgsRenderContext,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import Qt

from patchmill import core
from patchmill.core.review import map_overlay
from support.analyst import CONTROL
from support.inputs import box, lon_lat_box
from support.running import all_bytes, make, manifest, mapcv, read_json, write_recipe

JOB = {
    "imagery": "holed.tif",
    "labels": {"path": "buildings.geojson", "label_field": "kind"},
    "split": {"strategy": "spatial"},
}


def open_in_review(analyst, folder):
    analyst.go_to(analyst.review)
    analyst.review.picker.set(str(folder))
    analyst.settle()
    return analyst.review


@pytest.fixture
def review(analyst, here):
    analyst.add(here / "holed.tif")
    return open_in_review(analyst, make(here, **JOB).folder)


def split_list(folder, split):
    return (folder / f"splits/{split}.txt").read_text().split()


def verdicts(folder):
    return {
        record["name"]: record["decision"]
        for record in read_json(folder / "review.json")["patches"]
    }


def legend_counts(layer):
    renderer, context, counts = layer.renderer().clone(), QgsRenderContext(), {}
    context.setExpressionContext(layer.createExpressionContext())
    titles = {item.ruleKey(): item.label() for item in renderer.legendSymbolItems()}
    renderer.startRender(context, layer.fields())
    for feature in layer.getFeatures():
        context.expressionContext().setFeature(feature)
        (key,) = renderer.legendKeysForFeature(feature, context)
        counts[titles[key]] = counts.get(titles[key], 0) + 1
    renderer.stopRender(context)
    return counts


def test_keys_reject_and_move_patches_and_undo_restores_files(analyst, review, here):
    folder, names = here / "out", review.table.names
    before = all_bytes(folder)
    analyst.click_row(review.browser.gallery, 2)
    for key in (Qt.Key.Key_X, Qt.Key.Key_Delete, Qt.Key.Key_2):  # each selects the next patch
        analyst.press(key, on=review.browser.gallery)
    analyst.settle()
    assert verdicts(folder) == {names[2]: "rejected", names[3]: "rejected", names[4]: "val"}
    assert names[4] in split_list(folder, "val")
    assert (
        legend_counts(review.map_layers.footprints)["rejected"]
        == review.chart.bars[0].counts["rejected"]
        == 2
    )

    for _ in range(3):
        analyst.press(Qt.Key.Key_Z, CONTROL, on=review.browser.gallery)
    analyst.settle()
    assert all_bytes(folder) == before
    analyst.click(review.browser.decision_bar.redo_button)
    analyst.settle()
    assert verdicts(folder) == {names[2]: "rejected"}


def test_each_footprint_is_the_outline_of_its_patch(review, here):
    features = list(review.map_layers.footprints.getFeatures())
    assert len(features) == len(review.table) > 1
    for feature in features:
        with rasterio.open(here / "holed.tif") as image:
            entry = manifest(here / "out")["patches"][feature.id() - 1]
            window = entry["col"], entry["row"], *[review.table.manifest.patch_size] * 2
            bounds = image.window_bounds(rasterio.windows.Window(*window))
        assert shapely.from_wkb(bytes(feature.geometry().asWkb())).equals(shapely.box(*bounds))


def test_map_and_gallery_share_selection_and_shortcut_keys(analyst, review, here):
    layer = review.map_layers.footprints
    analyst.click_row(review.browser.gallery, 1)
    analyst.click_row(review.browser.gallery, 4, CONTROL)
    assert sorted(f["name"] for f in layer.selectedFeatures()) == [
        review.table.names[n] for n in (1, 4)
    ]

    layer.selectByRect(QgsRectangle(*box(130, 70, 170, 80).bounds))
    selected = sorted(feature["name"] for feature in layer.selectedFeatures())
    assert sorted(index.data() for index in review.browser.gallery.selectedIndexes()) == selected
    analyst.press(Qt.Key.Key_X, on=analyst.canvas)
    analyst.settle()
    assert verdicts(here / "out") == dict.fromkeys(selected, "rejected")
    assert len(selected) == 2

    analyst.iface.setActiveLayer(None)
    analyst.press(Qt.Key.Key_R, on=analyst.canvas)
    analyst.settle()
    assert len(verdicts(here / "out")) == 2


def test_filters_orders_and_legends_follow_the_manifest(analyst, review, here):
    entries, form = manifest(here / "out")["patches"], review.browser.filters.form
    names = [entry["files"]["image"].removeprefix("Images/") for entry in entries]
    pixels = [entry["summary"]["class_pixels"] for entry in entries]

    def shown():
        return review.browser.gallery.model().stringList()

    analyst.set(form, split="test", **{"class": 2})
    assert shown() == [
        n
        for n, p in zip(names, pixels, strict=True)
        if "2" in p and n in split_list(here / "out", "test")
    ]
    assert shown()
    analyst.set(form, split=None, order="-missing", **{"class": None})
    assert shown()[0] == names[np.argmax([entry["summary"]["empty_ratio"] for entry in entries])]
    labelled = [sum(p.get(c, 0) for c in "123") for p in pixels]
    analyst.set(form, order="-label")
    assert shown()[0] == names[np.argmax(labelled)]
    analyst.area.set_shape(
        QgsGeometry.fromWkt(box(130, 70, 170, 80).wkt),
        analyst.canvas.mapSettings().destinationCrs(),
    )
    analyst.set(form, status="area")
    assert len(shown()) == 2

    layer = review.map_layers.footprints
    assert legend_counts(layer) == {
        s: len(split_list(here / "out", s)) for s in ("train", "val", "test")
    }
    analyst.set(review.form, colouring="label_share")
    assert legend_counts(layer)["up to 5 %"] == sum(0 < n / 1024 <= 0.05 for n in labelled)
    analyst.set(review.form, colouring="class_id")
    assert legend_counts(layer).get("no class", 0) == labelled.count(0)
    assert sum(review.chart.bars[1].counts.values()) == sum(p.get("1", 0) for p in pixels)


def test_map_tip_shows_its_patch(review):
    layer = review.map_layers.footprints
    context = layer.createExpressionContext()
    context.setFeature(layer.getFeature(4))
    tip = QgsExpression.replaceExpressionText(layer.mapTipTemplate(), context)
    picture = Image.open(io.BytesIO(base64.b64decode(re.search(r'base64,([^"]+)', tip)[1])))
    item = core.open_dataset(review.table.manifest.folder)[3]
    plain = item["target"] == 0
    small = np.array(picture.resize((32, 32), Image.Resampling.NEAREST)).transpose(2, 0, 1)
    np.testing.assert_array_equal(small[:, plain], item["image"][:, plain])
    assert (small[:, ~plain] != item["image"][:, ~plain]).any()
    assert item["name"] in tip


def test_targets_layer_shows_mask_files_georeferenced(analyst, review, here):
    Image.new("L", (32, 32), 3).save(here / "out/Masks/patch_0000005.png")
    analyst.set(review.form, targets=True)
    dataset, source = core.open_dataset(here / "out"), review.map_layers.targets.source()
    with rasterio.open(source) as mosaic:
        for item in map(dataset.__getitem__, range(len(dataset))):
            row, col = mosaic.index(item["transform"][2] + 0.5, item["transform"][5] - 0.5)
            np.testing.assert_array_equal(
                mosaic.read(1)[row : row + 32, col : col + 32], item["target"]
            )
    analyst.set(review.form, targets=False)
    assert review.map_layers.targets is None
    with pytest.raises(rasterio.RasterioIOError):
        rasterio.open(source)


def test_project_saved_with_targets_opens_without_temporary_mosaic(analyst, review, here):
    analyst.set(review.form, targets=True)
    assert analyst.project.write(str(here / "work.qgz"))
    analyst.set(review.form, targets=False)
    elsewhere = QgsProject()
    assert elsewhere.read(str(here / "work.qgz"))
    assert [layer.isValid() for layer in elsewhere.mapLayersByName("Targets")] == [True]
    assert analyst.project.read(str(here / "work.qgz"))
    analyst.settle()
    assert [layer.width() > 1 for layer in analyst.project.mapLayersByName("Targets")] == [True]


@pytest.mark.parametrize("task", ["detection", "instance"])
def test_targets_layer_matches_coco_annotations(analyst, here, task):
    folder = make(here, **JOB | {"task": task, "split": None}).folder
    review = open_in_review(analyst, folder)
    analyst.set(review.form, targets=True)
    shapes = [
        shapely.from_wkt(f.geometry().asWkt()) for f in review.map_layers.targets.getFeatures()
    ]
    annotations = read_json(folder / "annotations/instances_all.json")["annotations"]
    areas = [a["area"] if task == "instance" else a["bbox"][2] * a["bbox"][3] for a in annotations]
    assert shapely.area(shapes) == pytest.approx(areas, abs=1e-3)
    x, y, width, height = annotations[0]["bbox"]
    entry = manifest(folder)["patches"][annotations[0]["image_id"] - 1]
    x, y = x + entry["col"], y + entry["row"]
    assert shapes[0].bounds == pytest.approx(box(x, y, x + width, y + height).bounds, abs=1e-3)
    assert not review.browser.decision_bar.buttons["val"].isEnabled()


def test_targets_of_a_large_dataset_follow_the_view(analyst, review, monkeypatch):
    monkeypatch.setattr(map_overlay, "MAX_PATCHES", 4)
    analyst.set(review.form, targets=True)
    for place in (box(150, 10, 170, 30), box(10, 110, 30, 130)):
        analyst.canvas.setExtent(QgsRectangle(*place.bounds))
        analyst.settle()
        extent = review.map_layers.targets.extent()
        assert extent.contains(QgsRectangle(*place.bounds))
        assert extent.width() <= 96


def test_mapcv_dataset_opens_and_damaged_patch_is_reported(analyst, here):
    mapcv("generate", write_recipe(here, JOB | {"region": lon_lat_box(1, 1, 190, 140)}), "-y")
    (here / "out/Images/patch_0000001.png").write_bytes(b"no picture")
    before = all_bytes(here / "out")
    review = open_in_review(analyst, here / "out")
    assert review.map_layers.footprints.featureCount() == len(manifest(here / "out")["patches"])
    assert "patch_0000001.png is damaged" in review.browser.gallery.tooltip_for(1)
    assert all_bytes(here / "out") == before

    open_in_review(analyst, here / "tiles")
    assert "is not a dataset" in review.message.message
    assert analyst.project.mapLayers() == {}


def test_overlapping_move_and_failed_save_are_reported(analyst, here):
    review = open_in_review(analyst, make(here, **JOB, sampler={"stride": 16}).folder)
    analyst.set(review.browser.filters.form, split="train")
    analyst.click_row(review.browser.gallery, 5)
    analyst.click(review.browser.decision_bar.buttons["test"])
    analyst.settle()
    assert "went to no split, for sharing ground" in review.message.message

    (here / "out/splits/train.txt").write_text("patch_9999999.png\n")
    analyst.click_row(review.browser.gallery, 0)
    analyst.click(review.browser.decision_bar.buttons["rejected"])
    analyst.settle()
    assert analyst.iface.messages()[0].startswith("The last decisions were not saved")


def test_decisions_survive_a_run_from_the_dock(ready):
    ready.run()
    ready.click_row(ready.review.browser.gallery, 3)
    ready.press(Qt.Key.Key_X, on=ready.review.browser.gallery)
    ready.tabs.setCurrentWidget(ready.build)  # at once, while the decision is being saved
    ready.build.form["field"] = "code"
    ready.click(ready.build.footer.run_button)
    ready.settle()
    classes = {1: "house", 2: "shed", 3: "tree", 4: "3", 7: "7", 20: "20"}  # it is an update
    assert ready.review.table.classes == classes
    assert ready.review.table.status(3) == "rejected"


def test_patches_filtered_out_by_a_decision_are_deselected(analyst, review):
    analyst.set(review.browser.filters.form, status="kept")
    analyst.click_row(review.browser.gallery, 1)
    analyst.click_row(review.browser.gallery, 4, CONTROL)
    for key in (Qt.Key.Key_X, Qt.Key.Key_1):
        analyst.press(key, on=review.browser.gallery)
    assert list(review.table.statuses).count("rejected") == 2


def test_user_layer_in_review_group_survives_closing_the_dataset(analyst, review, here):
    layer = analyst.project.addMapLayer(QgsVectorLayer(str(here / "areas.geojson")), False)
    review.map_layers.group.addLayer(layer)
    review.close_dataset()
    analyst.settle()
    root = analyst.project.layerTreeRoot()
    assert (root.findGroups(), root.children()[0].layer()) == ([], layer)


def test_summary_leaves_the_split_counts_to_the_chart(ready):
    ready.run()
    summary = ready.review.summary.text()
    assert "35 patches in" in summary
    assert "train" not in summary  # a review decision would outdate the run's counts
