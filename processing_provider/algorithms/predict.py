"""The algorithm that runs a model over imagery."""

from __future__ import annotations

from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qgis.core import QgsProcessingContext, QgsProcessingParameterFile

from ...core.baseline.settings import BASELINE
from ...core.errors import PatchmillError, RecipeError, error_subject, join_names
from ...core.prediction.settings import FEATURES_SUFFIX, PredictOptions
from ...core.settings.blocks import settings_of, values_of
from ..bridge.profile import is_temporary
from ..host import QgisHost
from ..parameters import define
from ..parameters.base import Inputs, Keys, ParameterValues, block_parameters
from ..parameters.define import advanced
from ..parameters.layers import (
    extent_parameter,
    raster_list_parameter,
    raster_parameter,
    vector_path,
)
from ..styling.predictions import ResultStyle, require_not_edited, show_result
from ..versions import RASTERS
from .base import Algorithm, Results, Work, number_outputs
from .scoring import GEOPACKAGES, PREDICTION_GROUP, baseline_input, overwrite_input

if TYPE_CHECKING:
    from ...core.prediction.training import Training

MODEL_FILES = "ONNX models (*.onnx *.ONNX);;All files (*)"


class Predict(Algorithm):
    key, title = "predict", "Predict"
    toolbox_group = PREDICTION_GROUP
    help_text = (
        "Runs an ONNX model or the baseline over imagery, and puts the result on the map.\n"
        "The imagery is prepared as the patches that the model was trained on. A stopped run "
        "resumes."
    )
    example = "DATASET=dataset MODEL=model.onnx NORMALIZE=unit OUTPUT=map.tif"
    outputs = number_outputs(FEATURE_COUNT="Features")

    def inputs(self) -> Inputs:
        dataset_help = "The dataset, the collection or the export that the model was trained on."
        path_help = "A folder of tiles, a product, a scene archive, a URL or an XYZ template."
        more_help = "The dataset's other sources in their order, such as the image after a change."
        sources_help = "Their names, such as after. The others then stay the dataset's own."
        area_help = "Default: the dataset's own area, or all of any other imagery."
        output_help = (
            "A .tif file for a map, or a .gpkg file for features. For a collection it can also be "
            "a folder, which gets a map of each site."
        )
        return [
            define.folder("DATASET", "Dataset folder", dataset_help),
            QgsProcessingParameterFile("MODEL", "Model", optional=True, fileFilter=MODEL_FILES),
            baseline_input("A small model that learns from the dataset in seconds."),
            define.raster("IMAGERY", "Imagery", "Default: the dataset's own."),
            advanced(define.text("IMAGERY_PATH", "Or a path to imagery", path_help)),
            advanced(define.layers("MORE_IMAGERY", "More imagery", RASTERS, more_help)),
            advanced(define.text("SOURCES", "Sources that the imagery stands for", sources_help)),
            advanced(define.flag("AS_SHOWN", "Use the imagery as shown on the map")),
            define.polygons("AOI", "Area", area_help),
            define.extent("Without a CRS, the extent is in the dataset's."),
            *block_parameters(PredictOptions),
            overwrite_input(),
            define.scheduler(),
            define.with_help(
                define.output_file("OUTPUT", "Predictions", f"GeoTIFF (*.tif);;{GEOPACKAGES}"),
                output_help,
            ),
        ]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        folder, model = params.path("DATASET"), _model(params)
        chosen = params.output_path(f"{folder.name}_predictions")
        overwrite, options = params.flag("OVERWRITE"), _changed_options(params)
        require_not_edited(chosen, params.context)
        host.capture_project(params.context)
        with error_subject("imagery"):
            imagery, sources = _imagery(params), params.items("SOURCES")
            host.capture_imagery(imagery, params.context)
            with suppress(*[PatchmillError] if imagery else []):  # then it may not be needed
                host.capture_imagery(_own_imagery(folder), params.context)
        with error_subject("region"):
            area = _area(params, host)

        def work() -> Results:
            from ...core.prediction.run import predict
            from ...core.prediction.training import Training

            training = Training.open(folder, host)
            needs_features = is_temporary(chosen) and training.task.has_objects
            out = chosen.with_suffix(FEATURES_SUFFIX) if needs_features else chosen
            if area and area.get("crs", "") is None:
                area["crs"] = training.manifest.grid and training.manifest.grid.crs
            choice = _by_source(imagery, sources, training) if sources else imagery
            result = predict(
                folder, model, out, options, host, imagery=choice, area=area, overwrite=overwrite
            )
            host.show(result.lines, result.warnings)
            return {
                "OUTPUT": str(result.path),
                "FILES": list(map(str, result.paths)),
                "FEATURE_COUNT": result.features,
                "STYLE": _style(training, has_scores=bool(options.get("scores"))).to_json(),
            }

        return work

    def show_results(self, results: Results, context: QgsProcessingContext) -> None:
        show_result(results, context)


