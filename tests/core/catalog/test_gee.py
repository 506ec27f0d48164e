"""The provider gee: Google's own client, against a fake server that evaluates its expressions."""

import json
import subprocess
import sys
import time

import ee
import numpy as np
import pytest
import rasterio
from rasterio import Affine

from patchmill import core
from patchmill.core.archive.fetch import fetch
from patchmill.core.catalog.providers.gee import Gee
from patchmill.core.host import Host
from patchmill.core.net import client
from support.earth_engine import PROJECT, REFRESH_TOKEN, SENTINEL, refusal
from support.running import PATCHMILL, all_bytes, manifest, patchmill
from support.scenes import CRS, NORTH, WEST, corners, landsat, pixels, sentinel
from support.server import Response
from support.stac_server import paths, rows

NATIVE = {"encoding": "native", "qa_band": True}
FAULTS = {
    "429": refusal(429, "Too many concurrent aggregations."),
    "500": Response(500),
    "html": Response(200, b"<!DOCTYPE html><p>Log in"),
    "nonsense": Response(200, b"nonsense"),
    "cut off": lambda right: right._replace(sent=10),
    "stall": lambda right: right._replace(sent=10, stalls=True),
}


@pytest.fixture
def gee(engine):
    """Return the keys of a request."""

    def keys(**options):
        return {"provider": "gee", "provider_options": {"stac_url": engine.url} | options}

    return keys


def series(stac, engine, count):
    scenes = [sentinel(stac, f"2023-08-{day + 1:02}", bands=["red", "nir"]) for day in range(count)]
    for scene in scenes:
        engine.add_scene(scene)
    return scenes


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def assert_holds(path, scene, keys):
    assert np.array_equal(read(path), [scene.values_on(path, key) for key in keys])


def test_sentinel_2_keeps_its_pixels_and_needs_no_offset(stac, engine, gee):
    bands = ["red", "nir", "swir16"]
    scene = sentinel(stac, "2023-08-15", bands=bands, empty=np.s_[:150], clouds=[np.s_[200:220]])
    engine.add_scene(scene)
    family = [{"name": "sentinel2", "product_family": "esa_s2_l2a_harmonized"}]
    fetched = stac.fetch(
        **gee(gee_project=PROJECT), sensors=family, output=NATIVE | {"bands": bands}
    )
    assert_holds(*paths(fetched), scene, [*bands, "scl"])
    (row,) = rows(fetched)
    assert (row["datetime"], row["platform"]) == ("2023-08-15T10:07:54.167Z", "Sentinel-2A")
    assert row["eo:cloud_cover"] == scene.item["properties"]["eo:cloud_cover"]
    assert row["files"][0]["bandScaleOffset"]["red"] == [0.0001, 0]
    assert row["provenance"]["collection"] == SENTINEL
    assert row["provenance"]["generation_time"] == "2023-11-14T22:13:20.000Z"
    assert manifest(fetched.folder)["request"]["provider_options"] == ["gee_project", "stac_url"]
    assert not ee.data.is_initialized()


def test_a_dark_pixel_of_zero_is_observed_and_has_an_index(stac, engine, gee):
    scene = sentinel(stac, "2023-08-15", bands=["red", "nir"], empty_band="nir")
    with pytest.MonkeyPatch.context() as patch:  # this 0 is a value, and not masked
        patch.setattr(np.ma, "masked_equal", lambda values, _: np.ma.array(values))
        engine.add_scene(scene)
    (path,) = paths(stac.fetch(**gee(), output={"indices": ["ndvi"]}), "indices")
    assert ((read(path) >= -1) & (read(path) < -0.99)).all()


@pytest.mark.parametrize(("baseline", "offset"), [("05.09", -0.1), ("03.01", 0)])
def test_a_collection_that_is_not_harmonised_has_esas_offset(stac, engine, gee, baseline, offset):
    scene = sentinel(stac, "2023-08-15", properties={"s2:processing_baseline": baseline})
    engine.add_scene(scene, "COPERNICUS/S2_SR")
    (path,) = paths(stac.fetch(**gee(collection="COPERNICUS/S2_SR")))
    assert read(path)[0] == pytest.approx(scene.values_on(path, "red") / 1e4 + offset, abs=1e-6)


