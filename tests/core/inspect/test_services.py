"""`patchmill doctor --network`. Every address that it knows is replaced by one on loopback."""

import json
import ssl

import pytest
import trustme

from patchmill.core.catalog.providers import cdse, earth_search, usgs_ard
from patchmill.core.host import Host
from patchmill.core.inspect import services
from patchmill.core.net import earth_engine
from patchmill.core.sources.products.settings import ZarrImagery
from patchmill.core.sources.xyz.service import NAMED_SERVICES
from support.fake_providers import LOGIN_PAGE, PlanetaryComputer
from support.running import patchmill
from support.scenes import sentinel
from support.server import Response, Server, free_port

ROOT = Response(200, {"stac_version": "1.0.0"})


@pytest.fixture
def problems(stac, monkeypatch):
    """Return a function that tries the built-in services, and returns their problems by name."""
    item = sentinel(stac, "2023-07-05", bands=["red"]).item
    PlanetaryComputer(stac).replace_real_service(monkeypatch)
    stac.routes["/stac/search"] = lambda _: Response(200, {"features": [item]})
    stac.routes |= {"/eopf": lambda _: ROOT, "/tiles": lambda _: Response(200, b"image")}
    for provider in (earth_search.EarthSearch, usgs_ard.UsgsArd, cdse.Cdse):
        monkeypatch.setattr(provider, "stac_url", stac.stub_catalogue)
    monkeypatch.setattr(usgs_ard, "M2M_URL", f"{stac.url}/m2m")
    monkeypatch.setattr(cdse, "TOKEN_URL", f"{stac.url}/openid")
    monkeypatch.setattr(earth_engine, "URL", f"{stac.url}/engine")
    monkeypatch.setattr(ZarrImagery, "default_catalog", f"{stac.url}/eopf")
    monkeypatch.setitem(NAMED_SERVICES, "esri_satellite", (f"{stac.url}/tiles", ""))
    monkeypatch.setenv("PATCHMILL_OVERPASS_URL", f"{stac.url}/secret/interpreter")
    return lambda: {s.name: s.problem for s in services.check_services(Host()) if s.problem}


def test_each_service_is_tried_once_and_its_problem_named(stac, problems):
    assert problems() == {}
    assert stac.requests("/files/")
    stac.log.clear()
    stac.fail("/sas/", Response(504))
    stac.fail("/eopf", LOGIN_PAGE)
    stac.fail("/interpreter", Response(403))
    found = problems()
    assert list(found) == ["Planetary Computer", "EOPF catalogue", "Overpass"]
    assert "HTTP 504" in found["Planetary Computer"]
    assert "a web page" in found["EOPF catalogue"]
    assert found["Overpass"] == f"127.0.0.1:{stac.server_port} answered HTTP 403"
    assert len(stac.requests("/sas/")) == 1


def test_the_command_tries_the_given_catalogues():
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    with Server({"/": lambda _: ROOT}) as good, Server(tls=tls) as inspected:
        urls = f"{good.url}?key=secret", inspected.url, f"http://127.0.0.1:{free_port()}"
        options = [f"--catalog={url}" for url in urls]
        printed = patchmill("doctor", "--network", *options, code=1)
        as_json = json.loads(patchmill("doctor", "--network", "--json", options[0]))
    assert f"{good.url}: answered in" in printed
    assert "If your network inspects TLS" in printed
    assert "no connection could be made" in printed
    assert "2 of 3 services failed" in printed
    assert "secret" not in printed
    assert [status["problem"] for status in as_json["network"]] == [None]
