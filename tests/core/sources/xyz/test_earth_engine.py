"""Earth Engine tiles: Google's client against a local fake that evaluates its expressions."""

import sys

import numpy as np
import pytest
from rasterio import Affine

from patchmill import core
from patchmill.core.net import client
from support.comparing import assert_same_dataset, pixels
from support.earth_engine import PROJECT, SENTINEL, refusal
from support.running import all_bytes, make, manifest, patchmill, run, write_recipe
from support.server import Response
from support.tiles import TILE_TRANSFORM, ZOOM, X, Y, region

RGB = {"bands": ["B4", "B3", "B2"], "max": 255}
JUNE = {"collection": SENTINEL, "start": "2023-06-01", "end": "2023-07-01", "vis": RGB}
DAYS = {"05-31": 0, "06-01": 20, "06-10": 5, "06-20": 21, "06-30": 0, "07-01": 0}  # % cloud
SHAPE, SECOND_TILE = (256, 512), f"/{X + 1}/{Y}$"
LANDSAT = "LANDSAT/LC08/C02/T1_L2"
# mapcv has no setting for the URL, and the client would also ask Google for deprecation notices.
MAPCV_ON_LOOPBACK = """
import functools, importlib.metadata, sys, ee
url = sys.argv.pop(1)
login = ee.data.credentials_lib.Credentials("mapcv", token_uri=url + "/token")
ee.deprecation.InitializeDeprecatedAssets = lambda: None
ee.Initialize = functools.partial(ee.Initialize, credentials=login, url=url)
importlib.metadata.entry_points(group="console_scripts")["mapcv"].load()()
"""


@pytest.fixture
def days(engine):
    """Fill the fake service, and return each day's RGB and cloud score over two tiles."""
    images, rng = {}, np.random.default_rng(0)
    for day, cloud in DAYS.items():
        rgb, score = rng.integers(1, 256, (3, *SHAPE)), rng.integers(0, 5, SHAPE) / 4
        bands = {
            name: (values, TILE_TRANSFORM) for name, values in zip(RGB["bands"], rgb, strict=True)
        }
        time_and_crs = f"2023-{day}T10:00", "EPSG:3857"
        engine.add(
            f"{SENTINEL}/{day}", *time_and_crs, bands, CLOUDY_PIXEL_PERCENTAGE=cloud, SNOW=-cloud
        )
        engine.add(f"{LANDSAT}/{day}", *time_and_crs, bands, CLOUD_COVER=cloud)
        scores = {"cs_cdf": (score, TILE_TRANSFORM)}
        engine.add(f"GOOGLE/CLOUD_SCORE_PLUS/V1/S2_HARMONIZED/{day}", *time_and_crs, scores)
        images[day] = rgb, score
    return images


@pytest.fixture
def job(engine, days):
    def keys(block=JUNE, **imagery):
        imagery |= {"type": "xyz", "zoom": ZOOM, "earth_engine": {"url": engine.url} | block}
        area = region(30, 40, 400, 200)
        return {"region": area, "imagery": imagery, "sampler": {"patch_size": 256}}

    return keys


def joined_image(folder):
    images = [pixels(folder / entry["files"]["image"]) for entry in manifest(folder)["patches"]]
    return np.hstack(images).transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("keys", "selected_days", "join"),
    [
        ({"max_cloud": 20}, ["06-01", "06-10", "06-30"], np.median),
        ({"max_cloud": 5, "collection": LANDSAT, "reducer": "mean"}, ["06-10", "06-30"], np.mean),
        ({"start": None, "end": "2023-06-10", "reducer": "min"}, ["05-31", "06-01"], np.min),
        ({"start": "2023-06-30", "end": None, "reducer": "max"}, ["06-30", "07-01"], np.max),
        ({"reducer": "mosaic"}, ["06-30"], np.max),
        ({"max_cloud": 0, "cloud_property": "SNOW"}, list(DAYS)[1:5], np.median),
    ],
)
def test_composite_reduces_the_selected_images(job, days, tmp_path, keys, selected_days, join):
    make(tmp_path, **job(JUNE | keys))
    expected = join([days[day][0] for day in selected_days], axis=0)
    assert np.abs(joined_image(tmp_path / "out") - expected).max() <= 0.5


def test_cloud_score_plus_masks_pixels(job, days, tmp_path):
    make(tmp_path, **job(JUNE | {"end": "2023-06-02", "cloud_score_plus": 0.5}))
    rgb, score = days["06-01"]
    assert np.array_equal(joined_image(tmp_path / "out"), rgb * (score >= 0.5))
    summary = manifest(tmp_path / "out")["patches"][0]["summary"]
    assert summary["empty_ratio"] == pytest.approx((score[:, :256] < 0.5).mean())