def test_each_landsat_has_its_own_band_numbers(stac, engine, gee):
    scenes = [landsat(stac, f"2023-08-0{number}", number=number) for number in (4, 5, 7, 8, 9)]
    for scene in scenes:
        scene.arrays["qa_pixel"][50:60] = 0  # which the service masks
        engine.add_scene(scene)
        scene.arrays["qa_pixel"][50:60] = 1
    output = NATIVE | {"bands": ["blue", "green", "red", "nir", "swir1", "swir2"]}
    fetched = stac.fetch(**gee(), sensors=["landsat"], output=output)
    for scene, path, row in zip(scenes, paths(fetched), rows(fetched), strict=True):
        assert_holds(path, scene, scene.arrays)
        assert row["platform"] == scene.item["properties"]["platform"]
        assert row["provenance"]["upstream_product_id"].endswith("_20240101_02_T1")
        assert row["files"][0]["bandScaleOffset"]["red"] == [2.75e-05, -0.2]


@pytest.mark.parametrize(
    "keys",
    [
        {"temporal_mode": "annual_composite", "filters": {"pixel_cloud_mask": True}},
        {"filters": {"max_cloud_percent": 20}, "grid": {"crs": "EPSG:3035", "resolution_m": 25}},
    ],
)
def test_the_imagery_equals_that_from_files(stac, engine, gee, keys):
    for day, clouds in enumerate(([], [np.s_[100:300]], [np.s_[:, 200:220]])):
        scene = sentinel(stac, f"2023-08-1{day}", clouds=clouds, empty=np.s_[:, :120])
        engine.add_scene(scene)
    from_gee = paths(stac.fetch(**gee(), **keys))
    from_files = paths(
        stac.fetch("files", provider_options={"stac_url": stac.stub_catalogue}, **keys)
    )
    assert len(from_gee) == (2 if "grid" in keys else 1)
    for first, second in zip(from_gee, from_files, strict=True):
        assert np.array_equal(read(first), read(second), equal_nan=True)


def test_search_filters_by_area_and_whole_days_and_follows_pages(stac, engine, gee, monkeypatch):
    monkeypatch.setattr(Gee, "page_size", 2)
    scenes = series(stac, engine, 7)
    engine.add_scene(sentinel(stac, "2023-08-03", tile="33TXM", corner=(WEST + 9000, NORTH)))
    del engine.collections[SENTINEL][2].info["bands"]
    fetched = stac.fetch(**gee(), time={"start_date": "2023-08-02", "end_date": "2023-08-06"})
    assert [row["itemId"] for row in rows(fetched)] == [scenes[i].id for i in (1, 3, 4, 5)]
    assert fetched.lines[1:] == ["Records that are malformed: 1"]
    assert len(engine.requests("value:compute")) == 3


def test_band_origin_is_added_to_its_transform(stac, engine, gee):
    scene = sentinel(stac, "2023-08-15", empty=np.s_[:, :200])
    for band in engine.add_scene(scene)["bands"]:
        left = 2000 // band["crs_transform"][0]
        band.update(origin=[left, 0], dimensions=[2 * left, 3 * left])
    assert_holds(*paths(stac.fetch(**gee(), output=NATIVE)), scene, ["red", "nir", "scl"])


def test_requests_keep_under_the_size_limit(stac, engine, gee):
    """One strip of this area is wider than the service allows, and has over 48 MiB."""
    red = np.random.default_rng(0).integers(1, 9000, (512, 33_000), "uint16")
    at = Affine(1, 0, WEST, 0, -1, NORTH)
    engine.add(f"{SENTINEL}/wide", "2023-08-15", CRS, {"B4": (red, at)})
    area = corners(pixels(0, 0, 33_000, 512, size=1))
    keys = {"aoi": area, "grid": {"resolution_m": 1}}
    (path,) = paths(stac.fetch(**gee(), **keys, output={"encoding": "native", "bands": ["red"]}))
    with rasterio.open(path) as dataset:
        top, left = dataset.index(WEST + 0.5, NORTH - 0.5)
        assert np.array_equal(
            dataset.read(1, window=((top, top + 512), (left, left + 33_000))), red
        )


