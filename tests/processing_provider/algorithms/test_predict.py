"""Predicting, importing and evaluating from the Toolbox and from qgis_process."""

import numpy as np
import pytest
from qgis.core import (
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProject,
    QgsRasterLayer,
    QgsVectorLayer,
)

from patchmill import core
from support import models
from support.cluster import Cluster
from support.exports import FEATURES, KINDS, dataset, two_sites
from support.inputs import NORTH, WEST, on_map, write_vectors
from support.running import qgis_process
from support.towns import town, truth


@pytest.fixture
def toolbox(algorithm):
    """Run an algorithm, and add its layers to the project as the Toolbox does."""
    from qgis import processing

    def run(name, **parameters):
        context, project = QgsProcessingContext(), QgsProject.instance()
        context.setProject(project)
        # Without `onFinish`, Processing would not call postProcess.
        results = processing.run(
            f"patchmill:{name}", parameters, lambda *_: True, QgsProcessingFeedback(), context
        )
        ids = context.layersToLoadOnCompletion()
        return results, [project.addMapLayer(context.takeResultLayer(key)) for key in ids]

    return run


def test_qgis_process_gives_what_the_functions_give(here):
    folder, model = dataset(here, "segmentation"), models.write_onnx(here / "model.onnx")
    given = {"DATASET": folder.name, "MODEL": model.name, "IMAGERY": "later.tif", "SCORES": True}
    options = {"NORMALIZE": "stats", "LOGITS": "false", "OVERLAP": 0.25}
    qgis_process(here, "predict", **given, **options, OUTPUT="map.tif")
    keys = {"normalize": "stats", "logits": False, "overlap": 0.25, "scores": True}
    core.predict(folder, model, here / "own.tif", here / "later.tif", **keys)
    assert np.array_equal(models.read_map(here / "map.tif"), models.read_map(here / "own.tif"))

    results = qgis_process(
        here, "evaluate", DATASET=folder.name, PREDICTIONS="map.tif", SPLIT="val"
    )
    scores = core.evaluate(folder, here / "own.tif", "val")
    assert (results["MEAN_IOU"], results["AP"]) == (pytest.approx(scores["mean_iou"]), None)
    assert results["SCORES"]["confusion"] == scores["confusion"]

    masks = {"ANNOTATIONS": "segmentation/Masks", "IMAGES": folder.name, "OUTPUT": "masks.gpkg"}
    count = qgis_process(here, "import", **masks)["FEATURE_COUNT"]
    assert count == len(models.read_features(here / "masks.gpkg")[0]) > 20
    results = qgis_process(here, "evaluate", DATASET=folder.name, PREDICTIONS="segmentation/Masks")
    assert results["MEAN_IOU"] == 1


def test_the_toolbox_styles_the_result_and_replaces_its_layer(toolbox, here):
    given = {"DATASET": str(dataset(here, "segmentation")), "NORMALIZE": "stats"}
    given |= {
        "MODEL": str(models.write_onnx(here / "model.onnx")),
        "OUTPUT": str(here / "map.gpkg"),
    }
    _, (layer,) = toolbox("predict", **given)
    assert [c.label() for c in layer.renderer().categories()] == ["house", "shed", "tree", "other"]
    with pytest.raises(QgsProcessingException, match="replace it with OVERWRITE"):
        toolbox("predict", **given)
    extent = f"{WEST},{WEST + 50},{NORTH - 40},{NORTH}"
    results, (layer,) = toolbox("predict", **given, EXTENT=extent, OVERWRITE=True)
    assert list(QgsProject.instance().mapLayers().values()) == [layer]
    assert (layer.featureCount(), layer.extent().width()) == (results["FEATURE_COUNT"], 50)


def test_a_layer_that_qgis_draws_can_be_the_datasets_own_imagery(algorithm, here):
    layer = QgsProject.instance().addMapLayer(QgsRasterLayer(str(here / "rgb.tif"), "photo"))
    algorithm("segmentation", IMAGERY=layer, AS_SHOWN=True, LABELS="buildings.geojson")
    model = models.write_onnx(here / "model.onnx", 2, normalize="unit")
    given = {"DATASET": "out", "MODEL": str(model), "SCORES": True}
    algorithm("predict", **given, OUTPUT=str(here / "drawn.tif"))
    algorithm("predict", **given, IMAGERY=layer, AS_SHOWN=True, OUTPUT=str(here / "given.tif"))
    assert np.array_equal(models.read_map(here / "drawn.tif"), models.read_map(here / "given.tif"))
    QgsProject.instance().clear()
    with pytest.raises(QgsProcessingException, match="photo is in no open project"):
        algorithm("predict", **given, OUTPUT=str(here / "gone.tif"))
    algorithm("predict", **given, IMAGERY="rgb.tif", OUTPUT=str(here / "file.tif"))


