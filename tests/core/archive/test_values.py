"""An archive's default values: its quality band, defects, overpasses and offsets."""

import hashlib

import numpy as np
import pytest
import rasterio
from rasterio import Affine

from patchmill import core
from support.collections import cut_all
from support.running import manifest
from support.scenes import BARE, CLEAR, CLOUD, UNCLEAR, corners, landsat, pixels, uniform_sentinel
from support.stac_server import paths, rows

SPOT = np.s_[20:30, 20:30]
COMPOSITE = {"temporal_mode": "composite"}


@pytest.fixture
def fetch(stac):
    def fetch(**keys):
        options = {"stac_url": stac.stub_catalogue} | keys.pop("provider_options", {})
        defaults = {"aoi": corners(pixels(4, 4, 60, 60)), "max_attempts": 1}
        return stac.fetch(provider_options=options, **defaults | keys)

    return fetch


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


def spot(inside, outside):
    values = np.full((64, 64), outside)
    values[SPOT] = inside
    return values


def test_the_quality_band_gets_a_file_of_its_own(stac, fetch):
    scene = uniform_sentinel(stac, "2023-08-13", red=spot(8000, 300), nir=3000, scl=spot(CLOUD, 4))
    fetched = fetch(output={"indices": ["ndvi"]})

    (row,), (bands,), (qa,) = rows(fetched), paths(fetched), paths(fetched, "qa")
    assert [file["bandSet"] for file in row["files"]] == ["bands", "indices", "qa"]
    assert row["files"][-1]["sha256"] == hashlib.sha256(qa.read_bytes()).hexdigest()
    np.testing.assert_array_equal(read(qa), [scene.values_on(qa, "scl")])
    asked = [scene.values_on(bands, key) / 1e4 for key in ("red", "nir")]
    np.testing.assert_allclose(read(bands), asked, rtol=1e-6)
    assert manifest(fetched.folder)["bandSets"]["sentinel2"]["qa"][0]["name"] == "scl"

    qa.unlink()
    assert core.open_archive(fetched.folder).verify() == [f"{row['files'][-1]['path']} is missing."]
    assert (fetch(output={"indices": ["ndvi"]}).new, qa.is_file()) == (1, True)


def test_a_catalogue_without_a_quality_band_gives_scenes_but_no_default_composite(stac, fetch):
    del uniform_sentinel(stac, "2023-08-13", red=300, nir=3000).item["assets"]["scl"]
    fetched = fetch()
    assert [file["bandSet"] for file in rows(fetched)[0]["files"]] == ["bands"]
    assert any("no quality band" in line for line in fetched.warnings)
    with pytest.raises(core.EmptyError, match="it has no band scl"):
        fetch(**COMPOSITE, output={"dir": "composite"})


def test_an_index_is_in_range_and_missing_only_at_defects(stac, fetch):
    red, nir = np.random.default_rng(0).integers(900, 1100, (2, 64, 64))
    red[40:44], esa = 65535, {"earthsearch:boa_offset_applied": None}
    scene = uniform_sentinel(stac, "2023-08-13", esa, red=red, nir=nir, scl=spot(1, 6))
    (path,) = paths(fetch(output={"indices": ["ndvi"]}), "indices")
    (ndvi,) = read(path)
    is_defective = (scene.values_on(path, "scl") == 1) | (scene.values_on(path, "red") == 65535)
    np.testing.assert_array_equal(np.isnan(ndvi), is_defective)
    assert 0.9 < np.nanmax(abs(ndvi)) <= 1


@pytest.mark.parametrize("grid", [{}, {"resolution_m": 30}, {"crs": "EPSG:3035"}])
@pytest.mark.parametrize(
    ("red", "scl", "keys"),
    [
        (65535, CLEAR, {}),
        (64535, CLEAR, {}),
        (30000, 1, COMPOSITE | {"filters": {"pixel_cloud_mask": False}}),
        (8000, CLOUD, COMPOSITE),
    ],
)
def test_no_bad_pixel_is_kept_or_smeared(stac, fetch, grid, red, scl, keys):
    uniform_sentinel(stac, "2023-08-13", red=spot(red, 300), nir=3000, scl=spot(scl, CLEAR))
    values = read(*paths(fetch(grid=grid, **keys)))[0]
    np.testing.assert_allclose(values[~np.isnan(values)], 0.03, rtol=1e-6)
    assert 0.01 < np.isnan(values).mean() < 0.1


def test_an_overpass_counts_once_and_its_tiles_fill_each_other(stac, fetch):
    uniform_sentinel(stac, "2023-06-01", red=1000, nir=1)
    uniform_sentinel(stac, "2023-07-01", tile="33TWM", red=spot(0, 4000), nir=1)
    uniform_sentinel(stac, "2023-07-01", tile="33TWL", red=4000, nir=1)
    uniform_sentinel(stac, "2023-07-01", tile="33TWK", red=spot(0, 4000), nir=1)
    np.testing.assert_allclose(read(*paths(fetch(**COMPOSITE, reduce="mean")))[0], 0.25, rtol=1e-6)


