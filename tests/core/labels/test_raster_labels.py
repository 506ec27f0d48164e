"""Label rasters: binary, RGB, scaled, or finer than the imagery."""

import numpy as np
import pytest
from rasterio import Affine

from patchmill import core
from patchmill.core.host import Host
from patchmill.core.labels.value_counts import count_raster_values
from support.inputs import TRANSFORM, noise, write_raster
from support.running import make, manifest, mapcv

PALETTE = np.array([(0, 0, 0), (255, 255, 255), (0, 0, 255), (0, 255, 255), (255, 0, 0)], "uint8")
STRIPES = np.indices((40, 40))[0] // 8


def target(folder, values, transform=TRANSFORM, options=None, task="segmentation", **keys):
    write_raster(folder / "a.tif", noise(shape=(40, 40)))
    write_raster(folder / "labels.tif", values, transform, **(options or {}))
    labels = {"type": "continuous" if task == "regression" else "raster", "path": "labels.tif"}
    sampler = {"patch_size": 40}
    make(folder, task=task, imagery="a.tif", labels=labels | keys, sampler=sampler, overwrite=True)
    return np.squeeze(core.open_dataset(folder / "out")[0]["target"])


def class_map(folder):
    return manifest(folder / "out")["target"]["class_map"]


@pytest.mark.parametrize(
    ("keys", "elsewhere"),
    [
        ({}, 0),
        ({"classes": {"1": "roof"}}, 0),
        ({"classes": {"1": "roof"}, "unmapped": "ignore"}, 0),
        ({"nodata": 0}, 255),
        ({"ignore_values": [0]}, 255),
    ],
)
def test_one_value_with_nodata_0_has_a_background(tmp_path, keys, elsewhere):
    binary = (STRIPES == 1).astype("float32")
    mask = target(tmp_path, binary[:, :30], options={"nodata": 0}, **keys)
    np.testing.assert_array_equal(mask[:, :30], np.where(binary, 1, elsewhere)[:, :30])
    assert (mask[:, 30:] == 255).all()


def test_change_task_accepts_an_all_nodata_raster(tmp_path):
    image, binary = write_raster(tmp_path / "a.tif", noise(shape=(40, 40))), STRIPES == 1
    change = {
        when: {"type": "raster", "path": write_raster(tmp_path / f"{when}.tif", values, nodata=0)}
        for when, values in (("before", np.uint8(0 * binary)), ("after", np.uint8(binary)))
    }
    imagery = [{"name": when, "path": image} for when in change]
    make(tmp_path, task="change", imagery=imagery, change=change, sampler={"patch_size": 40})
    np.testing.assert_array_equal(core.open_dataset(tmp_path / "out")[0]["target"], binary)


def test_nodata_0_stays_unknown_if_the_file_has_other_values_elsewhere(tmp_path):
    values = np.zeros((40, 300), "uint8")
    values[:8, :40], values[:8, 250:] = 1, 2
    assert set(np.unique(target(tmp_path, values, options={"nodata": 0}))) == {1, 255}


def test_each_colour_is_a_class_and_black_is_background(tmp_path):
    mask = target(tmp_path, PALETTE[STRIPES].transpose(2, 0, 1))
    ids = class_map(tmp_path)
    assert sorted(ids) == ["#0000ff", "#00ffff", "#ff0000", "#ffffff"]
    expected = [0, ids["#ffffff"], ids["#0000ff"], ids["#00ffff"], ids["#ff0000"]]
    np.testing.assert_array_equal(mask, np.array(expected)[STRIPES])
    mapcv("verify", "--deep", tmp_path / "out")
    counts = count_raster_values(str(tmp_path / "labels.tif"), None, Host()).counts
    assert counts == dict.fromkeys(["0", *ids], 320)


def test_colours_can_be_named_and_merged(tmp_path):
    chosen = {"#0000FF": "water", "#00ffff": "water", "#ffffff": 7}
    mask = target(tmp_path, PALETTE[STRIPES].transpose(2, 0, 1), classes=chosen)
    assert class_map(tmp_path) == {"water": 1, "#ffffff": 7}
    np.testing.assert_array_equal(mask, np.array([0, 7, 1, 1, 0])[STRIPES])
    assert (
        "already complete" in core.generate(core.load_recipe(tmp_path / "out/recipe.yaml")).lines[0]
    )


def test_an_update_keeps_the_ids_of_colours(tmp_path):
    target(tmp_path, PALETTE[np.where(STRIPES == 2, 0, STRIPES)].transpose(2, 0, 1))
    before = class_map(tmp_path)
    write_raster(tmp_path / "labels.tif", PALETTE[STRIPES].transpose(2, 0, 1))
    core.generate(core.load_recipe(tmp_path / "out.yaml"), update=True)
    assert class_map(tmp_path) == before | {"#0000ff": 4}


def test_transparent_pixels_are_unknown(tmp_path):
    values = np.vstack([PALETTE[STRIPES].transpose(2, 0, 1), [np.uint8(255) * (STRIPES != 3)]])
    mask = target(tmp_path, values, options={"photometric": "RGB", "alpha": "YES"})
    np.testing.assert_array_equal(mask == 255, STRIPES == 3)