def test_a_cluster_predicts_the_sites_of_a_collection(algorithm, here):
    pytest.importorskip("distributed")
    folder = two_sites(here, "segmentation")
    model = models.write_onnx(here / "model.onnx", 5, normalize="unit")
    cluster = Cluster(here)
    try:
        address = cluster.with_two_workers().address
        given = {"DATASET": str(folder), "MODEL": str(model), "OUTPUT": str(here / "there")}
        algorithm("predict", **given, SCHEDULER=address)
    finally:
        cluster.close()
    assert "Receive client connection" in cluster.log.read_text()
    core.predict(folder, model, here / "own")
    for name in ("ash.tif", "nash.tif"):
        assert (here / "there" / name).read_bytes() == (here / "own" / name).read_bytes()


def test_a_scratch_layer_is_scored_on_a_collection(toolbox, here):
    path = write_vectors(here / "found.gpkg", on_map(FEATURES[:30]), kind=KINDS[:30])
    source = QgsVectorLayer(str(path))
    scratch = QgsVectorLayer(
        "MultiPolygon?crs=EPSG:32631&field=fid:int&field=kind:string", "a/b", "memory"
    )
    scratch.dataProvider().addFeatures(list(source.getFeatures()))
    folder = two_sites(here, "segmentation")
    given = {"DATASET": str(folder), "OUTPUT": str(here / "mistakes.gpkg")}
    results, (mistakes,) = toolbox("evaluate", **given, PREDICTIONS=scratch, SPLIT="all")
    assert results["MEAN_IOU"] == core.evaluate(folder, path, "all")["mean_iou"] < 1
    assert "miss" in {feature["kind"] for feature in mistakes.getFeatures()}
    assert mistakes.renderer().classAttribute() == "kind"


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("evaluate", {}, "Choose the predictions"),
        (
            "evaluate",
            {"PREDICTIONS": "found.gpkg", "OUTPUT": "found.gpkg"},
            "holds the predictions",
        ),
        ("predict", {}, "Set NORMALIZE"),
        ("predict", {"LOGITS": "maybe"}, "LOGITS"),
        ("predict", {"IMAGERY": "rgb.tif", "SOURCES": "after"}, "out of: image"),
    ],
)
def test_a_wrong_parameter_is_named(algorithm, here, name, given, message):
    content = write_vectors(here / "found.gpkg", on_map(FEATURES), kind=KINDS).read_bytes()
    if name == "predict":
        given |= {"MODEL": str(models.write_onnx(here / "model.onnx")), "OUTPUT": "map.tif"}
    with pytest.raises(QgsProcessingException, match=message):
        algorithm(name, DATASET=str(dataset(here, "segmentation")), **given)
    assert (here / "found.gpkg").read_bytes() == content


def test_the_baseline_stands_in_for_a_model_and_for_predictions(here, toolbox):
    pytest.importorskip("sklearn")
    given = {"DATASET": str(town(here, shape=(100, 150)))}
    for name, choice in {"a": {"BASELINE": True}, "b": {"MODEL": "baseline"}}.items():
        _, (layer,) = toolbox("predict", **given, **choice, OUTPUT=str(here / f"{name}.tif"))
        assert (models.read_map(layer.source())[0] == truth((100, 150))).mean() > 0.995
    results = qgis_process(here, "evaluate", **given, BASELINE=True)
    assert results["MEAN_IOU"] > 0.97
    assert results["SCORES"]["baseline"]["to_beat"]
    with pytest.raises(QgsProcessingException, match="either a MODEL or BASELINE"):
        toolbox("predict", **given, OUTPUT=str(here / "c.tif"))
    with pytest.raises(QgsProcessingException, match="not both"):
        toolbox("evaluate", **given, BASELINE=True, PREDICTIONS=str(here / "a.tif"))
