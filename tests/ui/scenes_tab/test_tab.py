"""The Scenes tab, against a local STAC server."""

import pytest
from qgis.core import QgsCoordinateReferenceSystem, QgsRasterLayer, QgsRectangle
from qgis.PyQt.QtCore import Qt

from patchmill import core
from support.analyst import CONTROL
from support.earth_engine import PROJECT
from support.scenes import CRS, sentinel
from support.server import Response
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
    analyst.run()
    assert analyst.review.table.manifest.sources[0].bands == ["blue", "green", "red", "nir"]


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
