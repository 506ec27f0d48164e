"""The algorithms that put annotations on the map, and that score predictions."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingParameterFile,
    QgsProcessingParameterNumber,
    QgsRasterLayer,
)

from ...core.baseline.settings import BASELINE
from ...core.errors import InputError, RecipeError
from ...core.review.colours import class_colour
from ...core.settings.kinds import KeyPath, VectorPath
from ..bridge.features import layer_uri
from ..bridge.web_layers import safe_name
from ..host import QgisHost
from ..parameters import define
from ..parameters.base import Inputs, ParameterValues
from ..parameters.define import advanced
from ..parameters.layers import layer_path, raster_input
from ..parameters.paths import MapLayerParameter, is_unloaded_path
from ..styling.predictions import ResultStyle, require_not_edited, show_mistakes, show_result
from ..versions import POLYGONS, RASTERS
from .base import Algorithm, Results, Work, number_outputs
from .dataset_tools import DatasetTool

if TYPE_CHECKING:
    from ...core.evaluation.inputs import PredictionInput

PREDICTION_GROUP = ("predict", "Predict and score")
GEOPACKAGES = "GeoPackage (*.gpkg)"
HEADLINE_OUTPUTS = {
    "MEAN_IOU": "Mean IoU",
    "MEAN_F1": "Mean F1",
    "ACCURACY": "Accuracy",
    "AP": "Average precision",
    "AP50": "Average precision at an IoU of 0.5",
    "RMSE": "Root mean square error",
    "MAE": "Mean absolute error",
    "BIAS": "Bias",
    "R2": "R2",
}


def overwrite_input() -> define.Parameter:
    return define.flag("OVERWRITE", "Replace the output if it exists")


def baseline_input(hint: str) -> define.Parameter:
    return define.flag("BASELINE", "Or use the baseline", hint)


def _folder_input(name: str) -> define.Parameter:
    """Define the folder that can stand for a file, since QGIS's dialog picks only one kind."""
    hint = f"Label files or masks. In a script, {name} takes a folder too."
    return define.folder(f"{name}_FOLDER", "Or a folder of them", hint, optional=True)


def _file_or_folder(params: ParameterValues, name: str) -> str:
    """Return which is set: the parameter `name`, or its `_folder_input`."""
    if chosen := params.at_most_one(name, f"{name}_FOLDER"):
        return chosen
    raise RecipeError(f"Choose the {name.lower()}: {name}, or {name}_FOLDER.")


def _classes_input() -> define.Parameter:
    parameter = QgsProcessingParameterFile("CLASSES", "Class names", optional=True)
    hint = "The COCO dataset, dataset.yaml or classes.txt that names the class numbers."
    return advanced(define.with_help(parameter, hint))


def _min_score_input(hint: str) -> define.Parameter:
    double = QgsProcessingParameterNumber.Type.Double
    parameter = QgsProcessingParameterNumber("MIN_SCORE", "Least score", double, 0, minValue=0)
    return define.with_help(parameter, hint)


def source_inputs(baseline_help: str) -> Inputs:
    """Define the parameters that choose some predictions, or the baseline."""
    types = [RASTERS, POLYGONS]
    layer = MapLayerParameter("PREDICTIONS", "Predictions", None, True, types)
    hint = "A raster, polygons, or annotations that 'Import annotations' reads."
    return [
        define.with_help(layer, hint),
        _folder_input("PREDICTIONS"),
        baseline_input(baseline_help),
    ]


def reading_inputs() -> Inputs:
    """Define the parameters that say how predictions are read."""
    field_help = "The field that holds the class or the value. Default: found by its name."
    match_help = "The dataset's class that a predicted one stands for: roof=building, car=0."
    images_help = "The images that the annotations are on, if they are not the patches."
    return [
        advanced(define.text("CLASS_FIELD", "Class field", field_help)),
        advanced(define.text("MATCH", "Match classes", match_help)),
        advanced(define.folder("IMAGES", "Folder of the images", images_help, optional=True)),
        _classes_input(),
    ]


class ImportAnnotations(Algorithm):
    key, title = "import", "Import annotations"
    toolbox_group = PREDICTION_GROUP
    help_text = (
        "Puts annotations in pixels on the map, as one layer.\n"
        "It reads COCO, YOLO, DOTA, Pascal VOC and masks, whether labels or a trainer's "
        "predictions. Pieces of an object that lie on several images are joined."
    )
    example = "ANNOTATIONS_FOLDER=dataset/Masks IMAGES=dataset OUTPUT=imported.gpkg"
    outputs = number_outputs(FEATURE_COUNT="Features")

    def inputs(self) -> Inputs:
        annotations = QgsProcessingParameterFile(
            "ANNOTATIONS", "Annotations", optional=True, fileFilter="All files (*)"
        )
        images_help = (
            "The georeferenced images, or the dataset or export that they come from. "
            "Default: the folder of the annotations."
        )
        return [
            define.with_help(annotations, "A file, such as COCO's."),
            _folder_input("ANNOTATIONS"),
            define.folder("IMAGES", "Folder of the images", images_help, optional=True),
            _min_score_input("What has a lower score is left out."),
            _classes_input(),
            overwrite_input(),
            define.output_file("OUTPUT", "Layer", GEOPACKAGES),
        ]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        path = params.path(_file_or_folder(params, "ANNOTATIONS"))
        out = params.output_path(path.stem)
        images, classes = params.optional_path("IMAGES"), params.optional_path("CLASSES")
        min_score, overwrite = params.read("Double", "MIN_SCORE"), params.flag("OVERWRITE")
        require_not_edited(out, params.context)

        def work() -> Results:
            from ...core.importing.run import import_annotations

            result = import_annotations(
                path, images, out, host, classes=classes, min_score=min_score, overwrite=overwrite
            )
            host.show(result.lines, result.warnings)
            foreground = [name for number, name in result.class_names.items() if number]
            colours = {name: class_colour(position) for position, name in enumerate(foreground)}
            style = ResultStyle(result.class_names, colours, is_filled=not result.has_only_boxes)
            return {
                "OUTPUT": str(out),
                "FILES": [str(out)],
                "FEATURE_COUNT": result.features,
                "STYLE": style.to_json(),
            }

        return work

    def show_results(self, results: Results, context: QgsProcessingContext) -> None:
        show_result(results, context)


