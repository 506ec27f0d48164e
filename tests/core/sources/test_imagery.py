"""Raster imagery in a recipe: formats, missing pixels, warping and stretching."""

from zipfile import ZipFile

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import rasterio.warp
from rasterio import Affine
from rasterio.enums import ColorInterp

from patchmill import core
from support.inputs import (
    CRS,
    HEIGHT,
    NORTH,
    TRANSFORM,
    WEST,
    WIDTH,
    box,
    noise,
    write_raster,
    write_vectors,
)
from support.running import make, manifest

BUILDINGS = {"path": "buildings.geojson"}
ONE_PATCH = {"patch_size": WIDTH}


def source(path, **keys):
    return {"type": "geotiff", "path": path, **keys}


def first_patch(outcome):
    return core.open_dataset(outcome.folder)[0]


def whole_image(folder, imagery, **keys):
    return first_patch(make(folder, imagery=imagery, sampler=ONE_PATCH, **keys))["image"][
        :, :HEIGHT
    ]


def coordinates(transform, shape):
    """Return two bands that hold each pixel centre's offset from the scene's corner."""
    rows, cols = np.indices(shape) + 0.5
    x, y = transform * (cols, rows)
    return np.array([x - WEST, NORTH - y], "float32")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.TIF", {"driver": "COG", "compress": "ZSTD"}),
        ("a.tif", {"driver": "GTiff", "compress": "LZW", "interleave": "band", "blockysize": 7}),
        ("a.tif", {"driver": "GTiff", "compress": "DEFLATE", "tiled": True, "predictor": 2}),
        ("a.jp2", {"driver": "JP2OpenJPEG", "quality": 100, "reversible": True}),
        ("a.vrt", {"driver": "VRT"}),
        ("é [1] a.png", {"driver": "PNG", "worldfile": True}),
    ],
)
def test_any_format_gives_the_same_pixels(here, name, options):
    rasterio.shutil.copy(here / "rgb.tif", here / name, **options)
    np.testing.assert_array_equal(whole_image(here, name), noise())


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint32", "float64"])
def test_default_image_format_is_lossless(tmp_path, dtype):
    values = noise(5, dtype)
    image = whole_image(tmp_path, write_raster(tmp_path / "a.tif", values))
    np.testing.assert_array_equal(image, values, strict=True)


def write_rgba(path):
    values = noise(4)
    values[3, :10], values[3, 10:] = 0, 255
    return write_raster(path, values, photometric="RGB", alpha="YES")


