"""A label layer's value map and database password, which only QGIS knows."""

import pytest
from osgeo import gdal
from qgis.core import QgsEditorWidgetSetup, QgsProcessingException, QgsProject, QgsVectorLayer

from patchmill import core
from patchmill.processing_provider.bridge.value_maps import NULL_CODE
from patchmill.processing_provider.host import DockFeedback
from support.inputs import box, write_vectors
from support.running import all_bytes, manifest, qgis_command, run

CROPS = [{"(none)": NULL_CODE}, {"Wheat": "3"}, {"Oats": 7}, {"Rye": "9"}]


def layer_with_value_map(here, name="fields", value_map=CROPS):
    write_vectors(here / f"{name}.gpkg", [box(0, 0, 9, 9), box(10, 0, 19, 9)], crop=[7, 3])
    layer = QgsProject.instance().addMapLayer(QgsVectorLayer(str(here / f"{name}.gpkg"), name))
    setup = QgsEditorWidgetSetup("ValueMap", {"map": value_map})
    layer.setEditorWidgetSetup(layer.fields().indexOf("crop"), setup)
    return layer


@pytest.mark.parametrize("value_map", [CROPS, {"Wheat": "3", "Oats": "7"}])
def test_value_map_names_classes_in_dataset_and_recipe(algorithm, here, value_map):
    layer = layer_with_value_map(here, value_map=value_map)
    algorithm("segmentation", IMAGERY="rgb.tif", LABELS=layer, CLASS_FIELD="crop")
    assert manifest(here / "out")["target"]["class_map"] == {"Wheat": 3, "Oats": 7}
    assert core.open_dataset(here / "out")[0]["target"][5, [5, 15]].tolist() == [7, 3]
    assert "already complete" in core.generate(core.load_recipe(here / "out/recipe.yaml")).lines[0]


def test_classes_parameter_overrides_value_map(algorithm, here):
    params = {
        "LABELS": layer_with_value_map(here),
        "CLASS_FIELD": "crop",
        "CLASSES": [3, "", 7, "feed"],
    }
    algorithm("detection", IMAGERY="rgb.tif", **params)
    assert manifest(here / "out")["target"]["class_map"] == {"Wheat": 1, "feed": 2}


def test_conflicting_value_maps_are_refused(algorithm, here):
    layers = {
        "LABELS": layer_with_value_map(here),
        "MORE_LABELS": [layer_with_value_map(here, "roads", [{"Track": "3"}])],
    }
    with pytest.raises(QgsProcessingException, match=r"3 means 'Wheat'.*'Track'"):
        algorithm("segmentation", IMAGERY="rgb.tif", CLASS_FIELD="crop", **layers)


@pytest.fixture
def connection(here):
    """A SpatiaLite URI, which has the form of a PostGIS one and ignores the login."""
    options = {"format": "SQLite", "datasetCreationOptions": ["SPATIALITE=YES"]}
    options |= {"geometryType": "MULTIPOLYGON"}
    gdal.VectorTranslate(str(here / "a.db"), str(here / "buildings.geojson"), **options)
    login = "user='ann' password='hunter2/hunter2'"
    return f"""dbname='{here / "a.db"}' {login} table="buildings" (geometry)"""


@pytest.mark.parametrize("named", ["by Processing", "after its source"])
def test_database_password_is_in_no_file_log_or_result(algorithm, here, connection, named):
    from qgis import processing

    layer = f"spatialite://{connection}"
    if named == "after its source":
        layer = QgsVectorLayer(connection, connection, "spatialite")
    params = {"IMAGERY": "rgb.tif", "LABELS": layer, "AOI": layer, "ANNOTATED_AREA": layer}
    params |= {"MORE_LABELS": [layer], "PATCH_SIZE": 32, "OUTPUT": "out"}
    feedback = DockFeedback()
    results = processing.run("patchmill:segmentation", params, feedback=feedback)
    assert manifest(here / "out")["patches"]
    assert "hunter2" not in repr((results, feedback.lines, feedback.warnings))
    assert not [name for name, content in all_bytes(here / "out").items() if b"hunter2" in content]


def test_database_password_is_in_no_error_message(algorithm, here, connection):
    layer = f"spatialite://{connection}"
    command = qgis_command(
        "segmentation", IMAGERY="rgb.tif", LABELS=layer, CLASS_FIELD="no", OUTPUT="out"
    )
    printed = run(*command, code=1, cwd=here)
    assert "has no field 'no'" in printed
    assert "hunter2" not in printed
    with pytest.raises(QgsProcessingException, match="LABELS") as caught:
        algorithm("segmentation", IMAGERY="rgb.tif", LABELS=layer.replace("buildings", "gone"))
    assert "hunter2" not in str(caught.value)