def test_landsat_rows_are_one_overpass_across_midnight_but_the_next_orbit_is_another(stac, fetch):
    times = ("2023-07-01T23:59:50Z", "2023-07-02T00:00:14Z", "2023-07-02T01:38:00Z")
    scenes = [
        landsat(stac, time[:10], name=name, side=32, properties={"datetime": time})
        for name, time in zip("BAC", times, strict=True)
    ]
    (path,) = paths(fetch(**COMPOSITE, sensors=["landsat"], provider="planetary_computer"))
    expected = np.mean([scene.values_on(path, "red") for scene in scenes[::2]], axis=0)
    np.testing.assert_allclose(read(path)[0], expected * 2.75e-05 - 0.2, atol=1e-6)


def test_unchanged_ground_has_the_same_bits_in_every_baseline(stac, fetch):
    ground = np.random.default_rng(0).integers(1, 5000, (64, 64))
    records = {"03.01": (False, 0), "04.00": (None, 1000), "05.09": (True, 0)}
    for day, (baseline, (flag, shift)) in enumerate(records.items(), 1):
        record = {"s2:processing_baseline": baseline, "earthsearch:boa_offset_applied": flag}
        uniform_sentinel(stac, f"2023-08-0{day}", record, red=ground + shift, nir=ground + shift)
    first, *others = map(read, paths(fetch()))
    np.testing.assert_array_equal(others, [first, first])


def test_each_band_has_the_scale_that_its_record_or_its_file_declares(stac, fetch):
    scene = uniform_sentinel(stac, "2023-08-13", red=300, nir=3000)
    scene.item["assets"]["red"]["raster:bands"] = [{"scale": 0.001}]
    del scene.item["assets"]["nir"]["raster:bands"]
    profile = {"crs": scene.crs, "transform": scene.transform * Affine.scale(64), "count": 1}
    path = stac.files / scene.id / "nir.tif"
    with rasterio.open(path, "w", width=1, height=1, dtype="uint16", **profile) as file:
        file.scales = [0.0002]
        file.write(np.full((1, 1, 1), 3000, "uint16"))
    np.testing.assert_allclose(read(*paths(fetch()))[:, 9, 9], [0.3, 0.6], rtol=1e-6)


@pytest.mark.parametrize("shift", [0, 1000])
def test_a_desert_scene_gets_its_offset_from_another_or_fails(stac, fetch, shift):
    desert = {"red": 3000 + shift, "nir": 3500 + shift, "scl": BARE}
    uniform_sentinel(stac, "2023-08-13", UNCLEAR, **desert)
    uniform_sentinel(stac, "2023-08-18", UNCLEAR, **desert)
    uniform_sentinel(stac, "2023-08-23", red=4000 - 2 * shift, nir=3500, scl=CLOUD)
    failed = rows(fetch(), "failed")
    assert ["provider_options.offset" in row["error"] for row in failed] == [True, True]

    known = uniform_sentinel(stac, "2023-06-01", red=3100, nir=3600, scl=BARE)
    fetched = fetch(retry_failed=True)
    for row, path in list(zip(rows(fetched), paths(fetched), strict=True))[1:3]:
        np.testing.assert_allclose(read(path)[:, 9, 9], [0.3, 0.35], rtol=1e-6)
        assert row["provenance"]["extra"]["sr_offset_decision"]["scenes"] == [known.id]


def test_scenes_that_disagree_decide_no_offset_but_the_user_can(stac, fetch):
    uniform_sentinel(stac, "2023-08-13", UNCLEAR, red=4000, nir=4000, scl=BARE)
    for day, value in (("2023-08-08", 3000), ("2023-08-18", 4000)):
        uniform_sentinel(stac, day, red=value, nir=value, scl=BARE)
    assert fetch().failed == 1
    fetched = fetch(retry_failed=True, provider_options={"offset": -0.1})
    np.testing.assert_allclose([read(path)[0, 9, 9] for path in paths(fetched)], [0.3, 0.3, 0.4])


def test_a_stack_counts_each_overpass_once_and_a_date_keeps_it_whole(stac, fetch):
    times = {
        "33TWM": ("2023-06-10T23:59:55Z", "sentinel-2a", spot(0, 4000)),
        "33TWL": ("2023-06-11T00:00:09Z", "sentinel-2a", 4000),
        "33TXM": ("2023-06-20T00:10:00Z", "sentinel-2a", 1000),
        "33TXL": ("2023-06-20T00:20:00Z", "sentinel-2b", 2000),
    }
    for tile, (time, platform, red) in times.items():
        record = {"datetime": time, "platform": platform}
        uniform_sentinel(stac, time[:10], record, tile=tile, red=red, nir=1)
    fetched = fetch()
    np.testing.assert_allclose(cut_all(stac, fetched, step="year")[1]["image"][0, :50], 0.2, 1e-6)
    whole = cut_all(stac, fetched, date="2023-06-10")[1]["image"][0, :50]
    np.testing.assert_allclose(whole, 0.4, 1e-6)
