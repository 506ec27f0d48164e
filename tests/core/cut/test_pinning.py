"""An update keeps the bands and the grid of a dataset that was made under other defaults."""

import numpy as np
import pytest
from rasterio import Affine

from patchmill import core
from support.inputs import TRANSFORM, noise, write_raster
from support.running import edit_json, make, manifest


def with_alpha(folder, alpha=255):
    values = noise(4, shape=(64, 64))
    values[3] = alpha
    values[3, :10] = 0
    write_raster(folder / "a.tif", values, photometric="RGB", alpha="YES")


def with_infrared(folder):
    with_alpha(folder, noise(1, shape=(64, 64), seed=1)[0])


def coarse_then_fine(folder):
    write_raster(folder / "parts/a.tif", noise(shape=(32, 32)), TRANSFORM * Affine.scale(2))
    write_raster(folder / "parts/b.tif", noise(), TRANSFORM * Affine.translation(64, 0))


def in_oslo(folder):
    write_raster(folder / "a.tif", noise(), Affine(1, 0, 1.2e6, 0, -1, 8.4e6), "EPSG:3857")


def as_format_1(document):
    """Leave in a manifest only what version 0.1 recorded of a source."""
    document["patchmill"]["format"] = 1
    for notes in document["patchmill"]["sources"].values():
        notes.pop("mosaic_grid", None)
        if notes.pop("alpha", None):
            notes["missing_from"] = "alpha"


def bands_grid_and_empty_ratios(folder):
    source = manifest(folder)["sources"][0]
    ratios = [entry["summary"]["empty_ratio"] for entry in manifest(folder)["patches"]]
    return source["bands"], source["transform"], ratios


@pytest.mark.parametrize(
    ("write", "job", "old_defaults"),
    [
        (with_alpha, {}, {"imagery": {"path": "a.tif", "keep_alpha": True}}),
        (with_alpha, {}, {"imagery": {"path": "a.tif", "bands": [1, 2, 3]}}),
        (with_infrared, {}, {"imagery": {"path": "a.tif", "bands": [1, 2, 3]}}),
        (
            coarse_then_fine,
            {"imagery": "parts"},
            {"imagery": {"path": "parts", "mosaic_grid": "first"}},
        ),
        (in_oslo, {"grid": {"resolution": 2}}, {"grid": {"pixel_size": 2}}),
    ],
)
def test_update_and_saved_recipe_keep_bands_and_grid(tmp_path, write, job, old_defaults):
    write(tmp_path)
    job = {"imagery": "a.tif"} | job
    folder = make(tmp_path, **job | old_defaults).folder
    edit_json(folder / "manifest.json", as_format_1)
    before, image = bands_grid_and_empty_ratios(folder), core.open_dataset(folder)[0]["image"]
    for ratio in (1, 0.99):
        make(tmp_path, update=True, sampler={"max_empty_ratio": ratio}, **job)
        assert bands_grid_and_empty_ratios(folder) == before
    core.generate(core.load_recipe(folder / "recipe.yaml"), overwrite=True)
    assert bands_grid_and_empty_ratios(folder) == before
    np.testing.assert_array_equal(core.open_dataset(folder)[0]["image"], image)
