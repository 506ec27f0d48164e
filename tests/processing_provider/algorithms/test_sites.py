"""The task algorithms with sites."""

import shutil
from pathlib import Path

import pytest
import shapely
from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSourceDefinition,
    QgsProject,
    QgsRasterLayer,
    QgsVectorLayer,
)
from rasterio import Affine

from support.inputs import CRS, TRANSFORM, box, noise, write_raster, write_vectors
from support.running import manifest, qgis_process, read_json
from support.sites import boxes_by_site, site_names, write_images, zones_of


def test_trees_give_12_sites_in_two_zones_and_903_boxes(here, data):
    shutil.copytree(data / "trees", here / "trees")
    job = {"LABELS": "trees/trees.geojson", "POINT_BOX_SIZE": 10, "OUTPUT": "out"}
    results = qgis_process(here, "detection", IMAGERY_PATH="trees/images", FILES_AS="sites", **job)
    assert (results["SITE_COUNT"], results["FAILED_COUNT"]) == (12, 0)
    assert zones_of(here / "out") == {"EPSG:26910", "EPSG:26911"}
    assert sum(boxes_by_site(here / "out").values()) == 903
    assert results["PATCH_COUNT"] == 12


def test_a_list_of_files_goes_on_after_a_damaged_first_one(here):
    paths = write_images(here / "images", a=0, b=5000, c=9000)
    paths[0].write_bytes(b"II*\0 cut short")
    results = qgis_process(
        here, "segmentation", IMAGERY_LAYERS=paths, FILES_AS="auto", PATCH_SIZE=32, OUTPUT="out"
    )
    assert (site_names(here / "out"), list(results["FAILED"])) == (["b", "c"], ["a"])
    assert "a.tif" in results["FAILED"]["a"]
    for output, count in (("FOOTPRINTS", 8), ("FAILED_SITES", 1)):  # they outlast the process
        assert len(read_json(Path(results[output]))["features"]) == count


@pytest.mark.parametrize(
    ("offset", "crs", "site_count"), [(64, CRS, 1), (200, CRS, 2), (64, "EPSG:25831", 2)]
)
def test_auto_makes_sites_of_files_that_are_no_tiles(algorithm, here, offset, crs, site_count):
    write_images(here / "images", a=0)
    write_images(here / "images", crs, b=offset)
    results = algorithm("segmentation", IMAGERY_PATH="images", FILES_AS="auto")
    assert (results["SITE_COUNT"], results["PATCH_COUNT"]) == (site_count, 8)
    assert (here / "out/collection.json").exists() == (site_count > 1)


def test_unset_patch_size_fits_small_sites_and_stays_in_an_update(algorithm, here):
    def sizes():
        return {manifest(site)["sampler"]["patch_size"] for site in (here / "out/sites").iterdir()}

    job = {"IMAGERY_PATH": "images", "FILES_AS": "sites", "PATCH_SIZE": None}
    write_images(here / "images", a=0, b=500)
    assert (algorithm("segmentation", **job)["PATCH_COUNT"], sizes()) == (2, {64})
    for number in range(3):
        transform = TRANSFORM * Affine.translation(0, 1000 * (number + 1))
        write_raster(here / f"images/large{number}.tif", noise(shape=(300, 300)), transform)
    algorithm("segmentation", IF_EXISTS="update", **job)
    assert sizes() == {64}
    algorithm("segmentation", IF_EXISTS="overwrite", **job)
    assert sizes() == {256}


def test_unset_patch_size_fits_plots_unless_it_is_among_the_settings(algorithm, here):
    write_vectors(here / "plots.gpkg", [box(0, 0, 20, 20), box(30, 30, 50, 50)])
    (image,) = write_images(here / "images", a=0)
    job = {"IMAGERY": str(image), "SITES": "plots.gpkg", "PATCH_SIZE": None}
    for settings, size in ((None, 20), ("{sampler: {patch_size: 48}}", 48)):
        algorithm("segmentation", SETTINGS=settings, IF_EXISTS="overwrite", **job)
        assert manifest(next((here / "out/sites").iterdir()))["sampler"]["patch_size"] == size


def test_a_crs_that_is_set_on_one_layer_never_moves_another(algorithm, here):
    layers = [QgsRasterLayer(str(p), p.stem) for p in write_images(here / "images", a=0, b=500)]
    QgsProject.instance().addMapLayers(layers)
    for layer in layers:
        original = layer.crs()
        layer.setCrs(QgsCoordinateReferenceSystem("EPSG:32633"))
        for inputs in (
            {"IMAGERY_LAYERS": layers},
            {"IMAGERY": layers[0], "MORE_IMAGERY": layers[1:]},
        ):
            with pytest.raises(QgsProcessingException, match="a and b differ in the CRS"):
                algorithm("segmentation", FILES_AS="sites", **inputs)
        layer.setCrs(original)
    for layer in layers:
        layer.setCrs(QgsCoordinateReferenceSystem("EPSG:32633"))
    algorithm("segmentation", FILES_AS="sites", IMAGERY_LAYERS=layers)
    assert zones_of(here / "out") == {"EPSG:32633"}


def test_selected_points_are_sites_and_a_failed_one_is_on_the_map(algorithm, here):
    centres = [box(x, 20, x + 40, 60).centroid for x in (10, 80, 150, 9000)]
    write_vectors(here / "plots.gpkg", centres, plot=["west", "middle", "east", "far"])
    project, context = QgsProject.instance(), QgsProcessingContext()
    plots = project.addMapLayer(QgsVectorLayer(str(here / "plots.gpkg"), "plots"))
    plots.selectByExpression("plot != 'middle'")
    context.setProject(project)
    job = {"IMAGERY": "rgb.tif", "SITES": QgsProcessingFeatureSourceDefinition(plots.id(), True)}
    with pytest.raises(QgsProcessingException, match="SITE_SIZE"):
        algorithm("segmentation", **job)
    results = algorithm(
        "segmentation", SITE_NAME_FIELD="plot", SITE_SIZE=32, context=context, **job
    )
    assert site_names(here / "out") == ["west", "east"]
    assert len(manifest(here / "out/sites/west")["patches"]) == 1
    assert [f["site"] for f in QgsVectorLayer(results["FOOTPRINTS"]).getFeatures()] == [
        "west",
        "east",
    ]
    (failed,) = QgsVectorLayer(results["FAILED_SITES"]).getFeatures()
    assert failed.attributes() == ["far", results["FAILED"]["far"]]
    assert shapely.from_wkt(failed.geometry().asWkt()).area > 0
    names = {details.name for details in context.layersToLoadOnCompletion().values()}
    assert names == {"out patches", "out sites without patches"}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"SITE_SIZE": 20}, "SITE_SIZE is given, but SITES is not"),
        ({"SITES": "buildings.geojson", "AOI": "buildings.geojson"}, "either AOI or SITES"),
        ({"SITES": "buildings.geojson", "FILES_AS": "sites"}, "either SITES or FILES_AS"),
    ],
)
def test_conflicting_parameters_are_named(algorithm, parameters, message):
    with pytest.raises(QgsProcessingException, match=message):
        algorithm("segmentation", IMAGERY="rgb.tif", **parameters)
