"""Jobs with sites, from the Build tab to Review."""

import shlex
import shutil

import numpy as np
import pytest
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QFileDialog

from patchmill import core
from patchmill.ui.build_tab import sharing
from support.analyst import CONTROL, until
from support.comparing import pixels
from support.inputs import box, write_vectors
from support.running import all_bytes
from support.sites import boxes_by_site, run_cli, site_names, splits_of, write_images, zones_of

NAMES = list("abcde")


def summary(analyst):
    return analyst.build.footer.summary.text().replace("\u00a0", " ").splitlines()


def drawn_patches(analyst):
    return len(analyst.build.grid.outlines.asGeometry().asMultiPolygon())


def contents(folder):
    """Return the splits and the sites' files, except the manifests, which record the map's CRS."""
    files = all_bytes(folder / "sites").items()
    return splits_of(folder), {name: data for name, data in files if "manifest" not in name}


def choose_from_menu(analyst, title):
    next(a for a in analyst.build.footer.menu.actions() if a.text().startswith(title)).trigger()
    analyst.settle()


@pytest.fixture
def scattered(analyst, here):
    """Put five distant images on the map, with a house and a shed on each, for detection."""
    columns = {name: 1000 * number for number, name in enumerate(NAMES)}
    shapes = [box(x + dx, 5, x + dx + 10, 15) for x in columns.values() for dx in (5, 40)]
    write_vectors(here / "huts.gpkg", shapes, kind=["house", "shed"] * len(NAMES))
    *analyst.images, analyst.huts = analyst.add(
        *reversed(write_images(here / "images", **columns)), here / "huts.gpkg"
    )
    analyst.settle()
    analyst.set(analyst.build.form, task="detection", sampler__patch_size=32)
    analyst.answer("everywhere")
    return analyst


@pytest.mark.parametrize("given_as", ["folder", "layers"])
def test_trees_give_12_sites_in_two_zones_and_903_boxes(analyst, here, data, given_as):
    trees, form = shutil.copytree(data / "trees", here / "trees"), analyst.build.form
    images = sorted(trees.glob("images/*.tif")) if given_as == "layers" else []
    analyst.add(*images, trees / "trees.geojson")
    analyst.settle()
    if images:
        analyst.click(form.widget("similar_images"))
    else:
        analyst.build.imagery.box.choose_folder(str(trees / "images"))

    analyst.set(form, task="detection")  # clicks 1 and 2
    analyst.set(form, point_box=10)  # click 3, and typing
    analyst.answer("everywhere")  # click 4
    assert summary(analyst)[0] == "12 sites in 2 CRSs"
    assert form.widget("files_as").currentText() == "Automatic: each is a site"
    analyst.run()  # click 5

    folder = here / "images_detection"
    assert zones_of(folder) == {"EPSG:26910", "EPSG:26911"}
    assert sum(boxes_by_site(folder).values()) == 903
    assert analyst.review.message.message.startswith("12 patches from 12 sites.")
    assert analyst.project.mapLayersByName("Sites")[0].featureCount() == 12


def test_review_decides_updates_audits_and_exports(scattered, here):
    analyst, review, folder = scattered, scattered.review, here / "images_detection"
    analyst.click(analyst.build.form.widget("similar_images"))
    analyst.run()
    gallery, before = review.browser.gallery, splits_of(folder)
    assert (gallery.model().rowCount(), set(before.values())) == (20, {"train", "val", "test"})
    assert {f["name"]: f["split"] for f in review.map_layers.footprints.getFeatures()} == before
    analyst.set(review.browser.filters.form, site=1)
    names = gallery.model().stringList()
    assert {name[:3] for name in names} == {"b__"}
    for row in (0, 1):
        analyst.click_row(gallery, row)
        analyst.press(Qt.Key.Key_X, on=gallery)
    analyst.press(Qt.Key.Key_Z, CONTROL, on=gallery)
    analyst.settle()
    del before[names[0]]
    assert splits_of(folder) == before

    untouched = {path: path.stat().st_mtime_ns for path in (folder / "sites/a").rglob("*.*")}
    analyst.huts.startEditing()
    analyst.huts.deleteFeature(5)
    until(review.update_banner.update_button.isVisible)
    assert review.update_banner.message.message == "Since it was made: 1 site changed (c)."
    analyst.click(review.update_banner.update_button)
    analyst.settle()
    analyst.huts.commitChanges()
    assert boxes_by_site(folder) == {"a": 2, "b": 1, "c": 1, "d": 2, "e": 2}
    assert splits_of(folder) == before
    assert {path: path.stat().st_mtime_ns for path in untouched} == untouched
    analyst.settle()
    assert not review.update_banner.update_button.isVisible()

    review.pages.setCurrentWidget(review.audit)
    analyst.click(review.audit.run_button)
    analyst.settle()
    assert "0 of 4 test patches touch a train patch" in review.audit.summary.text()
    review.pages.setCurrentIndex(review.pages.count() - 1)
    analyst.click(review.export.run_button)
    analyst.settle()
    assert "19 patches" in review.export.message.message


def test_tiles_stay_a_mosaic_until_one_lies_apart(analyst, here):
    form = analyst.build.form
    write_images(here / "images", a=0, b=64)
    analyst.build.imagery.box.choose_folder(str(here / "images"))
    analyst.set(form, sampler__patch_size=32)
    assert form.widget("files_as").currentText() == "Automatic: one mosaic"
    write_images(here / "images", c=640)
    analyst.set(form, sampler__patch_size=64)
    assert (summary(analyst)[0], summary(analyst)[1][:9]) == ("3 sites", "3 patches")
    analyst.run()
    assert site_names(here / "images_segmentation") == ["a", "b", "c"]

    analyst.go_to(analyst.build)
    choose_from_menu(analyst, "Make the Dataset Anew")
    assert "all its sites" in analyst.reply(analyst.build.confirmation, "Replace")
    analyst.go_to(analyst.build)
    analyst.set(form, files_as="mosaic")
    assert "holds a collection of sites" in analyst.build.footer.message.message