@pytest.mark.parametrize(
    ("bands", "keys"),
    [
        ([STRIPES] * 3, {}),
        ([STRIPES, STRIPES.T, 4 - STRIPES], {}),
        ([STRIPES, STRIPES.T * 60, STRIPES], {"band": 1}),
        ([STRIPES, STRIPES.T * 60, STRIPES], {"classes": {n: n for n in range(5)}}),
    ],
)
def test_grey_and_class_number_bands_are_not_read_as_colours(tmp_path, bands, keys):
    np.testing.assert_array_equal(target(tmp_path, np.array(bands, "uint8"), **keys), STRIPES)


def rgb_mask(palette, supersampling):
    """Return two discs, as RGB and as class numbers. Supersampling softens the edges."""
    rows, cols = (np.indices((160 * supersampling,) * 2) + 0.5) / supersampling
    fine = (np.hypot(rows - 50, cols - 55) < 38) + 2 * (np.hypot(rows - 120, cols - 115) < 31)
    blocks = np.array(palette)[fine].reshape(160, supersampling, 160, supersampling, -1)
    middle = np.s_[supersampling // 2 :: supersampling]
    return blocks.mean(axis=(1, 3)).round().astype("uint8").transpose(2, 0, 1), fine[middle, middle]


RED_AND_BLUE = (0, 0, 0), (255, 0, 0), (0, 0, 255)
JPEG = {"compress": "jpeg", "photometric": "YCBCR"}


@pytest.mark.parametrize(
    ("palette", "supersampling", "options", "keys"),
    [
        (RED_AND_BLUE, 5, {}, {}),
        (RED_AND_BLUE, 1, JPEG, {}),
        (RED_AND_BLUE, 5, {"compress": "jpeg"}, {}),
        (RED_AND_BLUE, 5, JPEG, {"classes": {"#ff0000": "roof", "#0000ff": "pond"}}),
        (((0, 0, 0), (255, 255, 255), (255, 255, 255)), 5, {}, {}),
        (((0,), (255,), (255,)), 5, {}, {}),
        (((0,), (255,), (255,)), 1, {"compress": "jpeg"}, {}),
    ],
)
def test_blended_edge_colours_do_not_become_classes(
    tmp_path, palette, supersampling, options, keys
):
    values, truth = rgb_mask(palette, supersampling)
    write_raster(tmp_path / "a.tif", noise(shape=(160, 160)))
    path = write_raster(tmp_path / "labels.tif", values, **options)
    labels = {"type": "raster", "path": path, **keys}
    make(tmp_path, imagery="a.tif", labels=labels, sampler={"patch_size": 160})
    mask = core.open_dataset(tmp_path / "out")[0]["target"]
    assert len(class_map(tmp_path)) == len(set(palette)) - 1
    expected = np.array([0, mask[50, 55], mask[120, 115]])[truth]
    assert {0, 255}.isdisjoint([mask[50, 55], mask[120, 115]])
    assert ((mask == expected) | (mask == 255)).all()
    assert (mask == 255).mean() < 0.08
    assert len(count_raster_values(str(path), None, Host()).counts) == len(set(palette))


def test_thin_lines_and_similar_colours_of_a_clean_mask_are_classes(tmp_path):
    palette = np.array([(0, 0, 0), (0, 0, 142), (0, 0, 130), (0, 0, 70), (9, 200, 9)], "uint8")
    numbers = STRIPES % 3
    numbers[:, 5], numbers[:, 20] = 3, 4
    mask = target(tmp_path, palette[numbers].transpose(2, 0, 1))
    assert len(class_map(tmp_path)) == 4
    assert (mask != 255).all()


def test_photograph_is_refused_as_a_label_raster(tmp_path):
    with pytest.raises(core.PatchmillError, match="more than 255 colours"):
        target(tmp_path, noise(shape=(40, 40)))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [({}, 112.5), ({"scale": 1}, 1250), ({"scale": 0.1}, 125), ({"offset": 1}, 1251)],
)
def test_file_scale_applies_unless_the_recipe_sets_one(tmp_path, keys, expected):
    def declare(dataset):
        dataset.scales, dataset.offsets = (0.01,), (100,)

    values = np.full((40, 40), 1250, "int16")
    found = target(tmp_path, values, options={"edit": declare}, task="regression", **keys)
    np.testing.assert_allclose(found, expected)


def test_the_valid_pixels_of_a_finer_target_are_averaged(tmp_path):
    fine = noise(1, "int16", (160, 160))[0]
    fine[:6], fine[50, :] = -1, 30_000
    keys = {"options": {"nodata": -1}, "task": "regression", "valid_max": 10_000}
    transform = TRANSFORM * Affine.scale(0.25)
    blocks = np.ma.masked_outside(fine, 0, 10_000).reshape(40, 4, 40, 4)
    expected = blocks.mean(axis=(1, 3)).filled(np.nan)
    np.testing.assert_allclose(target(tmp_path, fine, transform, **keys), expected, rtol=1e-5)
    nearest = target(tmp_path, fine, transform, resampling="nearest", **keys)
    np.testing.assert_array_equal(nearest[1:12], fine[2::4, 2::4][1:12])


@pytest.mark.parametrize("size", [1, 2.7])
def test_coarser_target_is_not_interpolated(tmp_path, size):
    values = noise(1, "float32", (50, 50))
    transform = TRANSFORM * Affine.translation(-0.3, -0.4) * Affine.scale(size)
    assert np.isin(target(tmp_path, values, transform, task="regression"), values).all()
