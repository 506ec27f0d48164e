"""The Scenes tab, against a local STAC server."""

import numpy as np
import pytest
from qgis.core import QgsCoordinateReferenceSystem, QgsPointXY, QgsRasterLayer, QgsRectangle
from qgis.PyQt.QtCore import Qt

from patchmill import core
from support.analyst import CONTROL
from support.collections import other, radar
from support.earth_engine import PROJECT
from support.plots import serve_plots, write_plots
from support.scenes import CRS, NORTH, WEST, sentinel
from support.server import Response
from support.sites import splits_of
from support.stac_server import AREA

DAYS = ("2023-06-01", "2023-07-01", "2023-08-01", "2023-10-01")


@pytest.fixture
def tab(analyst, stac):
    for day in DAYS:
        sentinel(stac, day)
    analyst.canvas.setDestinationCrs(QgsCoordinateReferenceSystem(CRS))
    analyst.canvas.setExtent(QgsRectangle(*AREA.buffer(500).bounds))
    analyst.go_to(analyst.scenes)
    form = analyst.scenes.form
    analyst.set(form, provider="aws_earth_search", catalogue=stac.catalogue, cloud=100)
    analyst.set(form, start="2023-01-01", end="2023-12-31", bands=["blue", "green", "red", "nir"])
    return analyst.scenes


def search(analyst):
    analyst.click(analyst.area.rectangle.toggle_button)
    analyst.drag(AREA.bounds[:2], AREA.bounds[2:])
    analyst.click(analyst.scenes.search_button)
    analyst.settle()


def fetch(analyst, button=None):
    analyst.click(button or analyst.scenes.fetch_button)
    analyst.settle()


def column(tab, index):
    return [row.text(index) for row in tab.list.rows]


def test_search_tick_fetch_and_build(analyst, tab, stac, here):
    analyst.click(tab.search_button)
    assert tab.message.message.startswith("Choose an area first")
    analyst.set(tab.form, has_season=True)
    search(analyst)
    assert column(tab, 0) == list(DAYS[:3])
    assert stac.requests("/files/") == []

    analyst.click_row(tab.list, 0, column=1)
    analyst.click_row(tab.list, 2, CONTROL, column=1)
    assert sorted(f["date"].toString("yyyy-MM-dd") for f in tab.list.layer.selectedFeatures()) == [
        DAYS[0],
        DAYS[2],
    ]
    analyst.press(Qt.Key.Key_Space, on=tab.list)
    assert tab.total_label.text().startswith("2 of 3 ticked: about")
    fetch(analyst)
    assert column(tab, 3) == ["Fetched", "", "Fetched"]
    assert [row["date"] for row in core.open_archive(here / "sentinel2").items()] == [
        DAYS[0],
        DAYS[2],
    ]
    assert sum(isinstance(x, QgsRasterLayer) for x in analyst.project.mapLayers().values()) == 2

    tab.list.layer.selectByExpression(f"\"date\" = to_date('{DAYS[2]}')")
    assert [row.text(0) for row in tab.list.selectedItems()] == [DAYS[2]]
    analyst.click(tab.build_button)
    analyst.settle()
    assert (analyst.tabs.currentWidget(), analyst.build.form["date"]) == (analyst.build, DAYS[2])
    analyst.set(analyst.build.form, archive__cloud_buffer=30, archive__mask_snow=True)
    assert analyst.build.job().parameters["CLOUD_BUFFER"] == 30
    analyst.run()
    manifest = analyst.review.table.manifest
    assert manifest.sources[0].bands == ["blue", "green", "red", "nir"]
    assert manifest.source_notes("image")["archive"]["mask_snow"]


def test_radar_is_fetched_in_decibels_and_built_from_the_chosen_date(analyst, tab, stac, here):
    for day, direction in zip(DAYS, ("ascending", "descending", "descending"), strict=False):
        radar(stac, day, direction, side=400)
    analyst.set(tab.form, provider="planetary_computer", catalogue=stac.stub_catalogue)
    analyst.set(tab.form, sensor="sentinel1", decibels=True)
    assert (tab.form["bands"], tab.form.is_shown("cloud")) == (["vv", "vh"], False)
    search(analyst)
    assert column(tab, 2) == ["Asc.", "Desc.", "Desc."]
    analyst.click(tab.tick_all)
    fetch(analyst)
    analyst.click_row(tab.list, 0, column=1)
    analyst.click(tab.build_button)
    analyst.settle()
    assert analyst.build.form.is_shown("archive.orbit")
    analyst.run()
    dataset = core.open_dataset(here / "sentinel1_segmentation")
    assert np.nanmedian(dataset[0]["image"]) == pytest.approx(-10.3, abs=0.2)


def test_another_collection_is_fetched_through_its_band_mapping(analyst, tab, stac):
    values = np.arange(400 * 400, dtype="uint16").reshape(400, 400)
    other(stac, DAYS[0], {"a": values, "q": np.zeros((400, 400), "uint8")})
    analyst.set(tab.form, catalogue=stac.stub_catalogue, sensor="custom")
    search(analyst)
    assert "give the collection and its band mapping" in tab.message.message
    mapping, quality = "height: {asset: a, nodata: 0}", "asset: q\nencoding: bitmask\ncloud: [1]"
    analyst.set(tab.form, collection="other", band_mapping=mapping, quality_band=quality)
    analyst.click(tab.search_button)
    analyst.settle()
    analyst.click(tab.tick_all)
    fetch(analyst)
    assert "states no scale" in tab.message.message
    analyst.set(tab.form, band_mapping=mapping.replace("}", ", scale: 0.5}"))
    fetch(analyst)
    assert column(tab, 3) == ["Fetched"]
    (layer,) = (x for x in analyst.project.mapLayers().values() if isinstance(x, QgsRasterLayer))
    assert 30_000 < layer.renderer().contrastEnhancement().maximumValue() < 2**15