def test_a_tall_window_is_split_too(stac, engine, gee, monkeypatch):
    (scene,) = series(stac, engine, 1)
    engine.most_bytes = 100_000
    assert "Total request size" in stac.fetch("whole", **gee()).warnings[0]
    monkeypatch.setattr("patchmill.core.catalog.providers.gee.MAX_BYTES", engine.most_bytes)
    assert_holds(*paths(stac.fetch(**gee(), output=NATIVE)), scene, ["red", "nir", "scl"])


@pytest.mark.parametrize("fault", FAULTS)
def test_transient_error_uses_no_attempt(stac, engine, gee, monkeypatch, fault):
    monkeypatch.setattr(client, "TIMEOUTS", (30, 2 if fault == "stall" else 30))
    (scene,) = series(stac, engine, 1)
    for where in ("discovery", "algorithms", "value:compute", "computePixels"):
        engine.fail(where, FAULTS[fault], 1)
    engine.fail("token", FAULTS[fault], int(fault != "nonsense"))
    fetched = stac.fetch(**gee(), output=NATIVE, max_attempts=1)
    assert_holds(*paths(fetched), scene, ["red", "nir", "scl"])
    assert not any(pending.times_left for pending in engine.faults)


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        (Response(404, b"<html>"), "HTTP 404"),
        (refusal(400, "User memory limit exceeded."), "HTTP 400: User memory limit exceeded"),
        (FAULTS["500"], "HTTP 500"),
        (FAULTS["html"], "a web page"),
        (lambda right: right._replace(body=right.body[:500]), "are damaged"),
    ],
)
def test_a_failed_scene_says_why_and_is_tried_again(stac, engine, gee, fault, text):
    scenes = series(stac, engine, 2)
    keys = gee() | {"output": {"bands": ["red"], "encoding": "native"}, "workers": 1}
    engine.fail("computePixels", fault, 1 if "HTTP 4" in text else 2 * 4)  # bands, tries
    fetched = stac.fetch(**keys, max_attempts=1)
    assert (fetched.new, text in rows(fetched, "failed")[0]["error"]) == (1, True)
    fetched = stac.fetch(**keys)
    assert (fetched.new, fetched.complete) == (1, True)
    assert_holds(paths(fetched)[0], scenes[0], ["red"])


@pytest.mark.parametrize("where", ["token", "algorithms", "value:compute", "computePixels"])
def test_cancel_ends_a_stalled_call(stac, engine, gee, where):
    """Without cancel, it would outlast the time that a test is given."""
    series(stac, engine, 1)
    engine.fail(where, FAULTS["stall"])

    class CancellingHost(Host):
        def is_cancelled(self):
            return bool(engine.requests(where))

    with pytest.raises(core.CancelledError):
        fetch(core.load_request(stac.request(**gee())), CancellingHost())
    engine.faults.clear()
    assert stac.fetch(**gee()).new == 1


def test_a_killed_run_resumes_and_writes_no_token(stac, engine, gee):
    first, _ = series(stac, engine, 2)
    request = stac.request(**gee(), workers=1)
    printed = patchmill("scenes", "plan", request)
    assert "2 scenes on 2 dates" in printed
    engine.fail("computePixels", lambda right: right, 3)
    engine.fail("computePixels", FAULTS["stall"])
    with subprocess.Popen([*PATCHMILL, "scenes", "run", request]) as process:
        while len(engine.requests("computePixels")) < 6:
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    engine.faults.clear()
    engine.log.clear()
    engine.fail("computePixels", lambda _: refusal(400, f"Bad {engine.tokens[-1]}"))
    printed += patchmill("scenes", "run", stac.request(**gee(), max_attempts=1), code=3)
    written = all_bytes(stac.folder / "scenes")
    assert "Bad <redacted>" in printed
    assert not [secret for secret in engine.secrets if secret in printed + str(written)]
    engine.faults.clear()
    assert stac.fetch(**gee()).counts["acquired"] == 2
    assert not [request for request in engine.log if first.id.encode() in request.body]


