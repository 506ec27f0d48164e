"""Algorithms read map layers with their selections, filters, edits and styles."""

import numpy as np
import pytest
import shapely
from qgis.core import (
    QgsApplication,
    QgsCoordinateReferenceSystem,
    QgsFeature,
    QgsField,
    QgsGeometry,
    QgsPalettedRasterRenderer,
    QgsProcessingAlgRunnerTask,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSourceDefinition,
    QgsProcessingFeedback,
    QgsProject,
    QgsRasterLayer,
    QgsRasterRange,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QEventLoop, QVariant
from qgis.PyQt.QtGui import QColor

from patchmill import core
from patchmill.core.host import Host
from patchmill.core.jobs import pending_changes
from support.comparing import pixels
from support.inputs import CRS, NORTH, WEST, box, noise, on_map, write_raster, write_vectors
from support.running import all_bytes, manifest


def add_to_project(layer):
    assert layer.isValid()
    return QgsProject.instance().addMapLayer(layer)


def add(layer, wkt, kind):
    feature = QgsFeature(layer.fields())
    feature.setGeometry(QgsGeometry.fromWkt(wkt))
    feature["kind"] = kind
    assert layer.addFeature(feature)


@pytest.fixture
def saved(algorithm, here):
    """Three boxes along row 5, of the classes a, b and c."""
    path = write_vectors(
        here / "a.gpkg", [box(x, 0, x + 8, 8) for x in (0, 8, 16)], kind=list("abc")
    )
    return add_to_project(QgsVectorLayer(str(path), "saved"))


@pytest.fixture
def classes_along_row(algorithm, here):
    """Runs the job, checks that its stored recipe repeats it without QGIS, and reads row 5."""

    def run(labels, field="kind"):
        algorithm("segmentation", IMAGERY="rgb.tif", LABELS=labels, CLASS_FIELD=field)
        masks = all_bytes(here / "out/Masks")
        core.generate(core.load_recipe(here / "out/recipe.yaml"), overwrite=True)
        assert all_bytes(here / "out/Masks") == masks
        dataset = core.open_dataset(here / "out")
        return [dataset.classes.get(n, "ignored") for n in dataset[0]["target"][5, 4::8].tolist()]

    return run


def test_scratch_layer_with_curves_z_and_self_intersection(classes_along_row):
    layer = add_to_project(
        QgsVectorLayer(f"CurvePolygonZ?crs={CRS}&field=kind:string", "scratch", "memory")
    )
    layer.startEditing()
    y = NORTH - 5
    add(
        layer,
        f"CurvePolygonZ(CircularStringZ({WEST + 1} {y} 9, {WEST + 7} {y} 9, {WEST + 1} {y} 9))",
        "round",
    )
    add(layer, on_map(shapely.Polygon([(11, 1), (23, 9), (23, 1), (11, 9)])).wkt, "crossed")
    add(layer, box(26, 0, 32, 9).wkt, None)
    layer.commitChanges()
    assert classes_along_row(layer) == ["round", "crossed", "crossed", "ignored"]


def test_only_selected_features_are_used(saved, classes_along_row):
    saved.selectByExpression("kind != 'b'")
    selected = QgsProcessingFeatureSourceDefinition(saved.id(), True)
    assert classes_along_row(selected) == ["a", "background", "c", "background"]


def test_an_empty_selection_is_refused(saved, classes_along_row):
    with pytest.raises(QgsProcessingException, match="No feature of saved is selected"):
        classes_along_row(QgsProcessingFeatureSourceDefinition(saved.id(), True))


def test_layer_filter_applies(saved, classes_along_row):
    saved.setSubsetString("kind = 'b'")
    assert classes_along_row(saved) == ["background", "b", "background", "background"]


def test_unsaved_edits_apply_with_newest_on_top(saved, classes_along_row):
    saved.startEditing()
    saved.deleteFeature(1)
    saved.changeAttributeValue(2, saved.fields().indexOf("kind"), "renamed")
    add(saved, box(19, 0, 32, 8).wkt, "new")
    add(saved, box(26, 0, 32, 8).wkt, "newest")
    assert classes_along_row(saved) == ["background", "renamed", "new", "newest"]
    saved.rollBack()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_virtual_field_can_be_the_class_field(saved, classes_along_row):
    saved.addExpressionField("upper(kind)", QgsField("big", QVariant.String))
    assert classes_along_row(saved, "big") == ["A", "B", "C", "background"]


def test_saving_the_edits_changes_nothing_so_the_run_is_already_complete(saved, algorithm, here):
    saved.startEditing()
    add(saved, box(4, 4, 20, 20).wkt, "new")
    algorithm("segmentation", IMAGERY="rgb.tif", LABELS=saved, CLASS_FIELD="kind")
    before = all_bytes(here / "out")
    assert saved.commitChanges()
    algorithm("segmentation", IMAGERY="rgb.tif", LABELS=saved, CLASS_FIELD="kind")
    assert all_bytes(here / "out") == before


@pytest.mark.parametrize("nodata", [None, 255])
def test_crs_and_nodata_set_on_the_layer_apply(saved, algorithm, here, nodata):
    values = noise()
    values[:, :3] = 0
    raster = add_to_project(
        QgsRasterLayer(str(write_raster(here / "a.tif", values, crs=None, nodata=nodata)), "a")
    )
    raster.setCrs(QgsCoordinateReferenceSystem(CRS))
    for band in (1, 2, 3):
        raster.dataProvider().setUserNoDataValue(band, [QgsRasterRange(0, 0)])
    algorithm("segmentation", IMAGERY=raster, LABELS=saved)
    assert pixels(here / "out/Masks/patch_0000000.png")[2:4, 0].tolist() == [255, 1]


def test_class_names_come_from_the_legend(algorithm, here):
    raster = add_to_project(QgsRasterLayer(str(here / "cover.tif"), "cover"))
    legend = [
        QgsPalettedRasterRenderer.Class(v, QColor("red"), name)
        for v, name in ((10, "water"), (20, "20"))
    ]
    raster.setRenderer(QgsPalettedRasterRenderer(raster.dataProvider(), 1, legend))
    algorithm("segmentation", IMAGERY="rgb.tif", LABEL_RASTER=raster)
    assert manifest(here / "out")["target"]["class_map"] == {
        "water": 10,
        "value_20": 20,
        "value_30": 30,
    }


def test_alpha_is_left_out_and_marks_what_is_missing(saved, algorithm, here):
    values = noise(4)
    values[3], values[3, :3] = 255, 0
    write_raster(here / "a.tif", values, photometric="RGB", alpha="YES")
    algorithm("segmentation", IMAGERY="a.tif", LABELS=saved)
    np.testing.assert_array_equal(
        pixels(here / "out/Images/patch_0000000.png"), values[:3, :32, :32].transpose(1, 2, 0)
    )
    assert pixels(here / "out/Masks/patch_0000000.png")[2:4, 0].tolist() == [255, 1]


def test_the_footprints_are_added_once_and_coloured_by_split(algorithm):
    def run_and_load(**parameters):
        context = QgsProcessingContext()
        context.setProject(QgsProject.instance())
        algorithm("segmentation", IMAGERY="rgb.tif", context=context, **parameters)
        for name in context.layersToLoadOnCompletion():
            add_to_project(context.takeResultLayer(name))

    run_and_load()
    (layer,) = QgsProject.instance().mapLayers().values()
    renderer = layer.renderer()
    colours = {
        category.value(): category.symbol().color().name() for category in renderer.categories()
    }
    assert (layer.name(), layer.featureCount(), renderer.classAttribute()) == (
        "out patches",
        35,
        "split",
    )
    assert len({colours[feature["split"]] for feature in layer.getFeatures()}) == 3

    run_and_load(PATCH_SIZE=50, IF_EXISTS="overwrite")
    assert list(QgsProject.instance().mapLayers().values()) == [layer]
    assert len(list(layer.getFeatures())) == 12


def test_shapefile_encoding_comes_from_layer_or_settings(algorithm, classes_along_row, here):
    write_vectors(here / "a.shp", [box(0, 0, 8, 8)], kind=["for?t"])
    (here / "a.dbf").write_bytes((here / "a.dbf").read_bytes().replace(b"?", "ê".encode("cp1252")))
    (here / "a.cpg").unlink()
    layer = add_to_project(QgsVectorLayer(str(here / "a.shp"), "a"))
    with pytest.raises(QgsProcessingException, match="wrong text encoding"):
        classes_along_row(layer)
    job = {"IMAGERY": "rgb.tif", "LABELS": layer, "CLASS_FIELD": "kind", "OUTPUT": "other"}
    algorithm("segmentation", **job, SETTINGS="labels: {encoding: cp1252}")
    assert core.open_dataset(here / "other").classes[1] == "forêt"
    layer.setProviderEncoding("cp1252")
    assert classes_along_row(layer)[0] == "forêt"


def test_consecutive_background_runs_do_not_crash(algorithm, here):
    """The Processing dialog runs algorithms as tasks, and Qt reuses one thread for them."""
    for number in range(3):
        job = {
            "IMAGERY": "rgb.tif",
            "LABELS": "buildings.geojson",
            "OUTPUT": str(here / str(number)),
        }
        context, feedback, loop = QgsProcessingContext(), QgsProcessingFeedback(), QEventLoop()
        found = QgsApplication.processingRegistry().algorithmById("patchmill:segmentation")
        task = QgsProcessingAlgRunnerTask(found, job, context, feedback)
        task.executed.connect(loop.quit)
        QgsApplication.taskManager().addTask(task)
        loop.exec()
        assert manifest(here / str(number))["complete"]


@pytest.mark.parametrize("name", ["a.shp", "lines.shp", "a.gpkg", "a.geojson"])
def test_dataset_of_a_layer_is_up_to_date_with_its_recipe(algorithm, here, name):
    shapes = [shapely.union(box(0, 0, 8, 8), box(20, 0, 28, 8)), box(0, 20, 8, 28)]
    if name == "lines.shp":
        shapes = list(shapely.boundary(shapes))
    layer = add_to_project(QgsVectorLayer(str(write_vectors(here / name, shapes)), "labels"))
    image = write_raster(here / "image.tif", noise(shape=(64, 64)))
    algorithm("segmentation", IMAGERY=str(image), LABELS=layer, LINE_WIDTH=2)
    recipe = core.load_recipe(here / "out/recipe.yaml")
    assert recipe.labels.layers[0].path.path.name == name
    assert pending_changes(recipe, Host()) == []
