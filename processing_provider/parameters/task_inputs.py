"""The parameters of the task algorithms, in groups."""

from typing import Any

from qgis.core import (
    QgsProcessingParameterBoolean,
    QgsProcessingParameterCrs,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterMatrix,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
)

from ...core.dataset.settings import Sampler, Writer
from ...core.labels.settings import Buffer, VectorLabels
from ...core.settings.blocks import settings_of
from ...core.sources.archive.settings import ArchiveImagery
from ...core.sources.base import Imagery
from ...core.sources.registry import listed_source_types
from ...core.sources.settings import TargetGrid
from ...core.sources.xyz.settings import XyzImagery
from ...core.splits.settings import BALANCED, SplitSettings
from ..versions import ANY_GEOMETRY, POLYGONS, RASTERS
from .base import AUTO, Parameter, SettingParameter, block_parameters, enum_parameter, with_help

Inputs = list[Parameter | SettingParameter]
COMBINATIONS = ("mosaic", "separate", "stacked")
NO_SPLIT = "none"


def raster(name: str, label: str, text: str) -> Parameter:
    return with_help(QgsProcessingParameterRasterLayer(name, label, optional=True), text)


def features(name: str, label: str, text: str, kind: Any = ANY_GEOMETRY) -> Parameter:
    return with_help(QgsProcessingParameterFeatureSource(name, label, [kind], optional=True), text)


def field(name: str, label: str, layer: str, text: str, *, advanced: bool = False) -> Parameter:
    parameter = QgsProcessingParameterField(name, label, None, layer, optional=True)
    return with_help(parameter, text, advanced=advanced)


def imagery(label: str) -> Inputs:
    path = QgsProcessingParameterString(
        "IMAGERY_PATH", "Or a scene archive, a folder or glob of tiles, or a URL", optional=True
    )
    group = QgsProcessingParameterString("IMAGERY_GROUP", "Or a group of layers", optional=True)
    as_shown = QgsProcessingParameterBoolean("AS_SHOWN", "As shown on the map", False)
    bands = QgsProcessingParameterString("BANDS", "Bands (default: all but alpha)", optional=True)
    return [
        raster("IMAGERY", label, "A raster file of any kind, or a web layer."),
        with_help(
            path,
            "In place of the imagery layer. Tiles are read as one mosaic. A URL is that of a "
            "raster, or has {z}, {x} and {y}.",
        ),
        with_help(group, "Its name in the project. Its ticked layers are drawn.", advanced=True),
        _imagery_type(),
        with_help(
            as_shown,
            "Cut the colours that QGIS draws, not the values. WMS, WMTS and ArcGIS always are.",
            advanced=True,
        ),
        SettingParameter("ZOOM", XyzImagery, "zoom"),
        with_help(
            bands,
            "Numbers from 1, as in 4,3,2. For an archive, names, as in red,green,blue.",
            advanced=True,
        ),
        SettingParameter("DATE", ArchiveImagery, "date"),
    ]


def _imagery_type() -> Parameter:
    """Return the parameter for the types of imagery that no layer or path selects."""
    types = listed_source_types()
    parameter = enum_parameter("IMAGERY_TYPE", "Or another type of imagery", [AUTO, *types], AUTO)
    text = "Its settings go in SETTINGS, as {imagery: {...}}."
    for name, source_type in types.items():
        keys = [key for key in settings_of(source_type.settings) if key not in settings_of(Imagery)]
        text += f" {name} ({source_type.title}) takes {', '.join(keys)}."
    return with_help(parameter, text, advanced=True)


def date_after() -> Parameter:
    parameter = QgsProcessingParameterString(
        "DATE_AFTER", "Or a later date in the archive", optional=True
    )
    return with_help(
        parameter, "Such as 2023-08-20, or 2023 for that year's clearest.", advanced=True
    )


def time_stack() -> Inputs:
    return [
        SettingParameter("TIME_STEP", ArchiveImagery, "step"),
        SettingParameter("MIN_VALID_STEPS", ArchiveImagery, "min_valid_steps"),
    ]


def more_imagery(combinations: tuple[str, ...]) -> Inputs:
    layers = QgsProcessingParameterMultipleLayers(
        "MORE_IMAGERY", "More imagery", RASTERS, optional=True
    )
    return [
        *time_stack(),
        with_help(
            layers, "Put on the grid of the first imagery, warped if need be.", advanced=True
        ),
        with_help(
            enum_parameter("COMBINE", "Combine the imagery as", combinations, combinations[0]),
            "One mosaic, where earlier layers win; a file per layer; or all bands in one file.",
            advanced=True,
        ),
    ]


def more_labels() -> Inputs:
    layers = QgsProcessingParameterMultipleLayers(
        "MORE_LABELS", "More label layers", ANY_GEOMETRY, optional=True
    )
    text = "Drawn over the labels. A layer without the class field is one class, named after it."
    return [with_help(layers, text, advanced=True)]