def _model(params: ParameterValues) -> Path | str:
    if params.raw.get("MODEL") == BASELINE:  # as on the command line
        return BASELINE
    if params.flag("BASELINE") == params.has("MODEL"):
        raise RecipeError("Choose either a MODEL or BASELINE.")
    return params.path("MODEL") if params.has("MODEL") else BASELINE


def _changed_options(params: ParameterValues) -> Keys:
    """Return the options that differ from their defaults, all of which QGIS's dialog fills in."""
    settings, values = settings_of(PredictOptions), params.recipe_keys(PredictOptions)
    return {key: value for key, value in values.items() if str(value) != str(settings[key].default)}


def _imagery(params: ParameterValues) -> list[Any]:
    """Return each chosen source, as a path or as recipe keys."""
    name = params.at_most_one("IMAGERY", "IMAGERY_PATH")
    more = [item.keys for item in raster_list_parameter(params, "MORE_IMAGERY", is_imagery=True)]
    if name is None and (more or params.flag("AS_SHOWN")):
        raise RecipeError(f"{'MORE_IMAGERY' if more else 'AS_SHOWN'} needs IMAGERY.")
    if name == "IMAGERY":
        return [raster_parameter(params, name, is_imagery=True).keys, *more]
    return [params.text(name), *more] if name else []


def _by_source(imagery: list[Any], sources: list[str], training: Training) -> Keys:
    names = [source.name for source in training.manifest.sources]
    if len({*sources}) != len(imagery) or len(sources) != len(imagery) or {*sources} - {*names}:
        raise RecipeError(
            f"SOURCES must name one source for each input of imagery, out of: {join_names(names)}."
        )
    return dict(zip(sources, imagery, strict=True))


def _own_imagery(folder: Path) -> list[Keys]:
    """Return the keys of a dataset's sources, without reading its list of patches."""
    from ...core.dataset.collection_manifest import CollectionManifest
    from ...core.dataset.manifest import EXPORT_MARKER_NAME, is_collection
    from ...core.export.source import ExportSource
    from ...core.prediction.training import saved_recipe

    if (folder / EXPORT_MARKER_NAME).exists():
        folder = ExportSource.load(folder).dataset or folder
    folders = [folder]
    if is_collection(folder) and not (listing := CollectionManifest.load(folder)).job:
        folders = [site.folder(folder) for site in listing.sites]
    recipes = filter(None, map(saved_recipe, folders))
    return [values_of(block) for recipe in recipes for block in recipe.imagery]


def _area(params: ParameterValues, host: QgisHost) -> Keys | None:
    name = params.at_most_one("AOI", "EXTENT")
    if name is None:
        return None
    if name == "AOI":
        return {"path": vector_path(params, name, host)}
    (west, south, east, north), crs = extent_parameter(params, name)
    return {"west": west, "south": south, "east": east, "north": north, "crs": crs}


def _style(training: Training, *, has_scores: bool) -> ResultStyle:
    from ...core.review.table import value_range

    task, classes, collection = training.task, training.classes, training.collection
    limits: tuple[float, ...] = ()
    if collection and not task.has_classes:
        limits = value_range(chain.from_iterable(m.entries for m in collection.manifests))
    return ResultStyle(
        classes,
        {classes[number]: colour for number, colour in training.colours.items()},
        is_filled=task.has_object_masks or not task.has_objects,
        has_class_bands=has_scores or training.is_multi_label,
        value_range=limits,
    )
