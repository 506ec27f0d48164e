"""Detection of the black or white collar of an image that declares no NoData."""

import numpy as np
import pytest
import rasterio
import rasterio.features
import shapely
from rasterio import Affine

from patchmill import core
from patchmill.core.grid import Window
from patchmill.core.host import Host
from patchmill.core.parallel.executor import PickledState
from patchmill.core.raster import collar
from patchmill.core.report import Report
from patchmill.core.sources.base import OpenContext
from patchmill.core.sources.geotiff.settings import RasterImagery
from patchmill.core.sources.geotiff.source import open_rasters
from support.inputs import TRANSFORM, box, noise, write_raster, write_vectors
from support.running import all_bytes, make


def open_image(path, **keys):
    settings = RasterImagery(path=(str(path),), **keys)
    return open_rasters(settings, OpenContext(None, path.parent / "out", Host(), Report()))


def invalid_mask(path, **keys):
    source = open_image(path, **keys)
    valid = source.read(extent := source.profile.grid.window).valid
    return np.zeros(extent.shape, bool) if valid is None else ~valid


def photo(shape=(150, 200), bands=3):
    return noise(bands, shape=shape) // 2 + 60


def outside_diamond(shape):
    rows, cols = np.indices(shape) / np.array(shape)[:, None, None]
    return abs(rows - 0.5) + abs(cols - 0.5) > 0.62


@pytest.mark.parametrize("colour", [0, 255])
@pytest.mark.parametrize("bands", [1, 3, 4])
def test_collar_is_masked_but_enclosed_spot_is_not(tmp_path, colour, bands):
    values, outside = photo(bands=bands), outside_diamond((150, 200))
    values[:, outside] = values[:, 60:90, 80:120] = colour
    path = write_raster(tmp_path / "a.tif", values, photometric="MINISBLACK")
    np.testing.assert_array_equal(invalid_mask(path), outside)


@pytest.mark.parametrize("colour", [0, 255])
def test_jpeg_collar_is_masked_with_its_blurred_edge(tmp_path, colour):
    values, outside = photo((600, 800)) // 4 + 100, outside_diamond((600, 800))
    values[:, outside] = colour
    path = write_raster(
        tmp_path / "a.tif", values, compress="jpeg", photometric="YCBCR", tiled=True
    )
    found = invalid_mask(path)
    assert found[outside].mean() > 0.999
    assert found[~outside].mean() < 0.02


def roof(values):
    values[:, :30, 50:110] = 255


def roof_in_a_corner(values):
    values[:, :35, :40] = 255


def snow(values):
    values[:, :90] = np.clip(300 - 1.5 * np.arange(90), 0, 255)[:, None]


def shadow(values):
    values[:, :90] = np.clip(np.arange(90) - 30, 0, 255)[:, None]


def small_shadow(values):
    values[:, 40:70, :25] = 0


def one_dark_band(values):
    values[2, :60] = 0


@pytest.mark.parametrize(
    "draw", [roof, roof_in_a_corner, snow, shadow, small_shadow, one_dark_band]
)
def test_dark_or_bright_ground_at_the_edge_is_not_masked(tmp_path, draw):
    draw(values := photo())
    assert not invalid_mask(write_raster(tmp_path / "a.tif", values)).any()


@pytest.mark.parametrize(
    ("dtype", "options", "keys"),
    [
        ("uint16", {}, {}),
        ("uint8", {"nodata": 255}, {}),
        ("uint8", {}, {"nodata": np.nan}),
        ("uint8", {}, {"nodata": 7}),
        ("uint8", {}, {"name": "cover", "bands": (1,)}),
    ],
)
def test_collar_is_only_detected_in_8_bit_photos_without_nodata(tmp_path, dtype, options, keys):
    values = photo().astype(dtype)
    values[:, :, :80] = 0
    assert not invalid_mask(write_raster(tmp_path / "a.tif", values, **options), **keys).any()


