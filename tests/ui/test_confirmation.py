"""Run on a folder that holds a dataset updates it, and asks before anything is lost."""

import os
import shutil

from qgis.core import QgsFeature, QgsGeometry

from support.inputs import box, in_crs, write_vectors
from support.running import all_bytes, make, manifest, patchmill

FOLDER = "rgb_segmentation"


def statuses(analyst):
    table = analyst.review.table
    return dict(zip(table.manifest.names(), table.statuses, strict=True))


def shrink_area(analyst):
    analyst.area.set_shape(QgsGeometry.fromWkt(box(0, 0, 64, 64).wkt), analyst.image.crs())


def test_rerun_keeps_names_splits_class_ids_and_decisions(ready, here):
    ready.run()
    patchmill("review", here / FOLDER, "--reject", "patch_0000003")
    ready.go_to(ready.build)
    ready.run()
    before, classes = statuses(ready), ready.review.table.manifest.class_map
    assert before["patch_0000003.png"] == "rejected"

    ready.buildings.startEditing()
    (feature := QgsFeature(ready.buildings.fields()))["kind"] = "barn"
    shape = QgsGeometry.fromWkt(in_crs(box(5, 5, 20, 20), "EPSG:4326").wkt)
    feature.setGeometry(shape)
    assert ready.buildings.addFeature(feature)
    for _ in range(2):  # the second time, the dataset's recipe reads its snapshot
        ready.go_to(ready.build)
        ready.run()
        assert statuses(ready) == before
        assert ready.review.table.manifest.class_map == classes | {"barn": 4}
    assert not (here / FOLDER / "backup").exists()
    ready.buildings.rollBack()


def test_incompatible_job_lists_losses_and_offers_new_folder(ready, here):
    ready.run()
    patchmill("review", here / FOLDER, "--reject", "patch_0000003")
    before = all_bytes(here / FOLDER)
    ready.go_to(ready.build)
    ready.set(ready.build.form, sampler__patch_size=64)
    text = ready.run(reply="Cancel")
    for words in ("patch size", "35 patches", "splits", "1 review decision", f"{FOLDER}_2"):
        assert words in text

    ready.run(reply="New Folder")
    assert all_bytes(here / FOLDER) == before
    assert ready.review.table.manifest.folder == ready.build.output.folder == here / f"{FOLDER}_2"
    ready.go_to(ready.build)
    ready.set(ready.build.form, sampler__patch_size=16)
    ready.run(reply="Replace")
    assert manifest(here / f"{FOLDER}_2")["sampler"]["patch_size"] == 16


def test_removing_most_patches_needs_confirmation(ready, here):
    ready.run()
    before = all_bytes(here / FOLDER)
    ready.go_to(ready.build)
    shrink_area(ready)
    assert "of the 35 patches" in ready.run(reply="Cancel")
    assert all_bytes(here / FOLDER) == before
    ready.run(reply="Remove Them")
    assert {"patch_0000007.png", "patch_0000008.png"} < statuses(ready).keys()
    assert len(statuses(ready)) < 10


def test_changed_imagery_or_labels_need_confirmation(ready, here):
    ready.set(ready.build.form, output=str(here / "mine"))
    ready.run()
    before = all_bytes(here / "mine")
    later, others = ready.add(here / "later.tif", here / "later.geojson")
    ready.go_to(ready.build)
    ready.set(ready.build.form, imagery=later)
    assert "made from other imagery." in ready.run(reply="Cancel")
    ready.set(ready.build.form, imagery=ready.image, labels=others)
    ready.answer("everywhere")
    assert "made from other labels." in ready.run(reply="Cancel")
    assert all_bytes(here / "mine") == before
    ready.run(reply="Update")
    assert "features changed" in ready.review.message.message
    ready.go_to(ready.build)
    ready.run()


def test_dataset_made_by_script_keeps_its_split(ready, here):
    labels = {"path": "buildings.geojson", "label_field": "kind"}
    make(here, FOLDER, imagery="rgb.tif", labels=labels, split={"seed": 3})
    test = (here / FOLDER / "splits/test.txt").read_text()
    assert "split's settings have changed" in ready.run(reply="Cancel")
    ready.go_to(ready.build)
    ready.set(ready.build.form, split__seed=3)
    ready.run()
    assert (here / FOLDER / "splits/test.txt").read_text() == test


def test_moved_project_reruns_without_confirmation(analyst, here):
    (first := here / "first").mkdir()
    for name in ("rgb.tif", "buildings.geojson"):
        shutil.copy(here / name, first)
    analyst.project.setPresetHomePath("")
    assert analyst.project.write(str(first / "map.qgs"))
    analyst.add(first / "rgb.tif", first / "buildings.geojson")
    analyst.settle()
    analyst.set(analyst.build.form, sampler__patch_size=32)
    analyst.answer("everywhere")
    analyst.run()
    assert analyst.project.write()
    analyst.project.clear()

    moved = first.rename(here / "moved")
    os.utime(moved / "rgb.tif", (1e9, 1e9))
    before = all_bytes(moved / FOLDER)
    assert analyst.project.read(str(moved / "map.qgs"))
    analyst.settle()
    analyst.go_to(analyst.build)
    analyst.run()
    assert analyst.tabs.currentWidget() is analyst.review
    assert all_bytes(moved / FOLDER) == before


def test_menu_action_replaces_the_dataset(ready, here):
    ready.run()
    patchmill("split", here / FOLDER, "--seed", 5)
    old_split = (here / FOLDER / "splits/split.json").read_text()
    ready.go_to(ready.build)
    ready.build.footer.menu.actions()[3].trigger()
    assert "discards its 35 patches" in ready.reply(ready.build.confirmation, "Replace")
    assert (here / FOLDER / "splits/split.json").read_text() != old_split


def test_closing_project_dismisses_the_dialog(ready):
    ready.run()
    ready.go_to(ready.build)
    ready.build.footer.menu.actions()[3].trigger()
    ready.project.clear()
    assert (ready.build.confirmation.box, ready.build.footer.runner.is_busy) == (None, False)


def open_in_review(analyst, folder):
    analyst.go_to(analyst.review)
    analyst.review.picker.set(str(folder))
    analyst.settle()
    analyst.click(analyst.review.update_banner.update_button)
    analyst.settle()


def test_update_from_review_tab_also_asks(analyst, here):
    write_vectors(here / "own.gpkg", [box(0, 0, 200, 60)])
    job = {"imagery": "rgb.tif", "labels": {"path": "own.gpkg"}}
    folder = make(here, **job, sampler={"min_label_ratio": 0.01}).folder
    before = all_bytes(folder)
    write_vectors(here / "own.gpkg", [box(0, 0, 20, 20)])
    open_in_review(analyst, folder)
    assert "remove 13 of the 14" in analyst.reply(
        analyst.review.update_banner.confirmation, "New Folder"
    )
    assert all_bytes(folder) == before
    assert (analyst.review.table.manifest.folder.name, len(analyst.review.table)) == ("out_2", 1)


def test_review_tab_updates_labels_when_imagery_is_missing(analyst, here):
    write_vectors(here / "own.gpkg", [box(5, 5, 20, 20)], kind=["hut"])
    labels = {"path": "own.gpkg", "label_field": "kind"}
    folder = make(here, imagery="rgb.tif", labels=labels).folder
    (here / "rgb.tif").unlink()
    write_vectors(here / "own.gpkg", [box(5, 5, 20, 20), box(40, 5, 50, 20)], kind=["hut", "barn"])
    open_in_review(analyst, folder)
    assert manifest(folder)["target"]["class_map"] == {"hut": 1, "barn": 2}