def test_a_group_of_distant_files_is_cut_as_sites_and_not_rendered(scattered, here):
    group = scattered.project.layerTreeRoot().addGroup("survey")
    for layer in scattered.images[:3]:
        group.addLayer(layer)
    scattered.set(scattered.build.form, imagery={"group": "survey"})
    scattered.run()
    assert site_names(here / "survey_detection") == ["e", "d", "c"]
    first = core.open_dataset(here / "survey_detection")[0]
    np.testing.assert_array_equal(first["image"], pixels(here / "images/e.tif")[:, :32, :32])


def test_selected_points_are_sites_and_a_failed_one_is_named(ready, here):
    analyst, area = ready, ready.area
    centres = [box(x, 20, x + 40, 60).centroid for x in (10, 80, 150, 900)]
    (plots,) = analyst.add(write_vectors(here / "plots.gpkg", centres, plot=[*"wme", "far"]))
    plots.selectByIds([1, 3, 4])
    analyst.set(area.form, kind="selection", layer=plots)
    analyst.click(area.form.widget("as_sites"))
    analyst.settle()
    assert analyst.build.footer.message.message == "Give the size of the square around each point."
    analyst.set(area.form, site_size=32)
    assert (summary(analyst)[0], drawn_patches(analyst)) == ("2 sites", 2)
    assert "1 site would get no patches:\n  far: " in analyst.build._patches_message.message
    assert analyst.build.labels.table.classes.class_names == ["house", "shed", "tree"]
    analyst.run()

    assert site_names(here / "rgb_plots_segmentation") == ["w", "e"]
    assert analyst.review.message.message.splitlines()[:2] == [
        "2 patches from 2 sites.",
        "Sites without patches: 1. They are listed under Sites.",
    ]
    assert analyst.review.sites.tree.topLevelItem(0).text(0).startswith("far: ")
    (failed,) = analyst.project.mapLayersByName("Sites without patches")[0].getFeatures()
    assert failed["site"] == "far"
    plots.selectByIds([1, 2, 3, 4])
    analyst.go_to(analyst.build)
    analyst.run()
    assert site_names(here / "rgb_plots_segmentation") == ["w", "e", "m"]


def test_a_failed_site_has_advice_for_the_dock_and_for_a_terminal(scattered, here):
    write_images(here / "images", unlabelled=9000)
    scattered.build.imagery.box.choose_folder(str(here / "images"))
    scattered.set(scattered.build.form, task="detection")
    scattered.answer("everywhere")
    scattered.run()
    (failed,) = scattered.project.mapLayersByName("Sites without patches")[0].getFeatures()
    assert failed["reason"].endswith("'Accept an empty result'.")
    assert scattered.review.sites.tree.topLevelItem(0).text(0).endswith(failed["reason"])
    assert "or set allow_empty." in run_cli("info", here / "images_detection")


@pytest.mark.parametrize("given_as", ["folder", "layers", "features"])
def test_sites_survive_a_recipe_and_a_project(scattered, here, monkeypatch, given_as):
    analyst, tab, path = scattered, scattered.build, str(here / "job.yaml")
    for name in ("getSaveFileName", "getOpenFileName"):
        monkeypatch.setattr(QFileDialog, name, lambda *_: (path, ""))
    if given_as == "layers":
        analyst.click(tab.form.widget("similar_images"))
    else:
        tab.imagery.box.choose_folder(str(here / "images"))
    if given_as == "features":
        centres = [box(x, 0, x + 32, 32).centroid for x in range(0, 5000, 1000)]
        (plots,) = analyst.add(write_vectors(here / "plots.gpkg", centres, code=NAMES))
        analyst.set(analyst.area.form, kind="layer", layer=plots, as_sites=True)
        analyst.set(analyst.area.form, site_name_field="code", site_size=32)
    analyst.settle()
    folder = tab.output.folder
    choose_from_menu(analyst, "Save Recipe")
    core.generate(core.load_recipe(path))
    assert site_names(folder) == NAMES
    expected = contents(folder)
    shutil.rmtree(folder)

    tab.restore({})
    analyst.area.form.restore({})
    choose_from_menu(analyst, "Load Recipe")
    assert tab.form["yaml"] == ""
    assert analyst.project.write(str(here / "project.qgs"))
    analyst.project.clear()
    assert analyst.project.read(str(here / "project.qgs"))
    analyst.run()
    assert contents(folder) == expected


def test_the_copied_command_names_each_layers_file(scattered, here):
    scattered.click(scattered.build.form.widget("similar_images"))
    words = shlex.split(sharing.command_line(scattered.build.job()))
    assert {f"IMAGERY_LAYERS={here}/images/{name}.tif" for name in NAMES} < set(words)
    assert "FILES_AS=auto" in words


def test_a_project_from_before_sites_keeps_its_mosaic(analyst, here):
    write_images(here / "images", a=0, b=640)
    analyst.build.restore(
        {"form": {"imagery": {"folder": str(here / "images")}, "sampler.patch_size": 64}}
    )
    analyst.run()
    assert (here / "images_segmentation/manifest.json").is_file()
