"""Sentinel-1 archives, from the catalogue to the patches."""

import numpy as np
import pytest
from rasterio import Affine

from patchmill import core
from support.collections import RADAR_NODATA, cut_all, radar, serve, stored
from support.fake_providers import PlanetaryComputer
from support.inputs import write_vectors
from support.running import manifest, patchmill, read_json
from support.scenes import CRS, pixels
from support.stac_server import paths, rows

TOP = np.s_[:40, :]
ASCENDING, DESCENDING = ("2023-06-01", "2023-06-13"), ("2023-06-05", "2023-06-17", "2023-07-11")


def fetch(stac, sensor="sentinel1", **keys):
    area = write_vectors(stac.folder / "area.gpkg", [pixels(0, 0, 128, 128)], CRS)
    keys["output"] = {"bands": ["vv", "vh"]} | keys.get("output", {})
    keys = {"aoi": {"path": area}, "provider_options": {"stac_url": stac.stub_catalogue}} | keys
    return stac.fetch(provider="planetary_computer", sensors=[sensor], **keys)


def power(scene):
    values = np.array([scene.arrays["vv"], scene.arrays["vh"]], "float64")
    return np.where(values == RADAR_NODATA, np.nan, values)


def decibels(values):
    return 10 * np.log10(values)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.fixture
def orbits(stac):
    """Serves both directions, of which the descending is brighter and has more dates."""
    return {
        "ascending": [
            power(radar(stac, day, empty=day == ASCENDING[0] and TOP)) for day in ASCENDING
        ],
        "descending": [power(radar(stac, day, "descending", mean=0.4)) for day in DESCENDING],
    }


def test_the_recorded_item_is_signed_and_read(data, stac):
    item = read_json(data / "stac-items" / "pc_sentinel-1-rtc.json")
    service, grid = PlanetaryComputer(stac), Affine(10, 0, 500_000, 0, -10, 3_380_000)
    stac.routes["/sentinel1-grd-rtc/"] = service.blob
    values = np.random.default_rng(0).gamma(4, 0.03, (2, 64, 64)).astype("float32")
    values[:, :9], values[:, 9] = RADAR_NODATA, 0
    for key, band in zip(("vv", "vh"), values, strict=True):
        serve(stac, "measurement", key, band, grid, nodata=RADAR_NODATA)
        folder = stac.files / "measurement"
        (folder / f"{key}.tif").rename(folder / f"iw-{key}.rtc.tiff")
    item["assets"]["vh"]["file:checksum"] = "1220" + "0" * 28  # bare hex, like a multihash
    item["properties"]["datetime"] = item["properties"]["start_datetime"]
    stac.items.append(item)
    square = pixels(2, 182_002, 66, 182_066)
    fetched = fetch(
        stac,
        aoi={"path": write_vectors(stac.folder / "sahara.gpkg", [square], CRS)},
        time={"years": [2024]},
        filters={"max_cloud_percent": 10, "clearest": 1},
        output={"decibels": True},
        provider_options=service.options | {"stac_url": stac.stub_catalogue},
    )
    (row,) = rows(fetched)
    assert (row["datetime"], row["patchmill"]["orbit"]) == (
        "2024-04-19T04:59:04.220006+00:00",
        "descending",
    )
    assert (row["provenance"]["extra"]["relative_orbit"], fetched.warnings) == (51, [])
    expected = np.where(values == RADAR_NODATA, np.nan, decibels(values.clip(1e-5)))
    assert_close(stored(paths(fetched)[0]), expected)
    (band, _) = manifest(fetched.folder)["bandSets"]["sentinel1"]["bands"]
    assert (band["role"], band["unit"]) == ("backscatter", "gamma-0 backscatter, dB")


@pytest.mark.parametrize("encoding", ["native", "float32"])
def test_a_scene_is_cut_as_power_or_in_decibels(stac, encoding):
    expected = power(radar(stac, "2023-06-01", empty=TOP))
    fetched = fetch(stac, output={"encoding": encoding})
    outcome, patch = cut_all(stac, fetched)
    assert_close(patch["image"], expected)
    assert not [warning for warning in outcome.warnings if "cloud" in warning]
    assert_close(cut_all(stac, fetched, backscatter="db")[1]["image"], decibels(expected))


def test_composites_average_power_and_keep_directions_apart(stac, orbits):
    keys = {"temporal_mode": "composite", "reduce": "mean", "output": {"decibels": True}}
    fetched = fetch(stac, **keys)
    assert [row["patchmill"]["orbit"] for row in rows(fetched)] == list(orbits)
    for path, (orbit, scenes) in zip(paths(fetched), orbits.items(), strict=True):
        expected = decibels(np.nanmean(scenes, axis=0))
        assert_close(stored(path), expected)
        assert_close(cut_all(stac, fetched, orbit=orbit, date=2023)[1]["image"], expected)

    mixed = fetch(stac, {"name": "sentinel1", "orbit": "mixed"}, name="mixed", **keys)
    expected = decibels(np.nanmean([*orbits["ascending"], *orbits["descending"]], axis=0))
    assert_close(cut_all(stac, mixed)[1]["image"], expected)