@pytest.mark.parametrize(
    "block",
    [
        JUNE | {"max_cloud": 20, "cloud_score_plus": 0.5},
        JUNE | {"vis": RGB | {"min": [0, 20, 40], "gamma": 1.4}, "reducer": "mosaic"},
        {
            "image": f"{SENTINEL}/06-10",
            "vis": {"bands": ["B3"], "min": 9, "max": 99, "palette": ["red", "#008000"]},
        },
    ],
)
def test_dataset_matches_mapcv(engine, job, tmp_path, block):
    keys = job(block | {"project": PROJECT}, cache=False) | {"split": {"strategy": "spatial"}}
    make(tmp_path, **keys)
    del keys["imagery"]["earth_engine"]["url"]
    engine.tokens.append("mapcv")
    recipe = write_recipe(tmp_path, keys, "theirs")
    run(sys.executable, "-c", MAPCV_ON_LOOPBACK, engine.url, "-q", "generate", recipe, "-y")
    assert_same_dataset(tmp_path / "out", tmp_path / "theirs")
    ours, theirs = (manifest(tmp_path / name)["sources"][0] for name in ("out", "theirs"))
    assert ours["fingerprint"] == theirs["fingerprint"]
    assert len({request.json["fileFormat"] for request in engine.requests(r"maps\?")}) == 1


def test_image_outside_the_area_still_fills_its_part_of_a_tile(engine, job, tmp_path):
    at = TILE_TRANSFORM * Affine.translation(500, 0)
    bands = dict.fromkeys(RGB["bands"], (np.full((256, 12), 77), at))
    engine.add(f"{SENTINEL}/edge", "2023-06-30T11:00", "EPSG:3857", bands)
    make(tmp_path, **job(JUNE | {"reducer": "mosaic"}))
    assert (joined_image(tmp_path / "out")[..., 500:] == 77).all()


def test_run_resumes_with_a_new_map_and_writes_no_secret(engine, job, tmp_path, cache):
    engine.fail(SECOND_TILE, lambda _: refusal(404, f"No map {list(engine.maps)}"))
    printed = patchmill("generate", write_recipe(tmp_path, job()), code=1)
    printed += patchmill("generate", write_recipe(tmp_path, job(policy="ignore")))
    secrets = engine.secrets
    engine.faults.clear()
    engine.maps.clear()
    engine.log.clear()
    printed += patchmill("generate", tmp_path / "out/recipe.yaml")
    assert engine.requests("/tiles/") == engine.requests(SECOND_TILE) != []
    printed += patchmill("card", tmp_path / "out")
    written = all_bytes(tmp_path / "out") | all_bytes(cache)
    assert not [secret for secret in secrets + engine.secrets if secret in printed + str(written)]
    assert "Copernicus Sentinel data" in (card := written["README.md"].decode())
    assert "Google Earth Engine" in card
    make(tmp_path, "whole", **job(cache=False))
    assert np.array_equal(joined_image(tmp_path / "out"), joined_image(tmp_path / "whole"))


def test_map_identity_depends_on_settings_but_not_on_project(engine, job, tmp_path):
    make(tmp_path, **job())
    make(tmp_path, "same", **job(JUNE | {"project": PROJECT}))
    assert len(engine.requests("/tiles/")) == 2
    darker = job(JUNE | {"vis": RGB | {"max": 300}})
    with pytest.raises(core.DatasetError, match="imagery"):
        make(tmp_path, **darker)
    make(tmp_path, "darker", **darker)
    assert joined_image(tmp_path / "darker").max() < joined_image(tmp_path / "out").max()


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        (Response(404), "HTTP 404"),
        (Response(429), "HTTP 429"),
        (Response(500), "HTTP 500"),
        (Response(200, b"<html>"), "a web page"),
        (Response(200, {}), "names no map"),
        (lambda response: response._replace(sent=10), "truncated"),
        (lambda response: response._replace(sent=10, stalls=True), "did not answer"),
    ],
)
def test_failed_map_request_is_reported(engine, job, tmp_path, monkeypatch, fault, text):
    monkeypatch.setattr(client, "TIMEOUTS", (30, 1 if text == "did not answer" else 30))
    engine.fail(r"maps\?", fault)
    with pytest.raises(core.ServiceError, match=f"No map of {SENTINEL} could be made.*{text}"):
        make(tmp_path, **job())


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ({"image": "A/B"}, "either image or collection"),
        ({"image": "A/B", "collection": None}, "only a collection takes start, end"),
        ({"end": "2023-06-01"}, "later than start"),
        ({"collection": "A/B", "max_cloud": 9}, "needs the cloud_property"),
        ({"collection": LANDSAT, "cloud_score_plus": 0.6}, "for Sentinel-2"),
        ({"vis": {"bands": ["B4", "B3"]}}, "one name, or three"),
        ({"vis": RGB | {"palette": ["red"]}}, "palette is for one band"),
        ({"vis": RGB | {"min": [1, 2]}}, "min takes one number"),
        ({"vis": {"bands": ["B4"], "palette": [8000]}}, "in quotes"),
        ({"vis": {"bands": ["B99"]}}, "Band 'B99' not found"),
        ({"collection": "A/B"}, "asset 'A/B' not found"),
        ({"start": "2020-01-01", "end": "2021-01-01"}, "has no image of this area"),
        ({"project": "another"}, "another is not registered"),
        ({"project": "My Project"}, "id of a Google Cloud project"),
        ({"url": "https://elsewhere.invalid"}, "earth_engine.url would send your login"),
    ],
)
def test_invalid_settings_are_reported(job, tmp_path, keys, text):
    with pytest.raises(core.PatchmillError, match=text):
        make(tmp_path, **job(JUNE | keys))
