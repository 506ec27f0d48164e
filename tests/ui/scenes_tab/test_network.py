"""What the Scenes tab shows about the network. Only servers on loopback are tried."""

import pytest
from qgis.core import QgsCoordinateReferenceSystem, QgsRectangle

from patchmill.core.inspect import services
from patchmill.core.net.client import HttpRequest
from support.analyst import until
from support.scenes import CRS
from support.server import Response
from support.stac_server import AREA


@pytest.fixture
def tab(analyst, stac, monkeypatch):
    monkeypatch.setattr(services, "built_in_checks", dict)
    analyst.go_to(analyst.scenes)
    analyst.set(analyst.scenes.form, provider="aws_earth_search", catalogue=stac.stub_catalogue)
    return analyst.scenes


def test_check_network_says_what_is_wrong_and_can_be_stopped(analyst, tab, stac):
    stac.fail("", Response(200, b"{}", sent=1, stalls=True), 1)
    analyst.click(tab.check_button)
    until(lambda: stac.log)
    assert tab.check_button.text() == "Stop Checking"
    analyst.click(tab.check_button)
    assert (tab.check_button.text(), tab.message.message) == ("Check Network", "")
    stac.fail("", Response(407), 1)
    stac.fail("", Response(200, {"stac_version": "1.0.0"}))
    for expected in ("the proxy wants a valid login", f"Answered: {stac.stub_catalogue}."):
        analyst.click(tab.check_button)
        analyst.settle()
        assert expected in tab.message.message


def test_without_a_catalogue_the_built_in_services_are_tried(analyst, stac, monkeypatch):
    def check(path):
        return lambda client: client.send(HttpRequest(f"{stac.url}/{path}"))

    stac.fail("A", Response(200))
    stac.fail("", Response(503))
    monkeypatch.setattr(services, "built_in_checks", lambda: {name: check(name) for name in "ABCD"})
    analyst.go_to(analyst.scenes)
    analyst.click(analyst.scenes.check_button)
    analyst.settle()
    assert analyst.scenes.message.message.splitlines() == [
        *(f"{name}: FAILED: {stac.url}/{name} answered HTTP 503." for name in "BC"),
        "Also failed: D.",
        "Answered: A.",
    ]


def test_a_wait_is_shown_and_can_be_cancelled(analyst, tab, stac):
    stac.fail("search", Response(503, headers={"Retry-After": 290}))
    analyst.canvas.setDestinationCrs(QgsCoordinateReferenceSystem(CRS))
    analyst.canvas.setExtent(QgsRectangle(*AREA.buffer(500).bounds))
    analyst.click(analyst.area.rectangle.toggle_button)
    analyst.drag(AREA.bounds[:2], AREA.bounds[2:])
    analyst.click(tab.search_button)
    until(lambda: tab.runner.wait_label.isVisible() or not tab.runner.is_busy)
    expected = f"Trying again in 4 min 50 s: {stac.url} answered HTTP 503."
    assert tab.runner.wait_label.message == expected
    analyst.click(tab.runner.cancel_button)
    analyst.settle()
    assert not tab.runner.is_busy


def test_usgs_names_the_access_that_it_must_approve(analyst, tab):
    assert not tab.query.login_note.isVisible()
    analyst.set(tab.form, provider="usgs_ard")
    assert tab.query.login_note.isVisible()
    assert "must approve M2M access" in tab.query.login_note.message
