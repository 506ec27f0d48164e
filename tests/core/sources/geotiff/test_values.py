"""A raster's scale, offset, band names and quality mask, and folders with one file per band."""

import numpy as np
import pytest
from rasterio import Affine

from patchmill import core
from patchmill.core.sources.geotiff.images import list_images
from support.inputs import TRANSFORM, noise, write_raster
from support.running import all_bytes, make, manifest

STORED = noise(3, "uint16", (32, 32))
SCL = np.where(np.arange(32)[:, None] < 8, 9, 4).repeat(32, axis=1).astype("uint16")


def cut(folder, path="a.tif", **keys):
    """Return the first patch, and the names of its bands."""
    outcome = make(folder, imagery={"path": path, **keys}, overwrite=True)
    names = manifest(outcome.folder)["sources"][0]["bands"]
    return core.open_dataset(outcome.folder)[0]["image"], names


def declare(**attributes):
    return lambda dataset: [setattr(dataset, key, value) for key, value in attributes.items()]


def write_scaled(path, offset=0.0, col=0):
    stored = STORED + round(-offset * 1e4)
    edit = declare(scales=[1e-4] * 3, offsets=[offset] * 3)
    write_raster(path, stored, TRANSFORM * Affine.translation(col, 0), edit=edit)


def test_declared_scales_give_one_unit_across_a_mosaic(tmp_path):
    write_scaled(tmp_path / "tiles/a.tif")
    write_scaled(tmp_path / "tiles/b.tif", -0.1, col=32)
    first, second = (i["image"] for i in core.open_dataset(make(tmp_path, imagery="tiles").folder))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, STORED / 1e4, rtol=1e-6)


def test_dataset_of_stored_values_keeps_them(tmp_path):
    write_scaled(tmp_path / "tiles/a.tif")
    folder = make(tmp_path, imagery={"path": "tiles", "values": "stored"}).folder
    before = all_bytes(folder / "Images")
    assert "already complete" in make(tmp_path, imagery="tiles").lines[0]
    write_scaled(tmp_path / "tiles/b.tif", col=32)
    make(tmp_path, imagery="tiles", update=True)
    assert before.items() < all_bytes(folder / "Images").items()
    np.testing.assert_array_equal(core.open_dataset(folder)[1]["image"], STORED)


def test_update_follows_a_new_scale(tmp_path):
    write_raster(tmp_path / "a.tif", STORED)
    for scale in (0.1, 0.01):
        folder = make(tmp_path, imagery={"path": "a.tif", "scale": scale}, update=True).folder
        np.testing.assert_allclose(core.open_dataset(folder)[0]["image"], STORED * scale, 1e-6)


def test_stated_scale_offset_names_and_index(tmp_path):
    write_scaled(tmp_path / "a.tif")
    values, names = cut(tmp_path, bands=[3, 1], scale=[2, 3], offset=5, band_names=["x", "y"])
    np.testing.assert_allclose(values, [STORED[2] * 2 + 5, STORED[0] * 3 + 5], rtol=1e-6)
    assert names == ["x", "y"]
    values, names = cut(tmp_path, bands=["ndvi", "blue"], band_names=["Blue", "Red", "NIR"])
    blue, red, nir = STORED / 1e4
    np.testing.assert_allclose(values, [(nir - red) / (nir + red), blue], atol=1e-6)
    assert names == ["ndvi", "blue"]


def test_names_alone_keep_the_data_type(tmp_path):
    write_raster(tmp_path / "a.tif", STORED)
    values, names = cut(tmp_path, band_names=["a", "b", "c"], bands=["c"])
    assert (values.dtype, names, (values == STORED[2]).all()) == ("uint16", ["c"], True)


def test_gap_in_one_scaled_band_can_leave_the_others(tmp_path):
    stored = STORED.astype("int16")
    stored[0, 0, 0] = -9999
    write_raster(tmp_path / "a.tif", stored, nodata=-9999)
    for rule, expected in (("any_band", [True] * 3), ("all_bands", [True, False, False])):
        assert np.isnan(cut(tmp_path, scale=0.1, missing_if=rule)[0][:, 0, 0]).tolist() == expected