def write_masked(path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
        valid = np.indices((HEIGHT, WIDTH))[0] >= 10
        return write_raster(path, noise(), compress="deflate", edit=lambda d: d.write_mask(valid))


def write_nodata(path):
    values = noise(2, "int16")
    values[:, :5] = values[0, 5:10] = -1
    return write_raster(path, values, nodata=-1)


def write_nan(path):
    values = noise(2, "float32")
    values[:, :5] = values[0, 5:10] = np.nan
    return write_raster(path, values)


@pytest.mark.parametrize("write", [write_rgba, write_masked, write_nodata, write_nan])
def test_missing_pixels_are_ignored_in_the_mask(here, write):
    outcome = make(here, imagery=write(here / "a.tif"), labels=BUILDINGS)
    ignored = first_patch(outcome)["target"] == 255
    assert ignored[:10].all()
    assert not ignored[10:].any()
    assert manifest(outcome.folder)["patches"][0]["summary"]["empty_ratio"] == 10 / 32


@pytest.mark.parametrize(
    ("bands", "count", "ignored"), [(None, 3, 320), ([1, 2, 3], 3, 320), ([4, 1, 2], 3, 0)]
)
def test_alpha_is_data_only_when_listed_in_bands(here, bands, count, ignored):
    item = first_patch(
        make(here, imagery=source(write_rgba(here / "a.tif"), bands=bands), labels=BUILDINGS)
    )
    assert (len(item["image"]), (item["target"] == 255).sum()) == (count, ignored)


def test_float_padding_is_nodata_and_band_names_survive(tmp_path):
    def describe(dataset):
        dataset.descriptions, dataset.scales = ("red", "nir"), (0.1, 0.2)

    path = write_raster(tmp_path / "a.tif", noise(2, "float32"), nodata=-9999, edit=describe)
    outcome = make(tmp_path, imagery={"path": path, "values": "stored"}, sampler=ONE_PATCH)
    with rasterio.open(outcome.folder / "Images/patch_0000000.tif") as patch:
        assert (patch.read()[:, HEIGHT:] == -9999).all()
        assert (patch.descriptions, patch.scales, patch.nodata) == (
            ("red", "nir"),
            (0.1, 0.2),
            -9999,
        )


def test_palette_is_expanded_to_rgb(tmp_path):
    values, colours = noise(1) % 3, {0: (9, 8, 7, 255), 1: (200, 0, 0, 255), 2: (0, 0, 99, 255)}
    path = write_raster(tmp_path / "a.tif", values, edit=lambda d: d.write_colormap(1, colours))
    expected = np.array(list(colours.values()))[values[0], :3].transpose(2, 0, 1)
    np.testing.assert_array_equal(whole_image(tmp_path, path), expected)


@pytest.mark.parametrize("path", ["parts", "parts/*.tif", ["parts/a.tif", "parts/b.tif"]])
def test_folder_glob_and_list_give_the_same_mosaic(tmp_path, path):
    values = noise()
    write_raster(tmp_path / "parts/a.tif", values[:, :, :77])
    write_raster(tmp_path / "parts/b.tif", values[:, :, 77:], TRANSFORM * Affine.translation(77, 0))
    (tmp_path / "parts/notes.txt").write_text("flown in May")
    np.testing.assert_array_equal(whole_image(tmp_path, source(path)), values)


def test_unaligned_mosaic_tile_is_warped(tmp_path):
    off_grid = TRANSFORM * Affine.translation(90.3, 0.2) * Affine.scale(0.7)
    write_raster(tmp_path / "parts/a.tif", coordinates(TRANSFORM, (HEIGHT, 100)))
    write_raster(tmp_path / "parts/b.tif", coordinates(off_grid, (200, 150)), off_grid)
    image = whole_image(tmp_path, source("parts", mosaic_grid="first"))
    np.testing.assert_allclose(
        image[:, 3:135, :190], coordinates(TRANSFORM, (135, 190))[:, 3:], atol=0.06
    )


@pytest.mark.parametrize(("offset", "scale", "warns"), [(0.1, 1, 0), (0.4, 1, 1), (0, 1.01, 1)])
def test_only_noticeable_warping_of_a_tile_is_reported(tmp_path, offset, scale, warns):
    beside = TRANSFORM * Affine.translation(100, offset) * Affine.scale(scale)
    write_raster(tmp_path / "parts/a.tif", coordinates(TRANSFORM, (100, 100)))
    write_raster(tmp_path / "parts/b.tif", coordinates(beside, (100, 100)), beside)
    warnings = make(tmp_path, imagery=source("parts")).warnings
    assert sum("warped" in text for text in warnings) == warns


def test_source_in_another_crs_is_warped_onto_the_first(here):
    west, south, east, north = rasterio.warp.transform_bounds(
        CRS, "EPSG:3857", *box(-20, -20, 220, 170).bounds
    )
    web_transform = rasterio.transform.from_bounds(west, south, east, north, 170, 130)
    rows, cols = np.indices((130, 170)).reshape(2, -1) + 0.5
    x, y = np.array(rasterio.warp.transform("EPSG:3857", CRS, *(web_transform * (cols, rows))))
    values = np.array([x - WEST, NORTH - y], "float32").reshape(2, 130, 170)
    write_raster(here / "web.tif", values, web_transform, "EPSG:3857")

    outcome = make(here, imagery=[source("rgb.tif", name="a"), source("web.tif", name="b")])

    for item in core.open_dataset(outcome.folder):
        if item["transform"][2] < WEST + 160 and item["transform"][5] > NORTH - 110:
            expected = coordinates(Affine(*item["transform"]), (32, 32))
            np.testing.assert_allclose(item["images"]["b"], expected, atol=0.01)
    assert "warped" in outcome.warnings[0]


def test_interpolation_opens_nothing_on_disk_for_writing(here, monkeypatch):
    """Before 1.5, rasterio deletes the dataset that a name refers to, even for the MEM driver."""
    names, rasterio_open = [], rasterio.open

    def record_name(name, mode="r", *args, **options):
        if mode != "r":
            names.append(str(name))
        return rasterio_open(name, mode, *args, **options)

    monkeypatch.setattr(rasterio, "open", record_name)
    make(here, imagery=source("rgb.tif"), grid={"crs": "EPSG:3857"})
    assert names
    assert all(name.startswith("/vsimem/") for name in names)


def test_quality_bands_are_never_interpolated(here):
    def describe(dataset):
        dataset.descriptions = ("red", "SCL")

    values = noise(2, "uint16") % 2 * 100 + 4
    write_raster(here / "s2.tif", values, TRANSFORM * Affine.translation(-0.4, -0.3), edit=describe)
    sources = [source("rgb.tif", name="a"), source("s2.tif", name="b", categorical=False)]
    red, quality = first_patch(make(here, imagery=sources))["images"]["b"]
    assert set(np.unique(quality)) == {4, 104}
    assert len(np.unique(red)) > 2


@pytest.mark.parametrize("grid", [{"resolution": 2.5}, {"crs": "EPSG:25832", "resolution": 2}])
def test_target_grid_keeps_imagery_and_labels_aligned(tmp_path, grid):
    path = write_raster(tmp_path / "a.tif", coordinates(TRANSFORM, (HEIGHT, WIDTH)))
    write_vectors(tmp_path / "a.gpkg", [box(60, 40, 120, 90)])
    item = first_patch(
        make(
            tmp_path,
            imagery=path,
            labels={"path": "a.gpkg"},
            grid=grid,
            sampler={"patch_size": 128},
        )
    )
    (x, y), mask = item["image"], item["target"]
    assert (item["crs"], item["transform"][0]) == (grid.get("crs", CRS), grid["resolution"])
    depth = np.minimum.reduce([x - 60, 120 - x, y - 40, 90 - y])
    assert (mask[depth > 0.2] == 1).all()
    assert (mask[depth < -0.2] != 1).all()
    assert (mask == 1).sum() == pytest.approx(3000 / grid["resolution"] ** 2, rel=0.03)


def test_fixed_stretch_is_exact_and_recorded(here):
    imagery = source("six.tif", bands=[3, 2, 1], stretch={"min": 1000, "max": [6100, 6100, 3550]})
    image = whole_image(here, imagery)
    expected = (noise(6, "uint16")[2::-1] - 1000.0) / np.array([20, 20, 10])[:, None, None]
    np.testing.assert_allclose(image, expected.clip(0, 255), atol=0.501)
    notes = manifest(here / "out")["patchmill"]["sources"]["image"]
    assert notes["stretch"] == {"min": [1000] * 3, "max": [6100, 6100, 3550]}


def test_stretch_percentiles_cover_the_area_not_only_kept_patches(here):
    values = np.arange(1, HEIGHT * WIDTH + 1, dtype="uint16").reshape(HEIGHT, WIDTH)
    values[:10] = 0
    imagery = source(write_raster(here / "a.tif", values, nodata=0), stretch={})
    region = {"west": WEST, "east": WEST + WIDTH, "south": NORTH - 100, "north": NORTH, "crs": CRS}
    outcome = make(
        here, imagery=imagery, region=region, labels=BUILDINGS, sampler={"min_label_ratio": 0.35}
    )
    stretch = manifest(outcome.folder)["patchmill"]["sources"]["image"]["stretch"]
    assert outcome.skipped["patches_too_few_labels"] > 10
    assert stretch["min"] + stretch["max"] == pytest.approx(
        np.percentile(values[10:100], [2, 98]), abs=1
    )


def test_custom_crs_is_written_to_the_patches(tmp_path):
    custom_crs = rasterio.CRS.from_proj4(
        "+proj=aea +lat_0=23 +lon_0=-96 +lat_1=29.5 +lat_2=45.5 +datum=WGS84"
    )
    path = write_raster(tmp_path / "a.tif", noise(2), Affine(30, 0, 0, 0, -30, 2e6), custom_crs)
    outcome = make(tmp_path, imagery=path)
    with rasterio.open(outcome.folder / "Images/patch_0000000.tif") as patch:
        assert patch.crs == rasterio.CRS.from_wkt(first_patch(outcome)["crs"]) == custom_crs
        assert patch.colorinterp[1] != ColorInterp.alpha


@pytest.mark.parametrize(
    ("file", "name"), [("LC08_T1_QA_PIXEL.TIF", "b"), ("T33_SCL_20m.tif", "b"), ("x.tif", "scl")]
)
def test_quality_band_is_recognised_by_file_or_source_name(here, file, name):
    write_raster(
        here / file, noise(1, "uint16") % 2 * 100 + 4, TRANSFORM * Affine.translation(-0.4, -0.3)
    )
    sources = [source("rgb.tif", name="a"), source(file, name=name)]
    assert set(np.unique(first_patch(make(here, imagery=sources))["images"][name])) == {4, 104}


def test_stacked_sources_use_nan_as_nodata(here):
    heights = noise(1, "float32")
    heights[0, :3] = -9999
    sources = [
        source("rgb.tif", name="a"),
        source(write_raster(here / "h.tif", heights, nodata=-9999), name="h"),
    ]
    outcome = make(here, imagery=sources, writer={"stack_sources": True})
    expected = np.concatenate([noise(), np.where(heights < 0, np.nan, heights)])[:, :32, :32]
    np.testing.assert_array_equal(first_patch(outcome)["image"], expected)
    with rasterio.open(outcome.folder / "Images/patch_0000000.tif") as patch:
        assert patch.read(masked=True)[3].count() == 29 * 32


def test_path_inside_vsizip_name_is_relative_to_the_recipe(here):
    with ZipFile(here / "a.zip", "w") as archive:
        archive.write(here / "rgb.tif", "a.tif")
    np.testing.assert_array_equal(whole_image(here, "/vsizip/a.zip/a.tif"), noise())