def test_radar_through_a_band_mapping_keeps_directions_apart_too(stac, orbits):
    options = {"stac_url": stac.stub_catalogue, "collection": "sentinel-1-rtc"}
    sensor = {"name": "custom", "bands": {"vv": "vv", "vh": "vh"}}
    fetched = fetch(stac, sensor, provider_options=options, temporal_mode="composite")
    for orbit, scenes in orbits.items():
        assert_close(cut_all(stac, fetched, orbit=orbit)[1]["image"], np.nanmedian(scenes, axis=0))


def test_another_catalogues_nodata_is_missing(stac):
    scene = radar(stac, "2023-06-01")
    for key, values in scene.arrays.items():
        values[TOP] = 0
        serve(stac, scene.id, key, values, scene.transform, nodata=0)
    expected = np.where(power(scene) == 0, np.nan, power(scene))
    assert_close(stored(paths(fetch(stac, output={"decibels": True}))[0]), decibels(expected))


def test_coarser_pixels_average_power(stac):
    expected = power(radar(stac, "2023-06-01")).reshape(2, 64, 2, 64, 2).mean(axis=(2, 4))
    fetched = fetch(stac, grid={"resolution_m": 20}, output={"decibels": True})
    assert_close(stored(paths(fetched)[0]), decibels(expected))


def test_a_time_stack_has_one_direction_and_combines_power(stac, orbits):
    fetched = fetch(stac, output={"decibels": True})
    summer = {"step": "month", "start": "2023-06-01", "end": "2023-07-31"}
    outcome, patch = cut_all(stac, fetched, **summer)
    first, second, july = orbits["descending"]
    assert_close(patch["image"], decibels(np.concatenate([(first + second) / 2, july])))
    assert any("Only the descending" in warning for warning in outcome.warnings)
    _, patch = cut_all(stac, fetched, orbit="ascending", backscatter="linear", **summer)
    assert_close(patch["image"][:2], np.nanmean(orbits["ascending"], axis=0))


def test_an_update_keeps_its_direction_when_the_archive_grows(stac, orbits):
    summer = {"step": "month", "start": "2023-06-01", "end": "2023-07-31"}
    before = cut_all(stac, fetch(stac), **summer)[1]["image"]
    for day in ("2023-08-01", "2023-08-13"):
        radar(stac, day)
    assert_close(cut_all(stac, fetch(stac), update=True, **summer)[1]["image"], before)


def test_a_change_pair_has_one_direction_and_one_unit(stac, orbits):
    fetched = fetch(stac)

    def pair(before, after):
        return cut_all(stac, fetched, pair=[before, after])[0]

    sources = manifest(pair({"date": "2023-06"}, {"date": "2023-07"}).folder)["patchmill"][
        "sources"
    ]
    assert [source["archive"]["orbit"] for source in sources.values()] == ["descending"] * 2
    with pytest.raises(core.PatchmillError, match="'ascending' before and 'descending' after"):
        pair({"date": ASCENDING[1]}, {"date": DESCENDING[2]})
    with pytest.raises(core.PatchmillError, match=r"linear power' before and .*dB' after"):
        pair({"date": DESCENDING[0]}, {"date": DESCENDING[2], "backscatter": "db"})
    pair({"date": ASCENDING[1], "orbit": "mixed"}, {"date": DESCENDING[2], "orbit": "mixed"})


def test_sites_in_different_units_are_not_merged(stac):
    radar(stac, "2023-06-01")
    fetched = fetch(stac)
    linear = cut_all(stac, fetched)[0].folder.rename(stac.folder / "linear")
    in_decibels = cut_all(stac, fetched, backscatter="db")[0].folder
    printed = patchmill("merge", stac.folder / "both", linear, in_decibels, code=1)
    assert "in different units" in printed


def test_scenes_are_chosen_by_orbit_and_polarisation(stac, orbits):
    radar(stac, "2023-06-25", bands=("hh", "hv"))
    fetched = fetch(stac, {"name": "sentinel1", "orbit": "ascending"})
    assert tuple(row["date"] for row in rows(fetched)) == ASCENDING
    assert "Scenes left out (it has no band vh, vv, only hh, hv): 1" in fetched.lines
    on_track = fetch(stac, {"name": "sentinel1", "relative_orbits": [51]}, name="track")
    assert tuple(row["date"] for row in rows(on_track)) == DESCENDING
    one_each = fetch(stac, name="few", filters={"clearest": 1})
    assert sorted(row["patchmill"]["orbit"] for row in rows(one_each)) == list(orbits)


@pytest.mark.parametrize(
    ("sensor", "output", "problem"),
    [
        ("sentinel1", {"bands": ["red"]}, "sentinel1 has no red. It has vv, vh, hh, hv"),
        ("sentinel1", {"indices": ["ndvi"]}, "output.indices: sentinel1 has no nir, red"),
        ("sentinel1", {"qa_band": True}, "has no quality band"),
        ("sentinel1", {"decibels": True, "encoding": "native"}, "decibels need"),
        ("hls", {"bands": ["red"], "decibels": True}, "decibels is for radar"),
        ({"name": "hls", "orbit": "ascending"}, {"bands": ["red"]}, "are for radar"),
    ],
)
def test_settings_that_do_not_suit_the_sensor_are_refused(stac, sensor, output, problem):
    with pytest.raises(core.PatchmillError, match=problem):
        fetch(stac, sensor, output=output)
