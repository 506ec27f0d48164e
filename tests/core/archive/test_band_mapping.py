"""Archives of any STAC collection, through a band mapping."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
import shapely
from rasterio import Affine

from patchmill import core
from support.collections import cut_all, other, serve, stored
from support.inputs import write_vectors
from support.running import read_json
from support.scenes import CRS, UNCLEAR, pixels, uniform_sentinel
from support.stac_server import paths

SIDE, DAY = 64, "2023-06-01"
PLAIN = {"asset": "a", "scale": 1, "nodata": "none"}


def noise(dtype, *bands, seed=0):
    low = -500 if np.dtype(dtype).kind != "u" else 1
    return np.random.default_rng(seed).uniform(low, 250, (*bands, SIDE, SIDE)).astype(dtype)


def fetch(stac, bands, quality=None, *, collection="other", area=None, crs=CRS, **keys):
    path = write_vectors(stac.folder / "area.gpkg", [area or pixels(0, 0, SIDE, SIDE)], crs)
    keys["output"] = {"bands": list(bands)} | keys.get("output", {})
    options = {"stac_url": stac.stub_catalogue, "collection": collection, "files_url": stac.url}
    sensor = {"name": "custom", "bands": bands, "quality": quality}
    keys = {"provider": "stac", "aoi": {"path": path}, "provider_options": options} | keys
    return stac.fetch(sensors=[sensor], **keys)


def physical(values, scale=1, offset=0, nodata=None):
    return np.where(values == nodata, np.nan, values.astype("float64") * scale + offset)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-5)


def test_the_mapping_comes_before_the_item_and_the_item_before_the_file(stac):
    arrays = {key: noise("int16", seed=seed) for seed, key in enumerate("abcd")}
    for values in arrays.values():
        values[0], values[1], values[2] = -1, -2, -3
    in_file = {key: {"scales": [0.5], "offsets": [5], "nodata": -1} for key in arrays}
    declared = {"scale": 0.25, "offset": 7, "nodata": -2}
    in_item = {key: {"raster:bands": [declared]} for key in "bc"}
    in_item["d"] = {"nodata": -2, "bands": [{"raster:scale": 0.25, "raster:offset": 7}]}  # STAC 1.1
    other(stac, DAY, arrays, in_item=in_item, in_file=in_file)
    stated = {"asset": "c", "scale": 2, "offset": 0, "nodata": -3}
    fetched = fetch(stac, {"file": "a", "item": "b", "stated": stated, "newer": "d"})
    rules = [(0.5, 5, -1), (0.25, 7, -2), (2, 0, -3), (0.25, 7, -2)]
    expected = [physical(arrays[key], *rule) for key, rule in zip("abcd", rules, strict=True)]
    assert_close(stored(paths(fetched)[0]), expected)


@pytest.mark.parametrize(
    ("dtype", "quality", "clear", "cloud", "unusable"),
    [
        ("uint8", {"encoding": "classes", "cloud": [3, 4], "missing": [9]}, 0, 4, 9),
        ("int16", {"encoding": "bitmask", "cloud": [15], "missing": [1]}, 5, -32767, 2),
    ],
)
@pytest.mark.parametrize("encoding", ["float32", "native"])
def test_an_archive_cuts_alone_with_its_quality_band(
    stac, encoding, dtype, quality, clear, cloud, unusable
):
    image, qa = noise("int16", 3), np.full((SIDE, SIDE), clear, dtype)
    qa[:9], qa[9:12], image[:, 20] = cloud, unusable, -9999
    other(stac, DAY, {"image": image, "mask": qa})
    band = {"asset": "image", "nodata": -9999, "dtype": "int16"}
    bands = {"ndvi": band | {"band": 3, "scale": 0.01}, "LST": band | {"band": 1, "scale": 2}}
    fetched = fetch(stac, bands, quality | {"asset": "mask"}, output={"encoding": encoding})
    assert stored(paths(fetched)[0]).dtype == ("int16" if encoding == "native" else "float32")
    assert core.fetch_scenes(core.load_request(fetched.folder / "request.yaml")).new == 0

    moved = SimpleNamespace(folder=shutil.move(fetched.folder, stac.folder / "moved"))
    (moved.folder / "request.yaml").unlink()
    expected = np.array([physical(image[0], 2, 0, -9999), physical(image[2], 0.01, 0, -9999)])
    expected[:, qa != clear] = np.nan
    assert_close(cut_all(stac, moved, bands=["lst", "ndvi"])[1]["image"], expected)


def test_a_composite_joins_items_of_different_types_and_scales(stac):
    first, second, qa = noise("uint16"), noise("float64", seed=1), np.zeros((SIDE, SIDE), "uint8")
    second[:5] = np.nan
    declared = {"a": {"raster:bands": [{"scale": 0.1, "nodata": 0}]}}
    other(stac, DAY, {"a": first, "q": qa}, in_item=declared)
    other(stac, "2023-07-01", {"a": second, "q": qa + (np.arange(SIDE) > 40).astype("uint8")})
    quality = {"asset": "q", "encoding": "bits", "cloud": [0]}
    fetched = fetch(stac, {"height": "a"}, quality, temporal_mode="composite")
    second[:, 41:] = np.nan
    assert_close(stored(paths(fetched)[0])[0], np.nanmean([first * 0.1, second], axis=0))
    json.loads((fetched.folder / "manifest.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("baseline", "is_removed", "is_declared", "value"),
    [
        ("05.09", True, True, 500),  # Earth Search declares the offset that it has removed
        ("05.09", None, True, 1500),
        ("05.09", None, False, 1500),  # Planetary Computer declares none
        ("03.01", None, False, 500),
    ],
)
def test_mapped_sentinel_2_is_alike_in_every_baseline(
    stac, baseline, is_removed, is_declared, value
):
    properties = {"s2:processing_baseline": baseline, "earthsearch:boa_offset_applied": is_removed}
    scene = uniform_sentinel(stac, DAY, properties, red=value)
    if not is_declared:
        del scene.item["assets"]["red"]["raster:bands"]
    bands = {"red": {"asset": "red", "scale": 0.0001, "nodata": 0}}
    assert_close(stored(paths(fetch(stac, bands, collection="sentinel-2-l2a"))[0]), 0.05)


def test_an_unclear_offset_of_mapped_sentinel_2_must_be_stated(stac):
    uniform_sentinel(stac, DAY, UNCLEAR, red=500)
    red = {"asset": "red", "nodata": 0}
    with pytest.raises(core.PatchmillError, match="may or may not include ESA's offset"):
        fetch(stac, {"red": red}, collection="sentinel-2-l2a")
    fetched = fetch(stac, {"red": red | {"offset": 0}}, collection="sentinel-2-l2a")
    assert_close(stored(paths(fetched)[0]), 0.05)


def test_a_collection_in_degrees_keeps_its_pixels(stac):
    values, grid = noise("float32"), Affine(1 / 3600, 0, 15 - 1 / 7200, 0, -1 / 3600, 47 + 1 / 7200)
    other(stac, DAY, {"a": values}, grid=grid, crs="EPSG:4326")
    area = shapely.box(*grid * (0, SIDE), *grid * (SIDE, 0))
    fetched = fetch(stac, {"height": "a"}, area=area, crs="EPSG:4326")
    np.testing.assert_array_equal(stored(paths(fetched)[0])[0], values)


@pytest.mark.parametrize(
    ("name", "bands", "dtype", "scaling"),
    [
        ("pc_landsat-c2-l2_landsat-9", {"heat": "lwir11"}, "uint16", (0.00341802, 149)),
        ("pc_naip", {"nir": {"asset": "image", "band": 4, "nodata": 0}}, "uint8", (1, 0)),
        ("pc_sentinel-1-rtc", {"vv": "vv"}, "float32", (1, 0)),
    ],
)
def test_recorded_items_are_read_as_they_declare(data, stac, name, bands, dtype, scaling):
    item, (band,) = read_json(data / "stac-items" / f"{name}.json"), bands.values()
    key, number = (band, 1) if isinstance(band, str) else (band["asset"], band["band"])
    crs, whole = f"EPSG:{item['properties']['proj:epsg']}", item["properties"]["proj:shape"]
    middle = Affine.translation(whole[1] // 2, whole[0] // 2)
    grid, values = Affine(*item["properties"]["proj:transform"][:6]) * middle, noise(dtype, number)
    nodata = -32768 if dtype == "float32" else 0
    values[:, :3] = nodata
    item["assets"][key]["href"] = serve(stac, item["id"], key, values, grid, crs)["href"]
    stac.items.append(item)
    area = shapely.box(*grid * (0, SIDE), *grid * (SIDE, 0))
    time = {"years": [int(item["properties"]["datetime"][:4])]}
    fetched = fetch(stac, bands, collection=item["collection"], area=area, crs=crs, time=time)
    with rasterio.open(paths(fetched)[0]) as file:
        assert file.transform.almost_equals(grid)
        assert_close(file.read(1), physical(values[-1], *scaling, nodata))


@pytest.mark.parametrize(
    ("values", "band", "problem"),
    [
        (noise("uint16"), "a", "states no nodata and no scale.* scale: 1"),
        (noise("uint8"), "a", "states no nodata, .* nodata: none"),
        (noise("uint8", 3), PLAIN, "has 3 bands. In the mapping of x, give the number"),
        (noise("uint8"), PLAIN | {"band": 2}, "has 1 band"),
        (noise("uint8"), PLAIN | {"dtype": "int16"}, "holds uint8, not int16"),
    ],
)
def test_what_cannot_be_known_stops_the_run_until_it_is_stated(stac, values, band, problem):
    other(stac, DAY, {"a": values})
    with pytest.raises(core.PatchmillError, match=problem):
        fetch(stac, {"x": band})
    fetched = fetch(stac, {"x": PLAIN | {"band": 1}})
    assert_close(stored(paths(fetched)[0])[0], values.reshape(-1, SIDE, SIDE)[0])


def test_a_wrong_asset_and_an_unknown_pixel_size_are_named(stac):
    scene = other(stac, DAY, {"a": noise("uint8"), "b": noise("uint8")})
    with pytest.raises(core.PatchmillError, match="it has no asset A, only a, b"):
        fetch(stac, {"x": "A"})
    del scene.item["properties"]["proj:transform"]
    with pytest.raises(core.PatchmillError, match=r"no pixel size. Set grid\.resolution_m"):
        fetch(stac, {"x": PLAIN}, name="sizeless")


def test_an_archive_keeps_to_its_collection_and_mapping(stac):
    other(stac, DAY, {"a": noise("uint8")})
    fetch(stac, {"x": PLAIN})
    assert fetch(stac, {"x": PLAIN}).new == 0
    with pytest.raises(core.PatchmillError, match='"other" there and "another" here'):
        fetch(stac, {"x": PLAIN}, collection="another")
    with pytest.raises(core.PatchmillError, match=r"bands\.x\.scale is 1\.0 there"):
        fetch(stac, {"x": PLAIN | {"scale": 2}})


@pytest.mark.parametrize(
    ("bands", "keys", "problem"),
    [
        ({"a b": "a"}, {}, "'a b' is not a band's name"),
        ({"x": PLAIN | {"dtype": "uint8", "nodata": -1}}, {}, "uint8 cannot hold"),
        ({"x": "a"}, {"collection": None, "provider": "planetary_computer"}, "needs provider_opt"),
        ({"x": "a"}, {"output": {"encoding": "native"}}, "native needs the same integer dtype"),
        ({"x": "a"}, {"output": {"bands": ["red"]}}, "custom has no red. It has x"),
        ({"x": "a"}, {"quality": {"asset": "q", "encoding": "bits", "cloud": [32]}}, "no bit 32"),
        ({"x": "a"}, {"quality": {"asset": "q", "encoding": "classes"}}, "list the bits or"),
    ],
)
def test_a_bad_mapping_is_refused_before_any_search(stac, bands, keys, problem):
    with pytest.raises(core.PatchmillError, match=problem):
        fetch(stac, bands, **keys)
    assert not stac.log
