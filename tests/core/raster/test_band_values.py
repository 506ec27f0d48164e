"""How band values are interpreted: NoData, alpha and categorical bands."""

import numpy as np
import pytest
import rasterio
from rasterio import Affine

from patchmill import core
from support.inputs import TRANSFORM, box, noise, write_raster, write_vectors
from support.running import make, manifest


def cut_one_patch(folder, imagery, **keys):
    """Return the one patch's image or images, and where its mask is ignored."""
    write_vectors(folder / "a.gpkg", [box(10, 10, 50, 50)])
    keys = {"labels": {"path": "a.gpkg"}, "sampler": {"patch_size": 200}} | keys
    item = core.open_dataset(make(folder, imagery=imagery, overwrite=True, **keys).folder)[0]
    return item.get("images") or item["image"][:, :150], item["target"][:150] == 255


@pytest.mark.parametrize(
    ("dtype", "bands", "nodata", "keys", "rows"),
    [
        ("float32", 4, np.nan, {}, 20),
        ("float32", 2, 0, {}, 20),
        ("int16", 3, -9999, {}, 20),
        ("uint16", 4, 65535, {}, 20),
        ("uint8", 6, 255, {}, 20),
        ("uint16", 4, 0, {}, 10),
        ("uint8", 3, 255, {}, 10),
        ("uint8", 4, 0, {}, 10),
        ("float32", 4, np.nan, {"bands": [1, 3]}, 10),
        ("float32", 4, np.nan, {"missing_if": "all_bands"}, 10),
    ],
)
def test_nodata_in_one_band_masks_pixel_depending_on_dtype_and_settings(
    tmp_path, dtype, bands, nodata, keys, rows
):
    values = noise(bands, dtype)
    values[:, :10] = values[1, 10:20] = nodata
    path = write_raster(tmp_path / "a.tif", values, nodata=nodata, photometric="MINISBLACK")
    _, ignored = cut_one_patch(tmp_path, {"path": path, **keys})
    assert ignored[:rows].all()
    assert not ignored[rows:].any()


def test_warping_masks_pixels_that_lack_a_band(tmp_path):
    values = noise(3, "float32")
    values[1, :40] = np.nan
    path = write_raster(tmp_path / "a.tif", values)
    image, ignored = cut_one_patch(tmp_path, path, grid={"resolution": 1.3})
    assert ignored[:30].all()
    assert not ignored[32:110, :150].any()
    assert np.isfinite(image[:, ~ignored]).all()


@pytest.mark.parametrize(("dtype", "nodata"), [("float32", np.nan), ("uint16", 0)])
def test_empty_band_error_names_the_band(tmp_path, dtype, nodata):
    def describe(dataset):
        dataset.descriptions = ("red", "cirrus", "nir")

    values = noise(3, dtype, (600, 600))
    values[1] = nodata
    path = write_raster(tmp_path / "a.tif", values, nodata=nodata, edit=describe)
    with pytest.raises(core.PatchmillError, match=r"Band 2 \(cirrus\) of a.tif is empty"):
        make(tmp_path, imagery=path)
    assert len(cut_one_patch(tmp_path, {"path": path, "bands": [1, 3]})[0]) == 2
    values[1, -40:, -40:] = 5
    write_raster(path, values, nodata=nodata)
    assert make(tmp_path, "corner", imagery=path).patches


@pytest.mark.parametrize(
    ("dtype", "nodata"),
    [
        ("float32", -3.40282e38),
        ("float32", 3.4e38),
        ("float32", -9999.9),
        ("float32", 1e20),
        ("float64", -9999.0),
        ("float64", -1.7e308),
    ],
)
def test_float_nodata_matches_gdal_mask(tmp_path, dtype, nodata):
    values, limits = noise(1, dtype), np.finfo(dtype)
    with np.errstate(over="ignore"):
        near = (nodata * (1 + np.arange(-100, 100) * 2e-8)).clip(limits.min, limits.max)
    values[0, :10], values[0, 10:20], values[0, 20:30] = near, limits.min, limits.max
    path = write_raster(tmp_path / "a.tif", values, nodata=nodata)
    image, ignored = cut_one_patch(tmp_path, path)
    with rasterio.open(path) as file:
        np.testing.assert_array_equal(ignored, file.read_masks(1) == 0)
        assert (image[0][ignored] == np.array(file.nodata, dtype)).all()


def test_each_band_has_its_own_nodata(tmp_path):
    first, second = noise(1, "int16"), noise(1, "float32")
    first[0, :5], second[0, 5:10], first[0, 20:], second[0, 30:] = -1, -0.1, -2, -1
    write_raster(tmp_path / "1.tif", first)
    write_raster(tmp_path / "2.tif", second)
    bands = "".join(
        f'<VRTRasterBand dataType="{kind}" band="{n}"><NoDataValue>{nodata}</NoDataValue>'
        f'<SimpleSource><SourceFilename relativeToVRT="1">{n}.tif</SourceFilename></SimpleSource>'
        "</VRTRasterBand>"
        for n, kind, nodata in ((1, "Int16", -1), (2, "Float32", -0.1))
    )
    (tmp_path / "a.vrt").write_text(
        '<VRTDataset rasterXSize="200" rasterYSize="150"><SRS>EPSG:32631</SRS><GeoTransform>'
        f"{str(TRANSFORM.to_gdal())[1:-1]}</GeoTransform>{bands}</VRTDataset>"
    )
    _, ignored = cut_one_patch(tmp_path, "a.vrt")
    assert ignored[:10].all()
    assert not ignored[10:].any()


