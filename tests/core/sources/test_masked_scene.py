"""Stored bands and a quality band become physical values."""

import numpy as np
import pytest
from rasterio import Affine

from patchmill.core.catalog.quality import SCL
from patchmill.core.errors import InputError
from patchmill.core.raster.raster_file import RasterFile
from patchmill.core.report import Report
from patchmill.core.sources.base import MaskedImagery
from patchmill.core.sources.masked_scene import MaskedScene, StoredBand
from support.inputs import write_raster
from support.scenes import CLEAR, CLOUD, CRS, NORTH, WEST

SHAPE, SNOW, DEFECTIVE = (40, 50), 11, 1


def scene(folder, red, scl, quality=SCL, **settings):
    values = np.array([np.broadcast_to(band, SHAPE) for band in (red, scl)], "uint16")
    path = write_raster(folder / "scene.tif", values, Affine(10, 0, WEST, 0, -20, NORTH), CRS)
    file = RasterFile(str(path), Report())
    stored = {"red": StoredBand(file, 0, 0.0001, -0.1, (0, 65535)), "scl": StoredBand(file, 1)}
    return MaskedScene(stored, ["red"], quality, MaskedImagery(**settings), "scene")


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({}, [0, 5]), ({"mask_snow": True}, [0]), ({"mask_clouds": False}, [0, 4, 5])],
)
def test_which_pixels_are_missing(tmp_path, settings, kept):
    red, scl = np.full(SHAPE, 1300), np.full(SHAPE, CLEAR)
    red[0, 1:3], scl[0, 3:6] = (0, 65535), (DEFECTIVE, CLOUD, SNOW)
    source = scene(tmp_path, red, scl, **settings)
    values, valid = source.read(source.profile.grid.window)
    assert np.flatnonzero(valid[0, :6]).tolist() == kept
    np.testing.assert_allclose(values[0], np.where(valid, 0.03, np.nan), atol=1e-7)


@pytest.mark.parametrize("metres", [10, 45, 100])
def test_the_buffer_is_a_disc_on_the_ground_whatever_the_window(tmp_path, metres):
    is_cloud = np.random.default_rng(0).random(SHAPE) < 0.005
    source = scene(tmp_path, 1300, np.where(is_cloud, CLOUD, CLEAR), cloud_buffer=metres)
    rows, cols = np.indices(SHAPE)
    distances = [np.hypot(20 * (rows - r), 10 * (cols - c)) for r, c in np.argwhere(is_cloud)]
    expected, whole = np.min(distances, axis=0) <= metres, source.profile.grid.window
    for window in (whole, *(block.intersection(whole) for block in whole.blocks(13))):
        found = np.isnan(source.read(window).values[0])
        np.testing.assert_array_equal(found, expected[window.slices_in(whole)])


def test_snow_cannot_be_masked_without_a_quality_band(tmp_path):
    with pytest.raises(InputError, match=r"no quality band, so leave out imagery\.mask_snow"):
        scene(tmp_path, 1300, CLEAR, quality=None, mask_snow=True)