@pytest.mark.parametrize("seed", range(6))
def test_collar_mask_does_not_depend_on_the_window(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(collar, "TILE_SIZE", 16)
    rng, values = np.random.default_rng(seed), photo((90, 130))
    black = rng.random((90, 130)) < 0.58  # near percolation, where components wind the most
    black[0], black[-1], black[:, 0], black[:, -1] = True, False, False, False
    black[0] = True
    values[:, black] = 0
    areas = rasterio.features.shapes(black.astype("uint8"), black, connectivity=4)
    connected = [area for area, _ in areas if shapely.geometry.shape(area).bounds[1] == 0]
    expected = rasterio.features.rasterize(connected, black.shape).astype(bool)

    source = open_image(write_raster(tmp_path / "a.tif", values))
    for _ in range(25):
        window = Window.from_list(
            [*map(int, rng.integers(0, 80, 2)), *map(int, rng.integers(1, 60, 2))]
        )
        window = window.intersection(extent := source.profile.grid.window)
        valid = source.read(window).valid
        found = np.zeros(window.shape, bool) if valid is None else ~valid
        np.testing.assert_array_equal(found, expected[window.slices_in(extent)])


@pytest.mark.parametrize("tiled", [False, True])
def test_large_file_gives_same_masks_for_any_worker_count(tmp_path, monkeypatch, tiled):
    values, rows = photo((1100, 1300)), np.arange(1100)[:, None]
    outside = np.arange(1300) < 400 - 2 * abs(rows - 500)  # it reaches only the left side
    values[:, outside] = 0
    path = write_raster(tmp_path / "a.tif", values, tiled=tiled)
    assert not invalid_mask(path)[~outside].any()
    assert invalid_mask(path)[outside].all()
    write_vectors(tmp_path / "a.gpkg", [box(100, 100, 900, 900)])
    found = []
    for workers in (1, 3):
        monkeypatch.setenv("PATCHMILL_WORKERS", str(workers))
        keys = {"labels": {"path": "a.gpkg"}, "sampler": {"patch_size": 256}}
        outcome = make(tmp_path, f"by{workers}", imagery=path, **keys)
        found.append(all_bytes(outcome.folder / "Masks"))
    assert found[0] == found[1]
    assert "black collar" in outcome.warnings[0]


@pytest.mark.parametrize("colour", [0, 255])
def test_collar_does_not_hide_the_next_mosaic_file(tmp_path, colour):
    values = photo()
    left, right = values.copy(), values.copy()
    left[:, :, 120:] = right[:, :, :70] = colour
    write_raster(tmp_path / "parts/a.tif", np.full_like(values, colour))
    write_raster(tmp_path / "parts/b.tif", left)
    write_raster(tmp_path / "parts/c.tif", right, TRANSFORM * Affine.identity())
    outcome = make(tmp_path, imagery="parts", sampler={"patch_size": 200})
    np.testing.assert_array_equal(core.open_dataset(outcome.folder)[0]["image"][:, :150], values)


def test_collar_detection_on_real_orthophotos(data, tmp_path):
    with rasterio.open(data / "kootenay/ortho.tif") as file:
        black = ~file.read().any(axis=0)
    found = invalid_mask(data / "kootenay/ortho.tif")
    assert found[-1, 0]
    assert 0.97 * black.sum() < found.sum() == (found & black).sum()
    for name in ("kampala/ortho_rgba.tif", "neon/osbs.tif", "swellendam/north.tif"):
        with rasterio.open(data / name) as file:
            path = write_raster(tmp_path / "plain.tif", file.read([1, 2, 3]))
        assert not invalid_mask(path).any()
    assert not any(invalid_mask(tile).any() for tile in data.glob("banepa/tiles/*.tif"))


def test_pickled_source_finds_the_same_collar(tmp_path):
    values, outside = photo(), outside_diamond((150, 200))
    values[:, outside] = 0
    source = PickledState.dump(open_image(write_raster(tmp_path / "a.tif", values)), 2).load()
    np.testing.assert_array_equal(source.read(source.profile.grid.window).valid, ~outside)
