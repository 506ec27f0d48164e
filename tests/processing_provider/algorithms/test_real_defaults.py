"""Real imagery and labels with default settings, through the real qgis_process."""

import shutil

import pytest
import rasterio
import shapely

from support.inputs import on_map, write_vectors
from support.running import patchmill, qgis_process

JOBS = {
    "kampala": ("detection", "IMAGERY", "ortho_jpeg.tif", "buildings.geojson"),
    "banepa": ("instance", "IMAGERY_PATH", "tiles", "buildings.geojson"),
    "raleigh": ("segmentation", "IMAGERY", "landsat_multiband.tif", "landsat96_polygons.shp"),
    "neon": ("detection", "IMAGERY", "osbs.tif", "osbs_trees.geojson"),
}
FAULTS = ("shared_pixels", "shared_object", "duplicate_image", "unlabelled_object", "one_value")


def assert_sound(folder):
    printed = patchmill("audit", folder, "--json")
    assert '"counts"' in printed
    assert [fault for fault in FAULTS if fault in printed] == []


@pytest.mark.parametrize("case", JOBS)
def test_nothing_leaks_and_no_object_is_unlabelled(data, tmp_path, case):
    task, parameter, imagery, labels = JOBS[case]
    folder = shutil.copytree(data / case, tmp_path / case)  # QGIS writes statistics beside a raster
    inputs = {parameter: folder / imagery, "LABELS": folder / labels}
    qgis_process(tmp_path, task, **inputs, OUTPUT="out")
    assert_sound(tmp_path / "out")


def test_no_change_of_a_real_pair_is_in_two_splits(data, tmp_path):
    before, after = sorted(shutil.copytree(data / "naip-pair", tmp_path / "pair").glob("*.tif"))
    with rasterio.open(before) as file:
        changes = shapely.buffer(
            shapely.points([(250, 250), (520, 100), (700, 500), (90, 600)]), 40
        )
        write_vectors(tmp_path / "made_up.gpkg", on_map(changes, file.transform), file.crs.to_wkt())
    inputs = {"IMAGERY": before, "IMAGERY_AFTER": after, "LABELS": "made_up.gpkg"}
    qgis_process(tmp_path, "change", **inputs, OUTPUT="out")
    assert_sound(tmp_path / "out")
