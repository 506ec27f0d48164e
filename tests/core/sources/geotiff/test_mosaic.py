"""Mosaics: matching bands, choosing the pixel size, and the order of the files."""

import numpy as np
import pytest
from rasterio import Affine
from rasterio.enums import ColorInterp

from patchmill import core
from support.inputs import TRANSFORM, noise, write_raster
from support.running import all_bytes, make, manifest

COLOUR = {"red": 200, "green": 100, "blue": 20, "nir": 150}


def transform_at(col, size=1):
    return TRANSFORM * Affine.translation(col, 0) * Affine.scale(size)


def write_named(path, col, names, tag="descriptions"):
    values = np.array([np.full((32, 32), COLOUR[name.lower()], "uint8") for name in names])
    tags = [ColorInterp[name] for name in names] if tag == "colorinterp" else names
    write_raster(
        path,
        values,
        transform_at(col),
        photometric="MINISBLACK",
        edit=lambda d: setattr(d, tag, tags),
    )


def first_pixel_of_each_patch(folder, **keys):
    outcome = make(folder, imagery={"path": "parts", **keys}, overwrite=True)
    return [item["image"][:, 0, 0].tolist() for item in core.open_dataset(outcome.folder)]


@pytest.mark.parametrize("tag", ["descriptions", "colorinterp"])
def test_bands_are_matched_by_name(tmp_path, tag):
    write_named(tmp_path / "parts/a.tif", 0, ("red", "green", "blue"), tag)
    write_named(tmp_path / "parts/b.tif", 32, ("blue", "green", "red"), tag)
    assert first_pixel_of_each_patch(tmp_path) == [[200, 100, 20]] * 2
    assert first_pixel_of_each_patch(tmp_path, bands=[3, 1]) == [[20, 200]] * 2
    assert first_pixel_of_each_patch(tmp_path, match_bands="position") == [
        [200, 100, 20],
        [20, 100, 200],
    ]


def test_files_with_different_band_names_are_rejected(tmp_path):
    write_named(tmp_path / "parts/a.tif", 0, ("red", "green", "blue"))
    write_named(tmp_path / "parts/b.tif", 32, ("NIR", "Red", "Green"))
    with pytest.raises(
        core.PatchmillError, match=r"a.tif has the bands red, green, blue, but b.tif"
    ):
        first_pixel_of_each_patch(tmp_path)
    assert first_pixel_of_each_patch(tmp_path, bands=[1, 2]) == [[200, 100]] * 2


def test_unnamed_bands_are_matched_by_position(tmp_path):
    write_named(tmp_path / "parts/a.tif", 0, ("blue", "green", "red"))
    write_raster(
        tmp_path / "parts/b.tif",
        np.full((3, 32, 32), [[[31]], [[32]], [[33]]], "uint8"),
        transform_at(32),
    )
    assert first_pixel_of_each_patch(tmp_path) == [[20, 100, 200], [31, 32, 33]]


@pytest.mark.parametrize(
    ("sizes", "keys", "expected"),
    [
        ((4, 1), {}, 1),
        ((1, 4), {}, 1),
        ((1, 4, 4), {}, 4),
        ((0.5, 2, 2, 4), {}, 2),
        ((4, 1), {"mosaic_grid": "first"}, 4),
    ],
)
def test_mosaic_uses_the_pixel_size_that_covers_most_ground(tmp_path, sizes, keys, expected):
    for number, size in enumerate(sizes):
        values = noise(shape=(int(64 / size),) * 2)
        write_raster(tmp_path / f"parts/{number}.tif", values, transform_at(64 * number, size))
    outcome = make(tmp_path, imagery={"path": "parts", **keys})
    assert manifest(outcome.folder)["sources"][0]["transform"][0] == expected


@pytest.mark.parametrize("path", ["dates", "dates/*.tif", ["dates"]])
@pytest.mark.parametrize(("col", "size"), [(0, 1), (5, 1), (20.3, 0.4)])
def test_folder_in_which_one_file_hides_another_is_rejected(tmp_path, path, col, size):
    write_raster(tmp_path / "dates/2015.tif", noise())
    write_raster(tmp_path / "dates/2024.tif", noise(seed=1), transform_at(col, size))
    with pytest.raises(core.PatchmillError, match=r"2015.tif hides much of 2024.tif"):
        make(tmp_path, imagery={"path": path})


def test_first_listed_file_is_on_top(tmp_path):
    paths = [write_raster(tmp_path / f"{seed}.tif", noise(seed=seed)) for seed in (1, 0)]
    outcome = make(tmp_path, imagery={"path": paths})
    image = core.open_dataset(outcome.folder)[0]["image"]
    np.testing.assert_array_equal(image, noise(seed=1)[:, :32, :32])


@pytest.mark.parametrize("kind", ["overlap", "offcut", "inset", "halves"])
def test_partly_overlapping_or_redundant_files_are_accepted(tmp_path, kind):
    values = noise()
    left, right = values * (np.arange(200) < 90), values * (np.arange(200) >= 80)
    parts = {
        "overlap": [(values[:, :, :150], 0), (values[:, :, 50:], 50)],
        "offcut": [(values, 0), (values[:, :, 180:], 180)],
        "inset": [(values[:, :50, 50:90], 50), (values, 0)],
        "halves": [(left, 0), (right, 0)],
    }[kind]
    for number, (part, col) in enumerate(parts):
        write_raster(tmp_path / f"parts/{number}.tif", part, transform_at(col), nodata=0)
    outcome = make(tmp_path, imagery="parts", sampler={"patch_size": 200})
    np.testing.assert_array_equal(core.open_dataset(outcome.folder)[0]["image"][:, :150], values)


def test_update_keeps_the_grid_when_a_new_first_tile_is_unaligned(tmp_path):
    for name, col in (("b", 64), ("c", 128)):
        write_raster(
            tmp_path / f"parts/{name}.tif", noise(shape=(64, 64), seed=col), transform_at(col)
        )
    before = all_bytes(make(tmp_path, imagery="parts").folder / "Images")
    write_raster(tmp_path / "parts/a.tif", noise(shape=(63, 63)), transform_at(0.3, 1.001))
    for _ in range(2):
        folder = make(tmp_path, imagery="parts", update=True).folder
        assert before.items() < all_bytes(folder / "Images").items()
    assert "already complete" in core.generate(core.load_recipe(folder / "recipe.yaml")).lines[0]