@pytest.mark.parametrize(
    "quality",
    [
        {"band": "SCL"},
        {"band": 4, "classes": [9]},
        {"band": 4, "bits": [3]},
        {"path": "coarse_scl.tif"},
        {"path": "cloud.tif", "type": "nonzero"},
    ],
)
def test_quality_mask(tmp_path, quality):
    names = declare(descriptions=["r", "g", "b", "scl"])
    write_raster(tmp_path / "a.tif", np.vstack([STORED, SCL[None]]), edit=names)
    write_raster(tmp_path / "coarse_scl.tif", SCL[::2, ::2], TRANSFORM * Affine.scale(2))
    write_raster(tmp_path / "cloud.tif", (SCL == 9).astype("uint8"), nodata=0)
    bands = {"bands": [1, 2, 3]} if "path" in quality else {}
    values, _ = cut(tmp_path, quality=quality, **bands)
    np.testing.assert_array_equal(values, np.where(SCL == 9, np.nan, STORED))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"bands": ["red"]}, "no band named red"),
        ({"scale": [1, 2]}, "scale has 2 entries, but a.tif has 3 bands"),
        ({"band_names": "a, b, c"}, "in brackets"),
        ({"bands": ["evi"], "band_names": ["blue", "red", "nir"]}, "evi needs reflectance"),
        ({"quality": {"band": 3}}, "say what its values mean"),
        ({"quality": {"path": "scl.tif"}}, "does not cover all of a.tif"),
        ({"mask_snow": True}, "has no quality band"),
    ],
)
def test_bad_settings_name_the_cause(tmp_path, keys, message):
    write_raster(tmp_path / "a.tif", STORED)
    write_raster(tmp_path / "scl.tif", SCL[:16])
    with pytest.raises(core.PatchmillError, match=message):
        cut(tmp_path, **keys)


@pytest.mark.parametrize(
    "names",
    [("B2", "B8A", "B11"), ("blue", "red", "nir"), ("aspect", "height", "slope")],
)
def test_folder_with_one_file_per_band_is_a_stack(tmp_path, names):
    for name, band in zip(names, STORED, strict=True):
        write_raster(tmp_path / f"R&D/site_2023-07-05_{name}.tif", band)
    values, found = cut(tmp_path, "R&D")
    np.testing.assert_array_equal(values, STORED)
    assert found == list(names)
    np.testing.assert_array_equal(cut(tmp_path, "R&D/*.tif", bands=[names[1]])[0], STORED[1:2])


def test_stack_of_two_pixel_sizes_with_a_mask_and_a_preview(tmp_path):
    double = TRANSFORM * Affine.scale(2)
    write_raster(tmp_path / "s/B04.tif", STORED[0])
    write_raster(tmp_path / "s/B11.tif", STORED[1, :16, :16], double)
    write_raster(tmp_path / "s/SCL.tif", SCL[::2, ::2].astype("uint8"), double)
    write_raster(tmp_path / "s/TCI.tif", noise(shape=(32, 32)))
    values, names = cut(tmp_path, "s")
    expected = [STORED[0], np.kron(STORED[1, :16, :16], np.ones((2, 2)))]
    np.testing.assert_array_equal(values, np.where(SCL == 9, np.nan, expected))
    assert names == ["B04", "B11"]
    np.testing.assert_array_equal(cut(tmp_path, "s", mask_clouds=False)[0], expected)
    assert cut(tmp_path, "s", values="stored")[1] == ["B04", "B11", "SCL"]


def test_stack_has_one_missing_value(tmp_path):
    for name, nodata, row in (("height", -32768, 0), ("slope", -9999, 1)):
        values = STORED[0].astype("int16")
        values[row] = nodata
        write_raster(tmp_path / f"s/{name}.tif", values, nodata=nodata)
    values, _ = cut(tmp_path, "s")
    assert (set(values[:, :2].flat), values[:, 2:].min()) == ({-32768}, STORED[0, 2:].min())


def test_tiles_of_band_files_are_a_mosaic_of_stacks(tmp_path):
    for col in (0, 32):
        for name, band in zip(("red", "nir"), STORED, strict=False):
            path = tmp_path / f"s/tile{col}_{name}.tif"
            write_raster(path, band + col, TRANSFORM * Affine.translation(col, 0))
    images = [item["image"] for item in core.open_dataset(make(tmp_path, imagery="s").folder)]
    np.testing.assert_array_equal(images, [STORED[:2], STORED[:2] + 32])
    _, second = list_images(str(tmp_path / "s"), tmp_path / "out")
    assert second.name == "tile32"
    np.testing.assert_array_equal(cut(tmp_path, second.path)[0], STORED[:2] + 32)


@pytest.mark.parametrize(
    "names",
    [
        ("ndvi_2020", "ndvi_2021"),
        ("2023-05-01_red", "2023-06-01_nir"),
        ("01.05.2023", "01.06.2023"),
        ("june", "july"),
        ("before", "after"),
    ],
)
def test_cloudy_dates_of_one_place_are_neither_bands_nor_tiles(tmp_path, names):
    for name, band, cloud in zip(names, STORED, (np.s_[:10], np.s_[-10:]), strict=False):
        values = band.copy()
        values[cloud] = 0
        write_raster(tmp_path / f"dates/{name}.tif", values, nodata=0)
    with pytest.raises(core.PatchmillError, match="not tiles of one mosaic"):
        cut(tmp_path, "dates")


def test_single_band_halves_of_one_extent_stay_a_mosaic(tmp_path):
    for name, is_inside in (("east", np.arange(32) >= 15), ("west", np.arange(32) < 17)):
        write_raster(tmp_path / f"dem/{name}.tif", STORED[0] * is_inside, nodata=0)
    np.testing.assert_array_equal(cut(tmp_path, "dem")[0], STORED[:1])
