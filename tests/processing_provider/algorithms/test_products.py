"""Downloaded products in the algorithms."""

import numpy as np
import pytest
import shapely

from patchmill import core
from support.inputs import write_vectors
from support.products import (
    CRS,
    LEFT,
    SIDE,
    TOP,
    ground,
    pack,
    write_hls,
    write_landsat,
    write_safe,
)

ARD_TILE = "LC08_CU_008004_20230705_20230711_02"
LANDSAT_NIR = (ground("B5") + 8000) * 2.75e-5 - 0.2
PRODUCTS = {
    "safe": (lambda here: pack(write_safe(here), "zip"), ground("B08") / 1e4),
    "scene": (lambda here: write_landsat(here / "scene"), LANDSAT_NIR),
    "ard": (lambda here: pack(write_landsat(here / "tile", ARD_TILE), "tar"), LANDSAT_NIR),
    "hls": (lambda here: write_hls(here / "granule"), ground("B05") / 1e4),
}


@pytest.mark.parametrize("kind", PRODUCTS)
def test_imagery_path_takes_a_product(algorithm, here, kind):
    write, expected = PRODUCTS[kind]
    algorithm("segmentation", IMAGERY_PATH=write(here).name, BANDS="nir", PATCH_SIZE=SIDE)
    (nir,) = core.open_dataset(here / "out")[0]["image"]
    assert np.isnan(nir[:12]).all()
    np.testing.assert_allclose(nir[12:, :-1], expected[12:, :-1], atol=1e-6)


@pytest.mark.parametrize("kind", ["scene", "hls"])
def test_layers_of_band_files_are_masked_reflectance(algorithm, here, kind):
    from qgis.core import QgsRasterLayer

    write, expected = PRODUCTS[kind]
    folder = write(here)
    red, nir = (QgsRasterLayer(str(next(folder.glob(f"*B*{n}.[tT]*"))), f"b{n}") for n in (4, 5))
    algorithm("segmentation", IMAGERY=red, MORE_IMAGERY=[nir], COMBINE="stacked", PATCH_SIZE=SIDE)
    _, values = core.open_dataset(here / "out")[0]["image"]
    assert np.isnan(values[:12]).all()
    np.testing.assert_allclose(values[12:, :-1], expected[12:, :-1], atol=1e-6)


def test_change_pair_from_a_local_archive(algorithm, here):
    from qgis import processing

    write_safe(here / "downloads", "20210705", "03.01")
    pack(write_safe(here / "downloads"), "zip")
    extent = f"{LEFT + 20},{LEFT + 460},{TOP - 460},{TOP - 140} [{CRS}]"
    request = {"PROVIDER": "local", "PATH": "downloads", "SENSOR": "sentinel2", "EXTENT": extent}
    request |= {"YEARS": "2021,2023", "BANDS": "nir", "OUTPUT": str(here / "scenes")}
    processing.run("patchmill:fetchscenes", request)
    change = shapely.box(LEFT + 50, TOP - 300, LEFT + 150, TOP - 200)
    labels = str(write_vectors(here / "new.gpkg", [change], CRS))
    algorithm("change", IMAGERY_PATH="scenes", LABELS=labels, DATE="2021", DATE_AFTER="2023")
    images = core.open_dataset(here / "out")[0]["images"]
    assert np.isfinite(images["before"]).mean() > 0.9
    np.testing.assert_array_equal(images["before"], images["after"])
