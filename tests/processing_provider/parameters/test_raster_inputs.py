"""Rasters mean the same in an algorithm as in a recipe."""

import numpy as np
import pytest
import rasterio.shutil
from qgis.core import QgsCoordinateReferenceSystem, QgsProject, QgsRasterLayer
from rasterio import Affine
from rasterio.control import GroundControlPoint

from patchmill import core
from support.inputs import NORTH, WEST, box, noise, write_raster, write_vectors
from support.running import manifest


def add_to_project(source):
    layer = QgsRasterLayer(str(source), "layer")
    assert layer.isValid()
    return QgsProject.instance().addMapLayer(layer)


def first_patch(here):
    return core.open_dataset(here / "out")[0]


def test_infrared_that_is_tagged_as_alpha_is_data(algorithm, here):
    path = write_raster(here / "a.tif", noise(4), photometric="RGB", alpha="YES")
    algorithm("segmentation", IMAGERY=add_to_project(path))
    np.testing.assert_array_equal(first_patch(here)["image"], noise(4)[:, :32, :32])


@pytest.mark.parametrize("as_shown", [False, True])
def test_a_resolution_is_in_metres_of_ground(algorithm, here, as_shown):
    path = write_raster(here / "a.tif", noise(), Affine(1, 0, 1.2e6, 0, -1, 8.4e6), "EPSG:3857")
    QgsProject.instance().setCrs(QgsCoordinateReferenceSystem("EPSG:3857"))
    algorithm("segmentation", IMAGERY=add_to_project(path), RESOLUTION=1, AS_SHOWN=as_shown)
    assert manifest(here / "out")["sources"][0]["transform"][0] == pytest.approx(2, 0.01)


def test_layer_georeferenced_by_gcps(algorithm, here):
    points = [GroundControlPoint(r, c, WEST + c, NORTH - r) for r in (0, 150) for c in (0, 200)]
    layer = add_to_project(write_raster(here / "a.tif", noise(), None, gcps=points))
    labels = write_vectors(here / "a.gpkg", [box(4, 6, 14, 16)])
    extent = f"{WEST},{WEST + 64},{NORTH - 64},{NORTH}"
    algorithm("segmentation", IMAGERY=layer, LABELS=str(labels), EXTENT=extent)
    assert first_patch(here)["target"].sum() == first_patch(here)["target"][6:16, 4:14].sum() == 100


@pytest.mark.parametrize("given_as", ["layer", "IMAGERY", "IMAGERY_PATH"])
def test_a_netcdf_variable(algorithm, here, given_as):
    values = noise(2, "float32")
    rasterio.shutil.copy(write_raster(here / "a.tif", values), here / "a.nc", driver="netCDF")
    name = f'NETCDF:"{here / "a.nc"}":Band2'
    algorithm(
        "segmentation",
        **{"IMAGERY": add_to_project(name)} if given_as == "layer" else {given_as: name},
    )
    np.testing.assert_array_equal(first_patch(here)["image"][0], values[1, :32, :32])


@pytest.mark.parametrize("classes", [None, ["1", "roof"]])
def test_rasterized_labels_with_nodata_0_have_a_background(algorithm, here, classes):
    rasterized = (np.indices((150, 200))[0] < 10).astype("float32")
    layer = add_to_project(write_raster(here / "a.tif", rasterized, nodata=0))
    algorithm("segmentation", IMAGERY="rgb.tif", LABEL_RASTER=layer, CLASSES=classes)
    np.testing.assert_array_equal(first_patch(here)["target"], rasterized[:32, :32])


def test_classes_by_colour(algorithm, here):
    stripes = np.indices((150, 200))[0] // 11 % 3
    paints = np.array([(0, 0, 0), (255, 0, 0), (255, 255, 255)], "uint8")
    layer = add_to_project(write_raster(here / "a.tif", paints[stripes].transpose(2, 0, 1)))
    classes = ["#ff0000", "roof", "#ffffff", "road"]
    algorithm("segmentation", IMAGERY="rgb.tif", LABEL_RASTER=layer, CLASSES=classes)
    assert manifest(here / "out")["target"]["class_map"] == {"roof": 1, "road": 2}
    np.testing.assert_array_equal(first_patch(here)["target"], stripes[:32, :32])


def test_a_declared_scale_reaches_the_target(algorithm, here):
    heights = np.full((150, 200), 1250, "int16")
    path = write_raster(here / "a.tif", heights, edit=lambda d: setattr(d, "scales", (0.01,)))
    algorithm("regression", IMAGERY="rgb.tif", LABEL_RASTER=add_to_project(path))
    np.testing.assert_allclose(first_patch(here)["target"], 12.5)