def test_a_denied_token_is_renewed_once_and_then_the_run_stops(stac, engine, gee):
    series(stac, engine, 3)
    engine.fail("value:compute", lambda _: (engine.tokens.clear(), refusal(401, "Expired."))[1], 1)
    assert stac.fetch(**gee()).new == 3
    assert len(engine.requests("token")) == 2
    engine.fail("computePixels", refusal(401, "Expired."))
    with pytest.raises(core.StoppedError, match=r"refused the login.*earthengine authenticate"):
        stac.fetch("other", **gee())
    assert core.open_archive(stac.folder / "other").status()["byStatus"] == {"pending": 3}


def test_stored_login_and_its_project_are_used(stac, engine, gee, monkeypatch):
    series(stac, engine, 1)
    monkeypatch.setattr(ee.oauth, "TOKEN_URI", f"{engine.url}/token")
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    with pytest.raises(core.RecipeError, match=r"needs a login.*earthengine authenticate"):
        stac.fetch(**gee())
    stored = stac.folder / "home/.config/earthengine/credentials"
    stored.parent.mkdir(parents=True)
    stored.write_text(json.dumps({"refresh_token": "1//revoked"}))
    with pytest.raises(core.RecipeError, match=r"Set provider_options\.gee_project"):
        stac.fetch(**gee())
    with pytest.raises(core.StoppedError, match="expired or was revoked") as caught:
        stac.fetch(**gee(gee_project=PROJECT))
    assert "1//" not in str(caught.value)
    stored.write_text(json.dumps({"refresh_token": REFRESH_TOKEN, "project": PROJECT}))
    assert stac.fetch(**gee()).new == 1
    monkeypatch.setenv("GEE_PROJECT", "another")
    with pytest.raises(core.StoppedError, match="another is not registered"):
        stac.fetch(**gee())
    assert stac.fetch(**gee(gee_project=PROJECT)).complete


def test_the_metadata_server_is_asked_only_on_request(stac, engine, gee, monkeypatch):
    series(stac, engine, 1)
    engine.act_as_metadata_server(monkeypatch)
    assert stac.fetch("with a key", **gee()).new == 1
    for key_file in (str(stac.folder / "home/absent.json"), ""):
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", key_file)
        with pytest.raises(core.RecipeError, match=r"needs a login.*PATCHMILL_GEE_MACHINE_LOGIN"):
            stac.fetch(**gee())
    assert engine.requests("^/($|computeMetadata)") == []
    monkeypatch.setenv("PATCHMILL_GEE_MACHINE_LOGIN", "1")
    assert stac.fetch(**gee()).new == 1
    assert engine.requests("computeMetadata/.*/token")


def test_another_user_of_the_client_keeps_its_project(stac, engine, gee):
    series(stac, engine, 1)
    engine.tokens.append("theirs")
    login = ee.data.credentials_lib.Credentials("theirs", token_uri=f"{engine.url}/token")
    ee.data.initialize(login, cloud_api_base_url=engine.url, project=PROJECT)
    assert stac.fetch(**gee()).new == 1
    assert ee.ImageCollection(SENTINEL).size().getInfo() == 1
    assert engine.log[-1].headers["Authorization"] == "Bearer theirs"


def test_setup_problems_are_reported_before_any_request(stac, engine, gee, monkeypatch):
    elsewhere = stac.request(**gee(stac_url="https://elsewhere.invalid"))
    assert "would send your login" in patchmill("scenes", "validate", elsewhere)
    with pytest.raises(core.RecipeError, match="gee has no use for files_url"):
        stac.fetch(**gee(files_url=engine.url))
    monkeypatch.setitem(sys.modules, "ee", None)
    with pytest.raises(core.RecipeError, match="pip install earthengine-api"):
        stac.fetch(**gee())
    assert engine.log == []


@pytest.mark.parametrize(
    ("where", "body", "text"),
    [
        ("token", b"nonsense", "sent no token"),
        ("discovery", {}, "does not describe itself"),
        ("value:compute", {"result": 3}, "no list of images"),
    ],
)
def test_unexpected_response_is_a_service_error(stac, engine, gee, where, body, text):
    engine.fail(where, Response(200, body))
    with pytest.raises(core.ServiceError, match=text):
        stac.fetch(**gee())