def test_failed_scene_shows_reason_and_can_be_retried(analyst, tab, stac):
    search(analyst)
    stac.fail("20230701", Response(404, b""))
    analyst.click(tab.tick_all)
    fetch(analyst)
    assert column(tab, 3) == ["Fetched", "Failed", "Fetched", "Fetched"]
    analyst.click_row(tab.list, 1, column=1)
    assert "404" in tab.message.message

    stac.faults.clear()
    fetch(analyst, tab.retry_button)
    assert (column(tab, 3), tab.retry_button.isVisible()) == (["Fetched"] * 4, False)


def test_changed_settings_need_new_search_or_new_folder(analyst, tab, here):
    search(analyst)
    analyst.click(tab.tick_all)
    fetch(analyst)
    analyst.set(tab.form, store="year")
    fetch(analyst)
    assert len(list(core.open_archive(here / "sentinel2_2").items())) == 1

    analyst.set(tab.form, start="2023-12-01")
    assert not tab.fetch_button.isEnabled()
    analyst.click(tab.search_button)
    analyst.settle()
    assert tab.message.message.startswith("No scenes match")
    assert tab.list.layer is None


def test_login_row_is_shown_only_for_providers_that_need_it(analyst, tab):
    assert not tab.form.is_shown("login")
    analyst.set(tab.form, provider="usgs_ard")
    assert (tab.form.is_shown("login"), tab.form["sensor"]) == (True, "landsat")
    assert tab.form.widget("bands").findData("rededge1") < 0


def test_earth_engine_asks_for_a_project_and_fetches(analyst, tab, stac, engine, here):
    engine.add_scene(sentinel(stac, DAYS[0]))
    assert not tab.form.is_shown("project")
    analyst.set(tab.form, provider="gee", catalogue=engine.url, project="another")
    assert not tab.form.is_shown("login")
    search(analyst)
    assert "another is not registered" in tab.message.message
    analyst.set(tab.form, project=PROJECT)
    analyst.click(tab.search_button)
    analyst.settle()
    analyst.click(tab.tick_all)
    fetch(analyst)
    assert column(tab, 3) == ["Fetched"]
    assert next(core.open_archive(here / "sentinel2").items())["provenance"]["provider"] == "gee"


def test_sites_are_fetched_without_a_search_and_shown(analyst, stac, here):
    plots = serve_plots(stac, 6, 2, always_cloudy=[3], bands=["blue", "green", "red"])
    (layer,) = analyst.add(write_plots(here, plots, seen=["2023"] * 6)["path"])
    analyst.go_to(tab := analyst.scenes)
    analyst.set(tab.form, provider="aws_earth_search", catalogue=stac.stub_catalogue)
    analyst.set(analyst.area.form, kind="layer", layer=layer.id(), as_sites=True, site_size=640)
    analyst.set(tab.form, site_date_field="seen", bands=["red", "green", "blue"])
    assert not tab.form.is_shown("start")
    fetch(analyst)

    assert tab.message.message.startswith("1 site without imagery:\n  plot_3: all its scenes")
    shown = [
        node.layer() for node in analyst.project.layerTreeRoot().findGroup("sentinel2").children()
    ]
    outlines, zone_33, _ = shown
    assert [f["id"] for f in outlines.getFeatures() if f["status"] != "acquired"] == ["plot_3"]
    for plot in (plots["plot_1"], plots["plot_5"]):
        corner = QgsPointXY(WEST + 10 * plot.col + 5, NORTH - 10 * plot.row - 5)
        value, _ = zone_33.dataProvider().sample(corner, 1)
        assert value == pytest.approx(plot.values("blue")[0, 0, 0] / 10_000)

    analyst.click(tab.build_button)
    analyst.settle()
    assert analyst.tabs.currentWidget() is analyst.build


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_field_plots_go_from_scenes_to_review(analyst, stac, here, task):
    plots = serve_plots(stac, 9, 2, always_cloudy=[3], bands=["red"])
    crops, biomass = ["maize", "wheat", "rice"] * 3, [1.5 * number for number in range(9)]
    columns = {"crop": crops, "biomass": biomass, "seen": ["2023"] * 9}
    (layer,) = analyst.add(write_plots(here, plots, **columns)["path"])
    analyst.go_to(tab := analyst.scenes)
    analyst.set(tab.form, provider="aws_earth_search", catalogue=stac.stub_catalogue)
    analyst.set(analyst.area.form, kind="layer", layer=layer.id(), as_sites=True, site_size=640)
    analyst.set(tab.form, site_date_field="seen", bands=["red"])
    fetch(analyst)
    fetch(analyst, tab.build_button)
    analyst.set(analyst.build.form, task=task)
    analyst.set(analyst.build.form, point_diameter=30)
    if task == "classification":
        analyst.answer("features")
    analyst.run()

    assert analyst.review.message.message.startswith("8 patches from 8 sites.")
    assert analyst.review.browser.gallery.model().rowCount() == 8
    (folder,) = here.glob(f"*_{task}")
    dataset = core.open_dataset(folder)
    for sample in dataset:
        number, target = list(plots).index(sample["site"]), sample["target"]
        np.testing.assert_allclose(sample["image"], plots[sample["site"]].values("red") / 1e4, 1e-6)
        if task == "classification":
            assert dataset.classes[int(target)] == crops[number]
        else:
            assert {*target[~np.isnan(target)]} == {target[32, 32]} == {biomass[number]}
    assert set(splits_of(folder).values()) == {"train", "val", "test"}