def class_table() -> Inputs:
    table = QgsProcessingParameterMatrix(
        "CLASSES", "Classes to keep", 1, False, ["Value", "Class name or ID"], optional=True
    )
    text = "Pairs of a value and its class. Values with one name are merged. Default: all values."
    return [with_help(table, text, advanced=True)]


def priority() -> Inputs:
    return [SettingParameter("PRIORITY", VectorLabels, "priority")]


def vector_options() -> Inputs:
    """Return the parameters that every task has for vector labels."""
    by_task = ("priority", "unmapped", "all_touched")
    rare = ("ignore_index", "id_field", "crs", "encoding", "credit")
    width_help = "Each feature's own width in metres."
    return [
        SettingParameter("LINE_WIDTH", Buffer, "line"),
        SettingParameter("POINT_DIAMETER", Buffer, "point"),
        field("WIDTH_FIELD", "Field with widths", "LABELS", width_help, advanced=True),
        *block_parameters(VectorLabels, skip=(*by_task, *rare)),
    ]


def annotated_area(outside: str) -> Inputs:
    text = f"Polygons inside which nothing is left unlabelled. {outside} Default: everywhere."
    return [features("ANNOTATED_AREA", "Where the labels are complete", text, POLYGONS)]


def ignore_options() -> Inputs:
    """Return the parameters for targets that can mark a pixel as unknown."""
    label = "Labels are samples: ignore all around them"
    samples = QgsProcessingParameterBoolean("ONLY_UNDER_FEATURES", label, False)
    return [
        *annotated_area("Outside them pixels are ignored, not background."),
        with_help(samples, "Only the pixels under a feature are known."),
        unmapped("ignore"),
        SettingParameter("ALL_TOUCHED", VectorLabels, "all_touched"),
    ]


def unmapped(default: str) -> SettingParameter:
    return SettingParameter("UNMAPPED", VectorLabels, "unmapped", default=default)


def mask_files() -> Inputs:

    return [
        SettingParameter("DROP_UNANNOTATED", Sampler, "drop_unannotated", default=True),
        SettingParameter("PAD_MODE", Sampler, "pad_mode"),
        SettingParameter("MASK_FORMAT", Writer, "mask_format"),
    ]


def area() -> Inputs:
    extent = QgsProcessingParameterExtent("EXTENT", "Or an extent", optional=True)
    return [
        features(
            "AOI", "Area", "Ground outside it is unknown. Default: the whole image.", POLYGONS
        ),
        with_help(
            extent, "Without a CRS of its own it is in the imagery's; for tiles, in degrees."
        ),
        field(
            "AOI_NAME_FIELD",
            "Field that names the areas",
            "AOI",
            "For the region split.",
            advanced=True,
        ),
    ]


def patches() -> Inputs:
    crs = QgsProcessingParameterCrs("TARGET_CRS", "Warp to this CRS", optional=True)
    for_masks = ("pad_mode", "drop_unannotated", "mask_format")
    return [
        SettingParameter("PATCH_SIZE", Sampler, "patch_size", default=256),
        SettingParameter("SAMPLING", Sampler, "mode"),
        *block_parameters(
            Sampler, skip=("patch_size", "mode", "random_seed", "origin", *for_masks)
        ),
        *block_parameters(TargetGrid, skip=("crs",)),
        with_help(crs, "Default: the patches keep the imagery's own pixels.", advanced=True),
        *block_parameters(
            Writer, skip=("jpg_quality", "jpg_subsampling", "footprints", *for_masks)
        ),
    ]


def split(*, in_task: bool) -> Inputs:
    """Return the split's parameters.

    In a task algorithm, "none" is a strategy, the details are advanced, and the rarest are left to
    SETTINGS.
    """
    name, none = ("SPLIT_STRATEGY", NO_SPLIT) if in_task else ("STRATEGY", None)
    common = ("test_ratio", "val_ratio", "gap")
    rare = ("labeled_ratios", "block_size", "sample_limit") if in_task else ()
    polygons = QgsProcessingParameterFeatureSource(
        "SPLIT_POLYGONS", "Split by hand, with polygons", [POLYGONS], optional=True
    )
    field_help = "It says train, val or test. Default: split."
    return [
        SettingParameter(name, SplitSettings, "strategy", default=BALANCED, extra_choice=none),
        *(SettingParameter(key.upper(), SplitSettings, key, advanced=in_task) for key in common),
        with_help(polygons, settings_of(SplitSettings)["path"].help, advanced=in_task),
        field("SPLIT_FIELD", "Their field", "SPLIT_POLYGONS", field_help, advanced=in_task),
        *block_parameters(SplitSettings, skip=("strategy", "path", "field", *common, *rare)),
    ]


def settings_overrides_input(
    example: str = "a recipe, such as {sampler: {pad_mode: reflect}}",
) -> Inputs:
    text = f"Any keys of {example}. They win over the above."
    settings = QgsProcessingParameterString("SETTINGS", "Other settings (YAML)", None, True, True)
    return [with_help(settings, text, advanced=True)]
