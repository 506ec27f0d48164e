"""Sites with different NoData give one value for missing pixels, however they are read."""

import numpy as np
import pytest
import rasterio
from rasterio import Affine

from patchmill import core
from support.inputs import TRANSFORM, noise, write_raster
from support.running import make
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
