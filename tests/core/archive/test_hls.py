"""HLS archives. No served item is on record, so the items are synthetic."""

import numpy as np
import pytest
import rasterio
import shapely

from support.collections import HLS_CLEAR, HLS_NODATA, HLS_WATER, cut_all, hls, stored
from support.inputs import write_vectors
from support.running import read_json
from support.scenes import CRS, pixels
from support.stac_server import paths, rows

TOP, LEFT = np.s_[:10, :], np.s_[:, :30]
RED_NIR_SWIR1 = {"S30": ("B04", "B8A", "B11"), "L30": ("B04", "B05", "B06")}


def fetch(stac, area=None, crs=CRS, sensor="hls", **keys):
    path = write_vectors(stac.folder / "area.gpkg", [area or pixels(0, 0, 64, 64, 30)], crs)
    keys["output"] = {"bands": ["red", "nir", "swir1"]} | keys.get("output", {})
    keys |= {"aoi": {"path": path}, "provider_options": {"stac_url": stac.stub_catalogue}}
    return stac.fetch(provider="planetary_computer", sensors=[sensor], **keys)


def raw(scene):
    return np.array([scene.arrays[key] for key in RED_NIR_SWIR1[scene.id[4:7]]])


def reflectance(scene):
    return np.where(
        np.isin(scene.arrays["Fmask"], (HLS_CLEAR, HLS_WATER)), raw(scene) / 1e4, np.nan
    )


@pytest.mark.parametrize("qa_band", [False, True])
def test_both_collections_are_stored_as_int16_and_cut_without_cloud(stac, qa_band):
    scenes = [hls(stac, "2023-06-01", "L30", cloud=TOP), hls(stac, "2023-06-03", cloud=LEFT)]
    fetched = fetch(stac, output={"encoding": "native", "qa_band": qa_band})
    for scene, path, row in zip(scenes, paths(fetched), rows(fetched), strict=True):
        with rasterio.open(path) as file:
            assert (file.dtypes[0], file.nodata, file.scales[0]) == ("int16", HLS_NODATA, 0.0001)
        np.testing.assert_array_equal(stored(path)[:3], raw(scene))
        assert row["validFraction"] == 62 / 64
        _, patch = cut_all(stac, fetched, date=row["date"])
        np.testing.assert_allclose(patch["image"], reflectance(scene), atol=1e-6)


@pytest.mark.filterwarnings("ignore:All-NaN")
def test_a_composite_joins_both_instruments(stac):
    scenes = [
        hls(stac, "2023-06-01", "L30", cloud=TOP),
        hls(stac, "2023-06-01", cloud=LEFT),
        hls(stac, "2023-06-11"),
    ]
    (path,) = paths(fetch(stac, temporal_mode="composite"))
    expected = np.nanmedian([reflectance(scene) for scene in scenes], axis=0)
    np.testing.assert_allclose(stored(path), expected, atol=1e-6)


def test_cloud_is_measured_from_fmask_and_platforms_are_chosen(stac):
    hls(stac, "2023-06-01", "L30", cloud=LEFT)
    hls(stac, "2023-06-03")
    kept = hls(stac, "2023-06-09", "L30", cloud=TOP)
    sensor = {"name": "hls", "platforms": ["landsat-9"]}
    (row,) = rows(fetch(stac, sensor=sensor, filters={"max_cloud_percent": 30}))
    assert (row["itemId"], row["patchmill"]["areaCloudPercent"]) == (kept.id, round(1000 / 62, 2))


@pytest.mark.parametrize("kind", ["S30", "L30"])
@pytest.mark.parametrize("stated_code", [None, 32719])
def test_a_southern_tile_without_an_epsg_code_keeps_its_pixels(data, stac, kind, stated_code):
    header = read_json(data / "products/hls/HLS.L30.T19LBJ.2020239T144556.v2.0.B01.header.json")
    template = read_json(data / f"stac-items/stand-ins/pc_hls2-{kind.lower()}_collection.json")
    west, north = header["transform"][2::3]
    place = {"tile": "19LBJ", "crs": header["crs_wkt"], "corner": (west, north)}
    scene = hls(stac, "2023-06-01", kind, keys=template["item_assets"], cloud=TOP, **place)
    scene.item["properties"]["proj:epsg"] = stated_code
    assert scene.item["collection"] == template["id"]
    fetched = fetch(stac, shapely.box(west, north - 1920, west + 1920, north), "EPSG:32619")
    with rasterio.open(paths(fetched)[0]) as file:
        assert (file.crs.to_epsg(), file.transform, fetched.warnings) == (
            32619,
            scene.transform,
            [],
        )
    np.testing.assert_allclose(cut_all(stac, fetched)[1]["image"], reflectance(scene), atol=1e-6)