class Evaluate(DatasetTool):
    key, title = "evaluate", "Evaluate predictions"
    toolbox_group = PREDICTION_GROUP
    help_text = (
        "Scores predictions against a dataset's labels.\n"
        "Unknown ground and rejected patches do not count. The result is kept for the Review tab."
    )
    example = "DATASET=dataset PREDICTIONS=buildings.gpkg OUTPUT=mistakes.gpkg REPORT=scores.html"
    outputs = number_outputs(PATCH_COUNT="Patches scored", **HEADLINE_OUTPUTS)

    def tool_inputs(self) -> Inputs:
        rest_help = "Otherwise ground without a prediction counts against the model."
        return [
            *source_inputs("Its score on test is the figure that a deep model has to beat."),
            define.text("SPLIT", "Split", "test (the default), val, train, all or another list."),
            _min_score_input("What has a lower score is left out, except from AP."),
            define.flag("PREDICTED_ONLY", "Score only predicted ground", rest_help),
            *reading_inputs(),
            define.output_file("OUTPUT", "Misses and false alarms", GEOPACKAGES, optional=True),
            define.output_file("REPORT", "Report", "HTML files (*.html)", optional=True),
        ]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        folder, given = params.path("DATASET"), prediction_input(params, host)
        split, min_score = params.text("SPLIT"), params.read("Double", "MIN_SCORE")
        predicted_only = params.flag("PREDICTED_ONLY")
        mistakes, report = params.destination("OUTPUT"), params.destination("REPORT")
        if mistakes:
            require_not_edited(mistakes, params.context)

        def work() -> Results:
            from ...core.evaluation.command import evaluate

            evaluation = evaluate(
                folder,
                given,
                host,
                split=split,
                min_score=min_score,
                predicted_only=predicted_only,
                report=report,
                mistakes=mistakes,
            )
            host.show(evaluation.lines(), evaluation.warnings)
            scores = evaluation.to_json()
            del scores["patch_errors"]
            return {
                **{name: scores.get(name.lower()) for name in HEADLINE_OUTPUTS},
                "PATCH_COUNT": scores["patches"],
                "SCORES": scores,
                "TEXT": evaluation.text()._asdict(),
                "OUTPUT": mistakes and str(mistakes),
                "REPORT": report and str(report),
            }

        return work

    def show_results(self, results: Results, context: QgsProcessingContext) -> None:
        if results["OUTPUT"]:
            show_mistakes(Path(results["OUTPUT"]), context)


def prediction_input(params: ParameterValues, host: QgisHost) -> PredictionInput:
    from ...core.evaluation.classes import parse_matches
    from ...core.evaluation.inputs import PredictionInput

    if params.flag("BASELINE"):
        if name := params.at_most_one("PREDICTIONS", "PREDICTIONS_FOLDER"):
            raise RecipeError(f"Give either {name} or BASELINE, not both.")
        return PredictionInput.of_model(BASELINE)
    name = _file_or_folder(params, "PREDICTIONS")
    host.capture_project(params.context)
    given = PredictionInput(
        Path(),
        params.optional_path("IMAGES"),
        params.optional_path("CLASSES"),
        params.text("CLASS_FIELD"),
        parse_matches(params.items("MATCH")),
    )
    if name == "PREDICTIONS_FOLDER":
        return replace(given, path=params.path(name))
    if is_unloaded_path(params.raw[name], params.context):
        return replace(given, path=Path(params.raw[name]).absolute())
    layer = params.read("Layer", name)
    if layer is None:
        raise InputError(f"{name} is neither a layer nor a file.")
    if isinstance(layer, QgsRasterLayer):
        return replace(given, path=_raster_path(layer))
    ref = VectorPath().parse(layer_path(params, layer, host), KeyPath(name, Path.cwd()))
    path = layer_uri(ref) if ref.path.is_file() else safe_name(layer).replace("/", " ")
    return replace(given, path=Path(path), layer=ref)


def _raster_path(layer: Any) -> Path:
    keys = raster_input(layer).keys
    if keys.keys() != {"path"}:
        raise InputError(
            f"{layer.name()} has a CRS or a NoData value that only QGIS knows. Export it first "
            "(Export > Save As), and choose that."
        )
    return Path(keys["path"])
