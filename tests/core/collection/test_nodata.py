"""Sites with different NoData give one value for missing pixels, however they are read."""

import numpy as np
import pytest
import rasterio
from rasterio import Affine
from rasterio.warp import transform_bounds

from patchmill import core
from patchmill.core.collection.collection import Collection
from patchmill.core.host import Host
from patchmill.core.review.table import PatchTable
from patchmill.core.review.thumbnails import Thumbnails
from support.inputs import TRANSFORM, noise, write_raster
from support.models import Recorder
from support.running import make, mapcv, write_recipe
from support.sites import FIRST, run_cli, site_recipe

pytestmark = pytest.mark.usefixtures("in_tmp_path")

HOLE = np.s_[:, 20:24, 20:30]


def make_site_with_hole(tmp_path, number, dtype, nodata):
    """Make a site of one patch, and return its pixels."""
    name, values = f"s{number}", (noise(3, "uint8", (64, 64), number) // 2 + 1).astype(dtype)
    keys = site_recipe(tmp_path / name, FIRST, number, writer={"image_format": "tif"})
    values[HOLE] = nodata
    transform = TRANSFORM * Affine.translation(1000 * number, 0)
    write_raster(keys["imagery"], values, transform, nodata=nodata)
    make(tmp_path, name, **keys, sampler={"patch_size": 64, "max_empty_ratio": 1})
    return values


@pytest.mark.parametrize(
    ("dtype", "own", "shared"),
    [
        ("float32", (-9999, np.nan), np.nan),
        ("int16", (-9999, 0), -32768),
        ("uint16", (0, 65535), 65535),
        ("uint8", (255, 0), 0),
    ],
)
def test_one_fill_in_the_reader_an_export_and_a_models_input(tmp_path, dtype, own, shared):
    expected = np.array([make_site_with_hole(tmp_path, n, dtype, v) for n, v in enumerate(own)])
    expected[(slice(None), *HOLE)] = shared
    run_cli("merge", "all", "s0", "s1")
    np.testing.assert_array_equal([item["image"] for item in core.open_dataset("all")], expected)

    run_cli("export", "all", "--format", "folders", "--out", "export")
    exported = sorted(tmp_path.glob("export/**/images/**/*.tif"))
    for path, values in zip(exported, expected, strict=True):
        with rasterio.open(path) as file:
            np.testing.assert_array_equal(file.read(), values)
            np.testing.assert_equal(file.nodata or 0, shared)

    seen = []

    def model(batch):
        seen.extend(batch.copy())
        return np.zeros((len(batch), len(core.open_dataset("all").classes), 64, 64))

    core.predict("all", model, "maps")
    for values in expected:
        assert any(np.array_equal(values, window, equal_nan=True) for window in seen)


def write_narrow_image(path, number, dtype, nodata):
    """Write an image whose one patch has a hole, and 8 columns of padding."""
    values = (noise(3, "uint8", (64, 56), number) // 2 + 1).astype(dtype)
    values[:, 20:40, 20:40] = nodata
    write_raster(path, values, TRANSFORM * Affine.translation(1000 * number, 0), nodata=nodata)


def merge_narrow_sites(tmp_path, dtype, own, *, first_by_mapcv=False):
    for number, nodata in enumerate(own):
        name, sampler = f"s{number}", {"patch_size": 64, "max_empty_ratio": 1}
        keys = site_recipe(tmp_path / name, FIRST, number, writer={"image_format": "tif"})
        write_narrow_image(keys["imagery"], number, dtype, nodata)
        if first_by_mapcv and not number:
            with rasterio.open(keys["imagery"]) as file:
                box = transform_bounds(file.crs, "EPSG:4326", *file.bounds)
            keys["region"] = dict(zip(("west", "south", "east", "north"), box, strict=True))
            mapcv("generate", write_recipe(tmp_path, keys | {"sampler": sampler}, name))
        else:
            make(tmp_path, name, **keys, sampler=sampler)
    run_cli("merge", "all", "s0", "s1")


@pytest.mark.parametrize(
    ("dtype", "own", "shared"),
    [
        ("float32", (-9999, np.nan), np.nan),
        ("int16", (-9999, -32768), -32768),
        ("uint16", (0, 65535), 65535),
    ],
)
def test_padding_thumbnails_and_other_imagery(tmp_path, dtype, own, shared):
    merge_narrow_sites(tmp_path, dtype, own)
    dataset = core.open_dataset("all")
    model = Recorder(len(dataset.classes))
    for number, nodata in enumerate((9999, shared)):
        write_narrow_image(tmp_path / f"other{number}.tif", 2, dtype, nodata)
        assert not core.predict(
            "all", model, f"{number}.tif", imagery=f"other{number}.tif"
        ).warnings
    for image in (*(item["image"] for item in dataset), *model.images):
        np.testing.assert_array_equal(image[:, 20:40, 20:40], shared)
        np.testing.assert_array_equal(image[:, :, 56:], shared)

    thumbnails = Thumbnails(PatchTable(Collection.open(tmp_path / "all", Host())), {})
    for patch in (0, 1):
        ground = thumbnails.draw(patch, 64, with_targets=False)[:20, :56]
        assert ground.mean() == pytest.approx(127, abs=10)


@pytest.mark.parametrize(("dtype", "own"), [("uint16", (0, 65535)), ("uint8", (255, 0))])
def test_missing_pixels_of_mapcv_stay_missing(tmp_path, dtype, own):
    merge_narrow_sites(tmp_path, dtype, own, first_by_mapcv=True)
    alone, merged = core.open_dataset("s0")[0], core.open_dataset("all")[0]
    assert not alone["valid"][25:35, 25:35].any()
    np.testing.assert_array_equal(merged["valid"], alone["valid"])
    np.testing.assert_array_equal(merged["image"][:, ~alone["valid"]], own[1])
