"""Real scenes on loopback, from request to archive to dataset, through the real qgis_process."""

import numpy as np
import pytest
import rasterio
import shapely

from patchmill import core
from support.inputs import write_vectors
from support.real_scenes import at_centres, serve_landsat, serve_sentinel
from support.running import manifest, qgis_process

pytestmark = pytest.mark.filterwarnings("ignore:All-NaN slice")

SENTINEL_MASKED = (0, 1, 3, 8, 9, 10)


def fetch(stac, **parameters):
    defaults = {"PROVIDER": "aws_earth_search", "STAC_URL": stac.catalogue, "OUTPUT": "scenes"}
    results = qgis_process(stac.folder, "fetchscenes", **defaults | parameters)
    return results, [path for path, _, _ in core.open_archive(stac.folder / "scenes").files()]


def first_patch(stac, label, crs, **parameters):
    write_vectors(stac.folder / "labels.gpkg", [label], crs)
    job = {"IMAGERY_PATH": "scenes", "LABELS": "labels.gpkg", "PATCH_SIZE": 128, "OUTPUT": "out"}
    qgis_process(stac.folder, "segmentation", **job | parameters)
    return [min(stac.folder.glob(f"out/{name}/*.tif")) for name in ("Images", "Masks")]


def read(path):
    with rasterio.open(path) as file:
        return file.read()


def clear_reflectance(folder, names, target, suffix=".tif", masked=SENTINEL_MASKED):
    scl = at_centres(folder / f"SCL{suffix}", target)
    numbers = np.array([at_centres(folder / f"{name}{suffix}", target) for name in names])
    return np.where(np.isin(scl, masked) | (numbers == 0), np.nan, numbers * np.float32(1e-4))


@pytest.fixture
def series(data, stac):
    folders = sorted(data.glob("s2-series/2*"))
    serve_sentinel(stac, *folders)
    with rasterio.open(folders[0] / "B04.tif") as file:
        left, bottom, right, top = file.bounds
    extent = f"{left},{right},{bottom},{top} [EPSG:32633]"
    keys = {"EXTENT": extent, "YEARS": 2023, "BANDS": "red,nir", "RESOLUTION": 120}
    return folders, keys, shapely.box(left, top - 9000, left + 9000, top)


def test_a_sentinel_composite_is_numpys_median_of_the_masked_scenes(stac, series):
    folders, keys, label = series
    _, (path,) = fetch(stac, **keys, MODE="composite")
    stack = [clear_reflectance(folder, ("B04", "B08"), path) for folder in folders]
    south, north = stack[3:5]  # two tiles of one overpass
    stack[3:5] = [np.where(np.isnan(north), south, north)]
    np.testing.assert_array_equal(read(path), np.nanmedian(stack, axis=0))
    assert 0.02 < np.nanmedian(read(path)[0]) < 0.05  # the declared offset would make it negative

    image, mask = first_patch(stac, label, "EPSG:32633", MASK_FORMAT="tif")
    corner = read(path)[:, :128, :128]
    np.testing.assert_array_equal(read(image), np.where(np.isnan(corner).any(0), np.nan, corner))
    never_clear = np.isnan(corner).any(0)[:75, :75].sum()
    assert (read(mask) == 1).sum() == 75 * 75 - never_clear


def test_sentinel_scenes_filtered_by_cloud_give_a_time_stack(stac, series):
    _, keys, label = series
    results, _ = fetch(stac, **keys, MAX_CLOUD=60)
    assert (results["ACQUIRED_COUNT"], results["FILTERED_COUNT"]) == (5, 1)
    image, _ = first_patch(
        stac,
        label,
        "EPSG:32633",
        MASK_FORMAT="tif",
        TIME_STEP="week",
        SETTINGS="imagery: {start: 2023-08-07, end: 2023-08-20}",
    )
    steps = manifest(stac.folder / "out")["patchmill"]["sources"]["image"]["archive"]["steps"]
    assert [step["dates"] for step in steps] == [
        ["2023-08-13"],
        ["2023-08-15", "2023-08-18", "2023-08-20"],
    ]
    assert read(image).shape == (4, 128, 128)


def test_landsat_is_scaled_and_masked_by_its_quality_bits(data, stac):
    folder, clouded = sorted(data.glob("landsat-c2/0*"))
    serve_landsat(stac, folder, clouded)
    keys = {"PROVIDER": "planetary_computer", "SENSOR": "landsat", "YEARS": "2013,2019"}
    _, (path,) = fetch(stac, **keys, EXTENT="-75.3,-75.2,1.4,1.5", BANDS="red")
    (source,), (quality,) = folder.glob("*B4.TIF"), folder.glob("*QA_PIXEL.TIF")
    np.testing.assert_array_equal(read(path), [at_centres(source, path), at_centres(quality, path)])

    image, mask = first_patch(
        stac, shapely.box(-76, 1, -75, 2), "EPSG:4326", MASK_FORMAT="tif", PATCH_SIZE=384
    )
    numbers, qa = at_centres(source, image), at_centres(quality, image)
    known = read(mask)[0] == 1
    assert 0.02 < known.mean() < 0.9
    assert not (qa[known] & 31).any()
    np.testing.assert_allclose(read(image)[0][known], numbers[known] * 2.75e-05 - 0.2, atol=1e-7)


def test_jpeg_2000_across_the_antimeridian(data, stac):
    folder = data / "s2-antimeridian"
    serve_sentinel(stac, folder)
    keys = {"COLLECTION": "sentinel-s2-l2a", "YEARS": 2023, "BANDS": "red", "RESOLUTION": 120}
    _, (path,) = fetch(stac, **keys, EXTENT="179.5,180.5,66.9,67.3")
    red = at_centres(folder / "B04.jp2", path)
    np.testing.assert_array_equal(read(path)[0], red)
    assert red.shape[1] < 400

    halves = [shapely.box(179, 66, 180, 68), shapely.box(-180, 66, -179, 68)]
    image, mask = first_patch(
        stac, shapely.MultiPolygon(halves), "EPSG:4326", MASK_FORMAT="tif", PATCH_SIZE=512
    )
    expected = clear_reflectance(folder, ["B04"], path, ".jp2") - np.float32(0.1)
    height, width = red.shape
    np.testing.assert_allclose(read(image)[:, :height, :width], expected, atol=2e-7)
    np.testing.assert_array_equal(
        read(mask)[:, :height, :width], np.where(np.isnan(expected), 255, 1)
    )
