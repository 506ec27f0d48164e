"""Manual splits, the update banner and the audit page, after a run from the dock."""

from pathlib import Path

import numpy as np
import shapely
from qgis.core import QgsFeature, QgsGeometry, QgsVectorLayer

from support.analyst import until
from support.inputs import box, in_crs, write_vectors
from support.running import make, manifest, patchmill, read_json


def draw_label(layer, shape, kind):
    feature = QgsFeature(layer.fields())
    feature.setGeometry(QgsGeometry.fromWkt(in_crs(shape, layer.crs().authid()).wkt))
    feature["kind"] = kind
    layer.startEditing()
    assert layer.addFeature(feature)


def test_split_is_balanced_unless_polygons_set_it(ready, here):
    ready.run()
    record = here / "rgb_segmentation/splits/split.json"
    assert read_json(record)["strategy_used"] == "balanced"

    write_vectors(here / "held.gpkg", [box(0, 0, 64, 160)], note=["west"], use=["Test"])
    ready.go_to(ready.build)
    ready.set(ready.build.form, split_layer=ready.add(here / "held.gpkg")[0], split__gap=1)
    old_split = record.read_text()
    assert "split's settings have changed" in ready.run(reply="Cancel")
    assert record.read_text() == old_split
    ready.go_to(ready.build)
    ready.run(reply="Split Again")
    table = ready.review.table
    columns = np.array([entry["col"] for entry in table.manifest.entries])
    assert set(columns[table.statuses == "test"]) <= {0, 32}
    assert columns[table.statuses == "train"].min() >= columns[table.statuses == "test"].max() + 64


def test_review_notices_an_edit_and_updates_the_dataset(ready):
    ready.run()
    review, banner = ready.review, ready.review.update_banner
    statuses = list(review.table.statuses)
    assert not banner.update_button.isVisible()
    draw_label(ready.buildings, box(5, 5, 20, 20), "barn")
    ready.settle()
    assert banner.message.message == "Since it was made: 1 feature was added."

    ready.iface.setActiveLayer(ready.buildings)
    ready.click(banner.update_button)
    ready.settle()
    assert ready.iface.activeLayer() is ready.buildings
    assert review.message.message.startswith("1 feature was added: 1 patch changed")
    assert (review.table.classes[4], list(review.table.statuses)) == ("barn", statuses)
    assert not banner.update_button.isVisible()

    ready.buildings.rollBack()
    ready.go_to(ready.build)
    ready.click(ready.build.footer.run_button)
    ready.settle()
    assert review.message.message.startswith("1 feature was removed")


def test_dataset_made_outside_the_dock_is_updated_from_its_recipe(analyst, here):
    write_vectors(here / "own.gpkg", [box(5, 5, 20, 20)], kind=["hut"])
    folder = make(
        here, imagery="rgb.tif", labels={"path": "own.gpkg", "label_field": "kind"}
    ).folder
    (layer,) = analyst.add(here / "own.gpkg")
    analyst.go_to(analyst.review)
    analyst.review.picker.set(str(folder))
    analyst.settle()
    draw_label(layer, box(100, 100, 110, 110), "barn")
    layer.commitChanges()
    analyst.settle()
    analyst.click(analyst.review.update_banner.update_button)
    analyst.settle()
    assert manifest(folder)["target"]["class_map"] == {"hut": 1, "barn": 2}


def test_update_still_works_after_imagery_layer_is_removed(ready, here):
    ready.run()
    draw_label(ready.buildings, box(5, 5, 20, 20), "barn")
    assert ready.buildings.commitChanges()
    ready.go_to(ready.build)
    ready.set(ready.build.form, sampler__patch_size=64)  # an update cannot change this
    ready.go_to(ready.review)
    ready.settle()
    ready.project.removeMapLayer(ready.image.id())
    ready.settle()
    ready.click(ready.review.update_banner.update_button)
    ready.settle()
    assert "barn" in manifest(here / "rgb_segmentation")["target"]["class_map"]


def test_click_on_a_finding_zooms_to_it(ready):
    draw_label(ready.buildings, box(100.1, 100.1, 100.4, 100.4), "house")
    ready.run()
    page = ready.review.audit
    ready.review.pages.setCurrentWidget(page)
    ready.click(page.run_button)
    ready.settle()
    groups = {
        g.text(0): g for g in map(page.tree.topLevelItem, range(page.tree.topLevelItemCount()))
    }
    lost = next(group for title, group in groups.items() if title.startswith("Feature in no patch"))
    page.tree.setCurrentItem(lost.child(lost.childCount() - 1))
    view = ready.canvas.extent()
    assert "unsaved feature (house) covers no pixel's centre" in page.detail.message
    assert box(100, 100, 101, 101).distance(shapely.Point(view.center().x(), view.center().y())) < 1
    assert view.height() < 80
    assert "Feature in no patch" in Path(page.report).read_text("utf-8")
    assert isinstance(page.layer, QgsVectorLayer)


def test_review_reloads_external_changes_and_refuses_stale_decisions(ready):
    ready.run()
    review, folder = ready.review, ready.review.table.manifest.folder
    patchmill("review", folder, "--reject", "patch_0000003")
    until(lambda: review.table is not None and review.table.status(3) == "rejected", 10)
    ready.settle()

    ready.click_row(review.browser.gallery, 5)
    patchmill("split", folder, "--seed", "5")
    ready.click(review.browser.decision_bar.buttons["rejected"])
    ready.settle()
    assert "had changed on disk" in ready.iface.messages()[0]
    assert len(read_json(folder / "review.json")["patches"]) == 1