def write_with_alpha(path, alpha, dtype="uint8", transform=TRANSFORM):
    values = noise(4, dtype)
    values[3] = alpha
    values[3, :10] = 0
    return write_raster(path, values, transform, photometric="RGB", alpha="YES")


SOFT_EDGE = np.clip(np.arange(150) * 12 - 100, 0, 255)[:, None]


@pytest.mark.parametrize(
    ("alpha", "dtype", "keys", "bands", "rows"),
    [
        (255, "uint8", {}, 3, 10),
        (SOFT_EDGE, "uint8", {}, 3, 10),
        (255, "uint16", {}, 3, 10),
        (65535, "uint16", {}, 3, 10),
        (255, "uint8", {"keep_alpha": True}, 4, 10),
        (255, "uint8", {"bands": [1, 2, 3, 4]}, 4, 0),
        (noise(1, seed=5)[0], "uint8", {}, 4, 0),
        (noise(1, seed=5)[0], "uint8", {"bands": [1, 2, 3]}, 3, 0),
    ],
)
def test_alpha_band_is_classified_as_mask_or_data(tmp_path, alpha, dtype, keys, bands, rows):
    path = write_with_alpha(tmp_path / "a.tif", alpha, dtype)
    image, ignored = cut_one_patch(tmp_path, {"path": path, **keys})
    assert (len(image), ignored.sum()) == (bands, rows * 200)


def test_mosaic_accepts_files_with_and_without_alpha(tmp_path):
    write_raster(tmp_path / "parts/a.tif", noise()[:, :, :90])
    write_with_alpha(tmp_path / "parts/b.tif", 255, transform=TRANSFORM * Affine.translation(90, 0))
    image, ignored = cut_one_patch(tmp_path, "parts")
    assert (len(image), ignored.sum()) == (3, 10 * 110)


def test_real_infrared_band_tagged_as_alpha_is_kept(data, tmp_path):
    paths = [*data.glob("trees/images/bishop*"), *data.glob("trees/images/eureka*")]
    for number, path in enumerate(paths):
        outcome = make(tmp_path, str(number), imagery=path, sampler={"patch_size": 256})
        with rasterio.open(path) as file:
            np.testing.assert_array_equal(
                core.open_dataset(outcome.folder)[0]["image"], file.read()
            )
        assert manifest(outcome.folder)["patches"][0]["summary"]["empty_ratio"] == 0
    assert paths


def blocky_raster(values):
    return np.random.default_rng(0).choice(values, (20, 25)).repeat(4, 0).repeat(4, 1)


@pytest.mark.parametrize(
    ("values", "keys", "is_interpolated"),
    [
        (blocky_raster([10, 20, 80]).astype("uint8"), {}, False),
        (blocky_raster([1, 2, 7]).astype("float32"), {}, False),
        (blocky_raster(np.arange(7000, 7500, 10)).astype("int16"), {}, False),
        (blocky_raster(np.arange(7000, 15000, 10)).astype("int16"), {}, False),
        (blocky_raster([10, 20, 80]).astype("uint8"), {"categorical": False}, True),
        (noise(1, "uint16", (80, 100)) * 4, {}, True),
        (noise(1, "uint16", (80, 100)) * 4, {"categorical": True}, False),
        ((np.indices((80, 100)).sum(0) // 5 * 10).astype("int16"), {}, True),
    ],
)
def test_categorical_bands_are_not_interpolated(tmp_path, values, keys, is_interpolated):
    write_raster(tmp_path / "a.tif", noise())
    write_raster(tmp_path / "b.tif", values, TRANSFORM * Affine(2.3, 0, -3.1, 0, 2.3, -2.6))
    sources = [{"name": "a", "path": "a.tif"}, {"name": "b", "path": "b.tif", **keys}]
    warped = cut_one_patch(tmp_path, sources)[0]["b"][:, :150]
    assert np.isin(warped, values).all() != is_interpolated


def test_stretch_records_band_scale_and_offset(tmp_path):
    path = write_raster(
        tmp_path / "a.tif", noise(1, "uint16"), edit=lambda d: setattr(d, "scales", (0.1,))
    )
    imagery = {"path": path, "values": "stored", "stretch": {"min": 0, "max": 9000}}
    outcome = make(tmp_path, imagery=imagery)
    note = manifest(outcome.folder)["patchmill"]["sources"]["image"]["stretch"]
    assert note == {"min": [0], "max": [9000], "scales": [0.1], "offsets": [0]}
