"""The parameters of a task's algorithm, which follow from what the task's class declares."""

from qgis.core import QgsProcessingParameterCrs, QgsProcessingParameterMatrix

from ...core.dataset.settings import Sampler, Writer
from ...core.labels.settings import Buffer, VectorLabels
from ...core.settings.blocks import settings_of
from ...core.sources.archive.settings import ArchiveImagery
from ...core.sources.base import Imagery
from ...core.sources.registry import listed_source_types
from ...core.sources.settings import TargetGrid
from ...core.sources.xyz.settings import XyzImagery
from ...core.splits.settings import BALANCED, SplitSettings
from ...core.tasks.base import Task
from ...core.tasks.change import Transition
from ..versions import ANY_GEOMETRY, RASTERS
from . import define
from .base import AUTO, Inputs, SettingParameter, block_parameters
from .define import Parameter, advanced

NO_SPLIT = "none"
ANY_LAYER_HELP = "Any vector layer, in any CRS. Its filter and unsaved edits count."
CLASS_FIELD_HELP = "Without it, all features are one class."
CLASS_RASTER_HELP = "Class values on any grid and CRS. Names come from the legend or the file."


def task_inputs(task: type[Task]) -> Inputs:
    area_help = "Ground outside it is unknown. Default: the whole image."
    name_help = "For the region split."
    return [
        *_imagery("Imagery before" if task.detects_change else "Imagery"),
        *(_imagery_after() if task.detects_change else _more_imagery(task)),
        *(_change_labels() if task.detects_change else _labels(task)),
        *block_parameters(task.options_class),
        *_label_options(task),
        *_unknown_ground(task),
        *_mask_options(task),
        define.polygons("AOI", "Area", area_help),
        define.extent("Unless it names a CRS: in the imagery's CRS, or degrees for tiles."),
        advanced(define.field("AOI_NAME_FIELD", "Field that names the areas", "AOI", name_help)),
        *_patches(),
        *split_inputs(in_task=True),
    ]


def _imagery(label: str) -> Inputs:
    group_help = "Its name in the project. Its ticked layers are drawn."
    render_help = "Use the rendered colours, not the values. Always on for WMS, WMTS and ArcGIS."
    bands_help = "Numbers from 1, as in 4,3,2. For an archive, names, as in red,green,blue."
    return [
        define.raster("IMAGERY", label, "A raster file of any kind, or a web layer."),
        define.text(
            "IMAGERY_PATH",
            "Or a scene archive, a folder or glob of tiles, or a URL",
            "In place of the imagery layer. Tiles are read as one mosaic. A URL is that of a "
            "raster, or has {z}, {x} and {y}.",
        ),
        advanced(define.text("IMAGERY_GROUP", "Or a group of layers", group_help)),
        advanced(_imagery_type()),
        advanced(define.flag("AS_SHOWN", "As shown on the map", render_help)),
        SettingParameter("ZOOM", XyzImagery, "zoom"),
        advanced(define.text("BANDS", "Bands (default: all but alpha)", bands_help)),
        SettingParameter("DATE", ArchiveImagery, "date"),
    ]


def _imagery_type() -> Parameter:
    """Return the parameter for the types of imagery that no layer or path selects."""
    types = listed_source_types()
    hint = "Its settings go in SETTINGS, as {imagery: {...}}."
    for name, source_type in types.items():
        keys = [key for key in settings_of(source_type.settings) if key not in settings_of(Imagery)]
        hint += f" {name} ({source_type.title}) takes {', '.join(keys)}."
    return define.choice("IMAGERY_TYPE", "Or another type of imagery", [AUTO, *types], hint)


def _imagery_after() -> Inputs:
    date_help = "Such as 2023-08-20, or 2023 for that year's clearest."
    return [
        define.raster("IMAGERY_AFTER", "Imagery after", "Warped onto the first if necessary."),
        advanced(define.text("DATE_AFTER", "Or a later date in the archive", date_help)),
    ]


def _more_imagery(task: type[Task]) -> Inputs:
    modes = ("mosaic", "separate", "stacked") if task.separate_sources else ("mosaic", "stacked")
    modes_help = "One mosaic, where earlier layers win; a file per layer; or all bands in one file."
    layers_help = "Put on the grid of the first imagery, warped if necessary."
    return [
        SettingParameter("TIME_STEP", ArchiveImagery, "step"),
        SettingParameter("MIN_VALID_STEPS", ArchiveImagery, "min_valid_steps"),
        advanced(define.layers("MORE_IMAGERY", "More imagery", RASTERS, layers_help)),
        advanced(define.choice("COMBINE", "Combine the imagery as", modes, modes_help)),
    ]


def _labels(task: type[Task]) -> Inputs:
    if not task.has_classes:
        return [
            define.raster("LABEL_RASTER", "Raster of values", "Measurements on any grid and CRS."),
            define.features("LABELS", "Or features with values", ANY_LAYER_HELP),
            define.field("CLASS_FIELD", "Value field", "LABELS", "A field of numbers."),
        ]
    inputs: Inputs = [
        define.features("LABELS", "Labels", ANY_LAYER_HELP),
        define.field("CLASS_FIELD", "Class field", "LABELS", CLASS_FIELD_HELP),
    ]
    if "raster" in task.label_types:
        inputs.append(define.raster("LABEL_RASTER", "Or a class raster", CLASS_RASTER_HELP))
    hint = "Drawn over the labels. A layer without the class field is one class, named after it."
    inputs.append(advanced(define.layers("MORE_LABELS", "More label layers", ANY_GEOMETRY, hint)))
    if not task.has_objects:  # objects may overlap, but a pixel has only one class
        inputs.append(SettingParameter("PRIORITY", VectorLabels, "priority"))
    return inputs


def _change_labels() -> Inputs:
    raster_label = "Or a raster of changes, or of classes before"
    after_help, field_help = "Compared with the labels before.", "Default: the class field."
    return [
        define.features("LABELS", "Changes, or labels before", ANY_LAYER_HELP),
        define.field("CLASS_FIELD", "Class field", "LABELS", CLASS_FIELD_HELP),
        define.raster("LABEL_RASTER", raster_label, CLASS_RASTER_HELP),
        define.features("LABELS_AFTER", "Labels after", after_help),
        advanced(
            define.field("CLASS_FIELD_AFTER", "Class field after", "LABELS_AFTER", field_help)
        ),
        define.raster("LABEL_RASTER_AFTER", "Or a raster of classes after", after_help),
        SettingParameter("FROM_CLASSES", Transition, "from"),
        SettingParameter("TO_CLASSES", Transition, "to"),
    ]


def _label_options(task: type[Task]) -> Inputs:
    table = QgsProcessingParameterMatrix(
        "CLASSES", "Classes to keep", 1, False, ["Value", "Class name or ID"], optional=True
    )
    table.setHelp(
        "Pairs of a value and its class. Values with one name are merged. Default: all values."
    )
    task_specific = ("priority", "unmapped", "all_touched")
    rare = ("ignore_index", "id_field", "crs", "encoding", "credit")
    width_help = "Each feature's own width in metres."
    return [
        *([advanced(table)] if task.has_classes else []),
        SettingParameter("LINE_WIDTH", Buffer, "line"),
        SettingParameter("POINT_DIAMETER", Buffer, "point"),
        advanced(define.field("WIDTH_FIELD", "Field with widths", "LABELS", width_help)),
        *block_parameters(VectorLabels, skip=(*task_specific, *rare)),
    ]


def _unknown_ground(task: type[Task]) -> Inputs:
    """Return the parameters that say where the labels are incomplete, and what happens there."""

    def area(outside: str) -> Parameter:
        hint = f"Polygons inside which nothing is left unlabelled. {outside} Default: everywhere."
        return define.polygons("ANNOTATED_AREA", "Where the labels are complete", hint)

    default = "ignore" if task.can_ignore_pixels else "auto"
    unmapped = SettingParameter("UNMAPPED", VectorLabels, "unmapped", default=default)
    if not task.can_ignore_pixels:
        return [area("Outside them the image is blanked."), unmapped]
    if not task.has_classes:
        return [area("Outside them the target is NaN."), unmapped]
    label = "Labels are samples: ignore all around them"
    return [
        area("Outside them pixels are ignored, not background."),
        define.flag("ONLY_UNDER_FEATURES", label, "Only the pixels under a feature are known."),
        unmapped,
        SettingParameter("ALL_TOUCHED", VectorLabels, "all_touched"),
    ]


def _mask_options(task: type[Task]) -> Inputs:
    mask_format = SettingParameter("MASK_FORMAT", Writer, "mask_format")
    if not task.has_pixel_targets:
        return [mask_format] if task.mask_formats else []
    return [
        SettingParameter("DROP_UNANNOTATED", Sampler, "drop_unannotated", default=True),
        SettingParameter("PAD_MODE", Sampler, "pad_mode"),
        mask_format,
    ]


def _patches() -> Inputs:
    crs = QgsProcessingParameterCrs("TARGET_CRS", "Warp to this CRS", optional=True)
    crs.setHelp("Default: the patches keep the imagery's own pixels.")
    for_masks = ("pad_mode", "drop_unannotated", "mask_format")
    rare = ("random_seed", "origin", "jpg_quality", "jpg_subsampling", "footprints")
    return [
        SettingParameter("PATCH_SIZE", Sampler, "patch_size", default=256),
        SettingParameter("SAMPLING", Sampler, "mode"),
        *block_parameters(Sampler, skip=("patch_size", "mode", *for_masks, *rare)),
        *block_parameters(TargetGrid, skip=("crs",)),
        advanced(crs),
        *block_parameters(Writer, skip=(*for_masks, *rare)),
    ]


def split_inputs(*, in_task: bool) -> Inputs:
    """Return the split's parameters.

    In a task algorithm, "none" is a strategy, most parameters are advanced, and rarely used
    settings are available only through SETTINGS.
    """
    name, extra = ("SPLIT_STRATEGY", NO_SPLIT) if in_task else ("STRATEGY", None)
    common = ("test_ratio", "val_ratio", "gap")
    rare = ("labeled_ratios", "block_size", "sample_limit") if in_task else ()
    polygons_help = settings_of(SplitSettings)["path"].help
    field_help = "Its values are train, val or test. Default: the field named split."
    manual = [
        define.polygons("SPLIT_POLYGONS", "Split by hand, with polygons", polygons_help),
        define.field("SPLIT_FIELD", "Their field", "SPLIT_POLYGONS", field_help),
    ]
    return [
        SettingParameter(name, SplitSettings, "strategy", default=BALANCED, extra_choice=extra),
        *(SettingParameter(key.upper(), SplitSettings, key, advanced=in_task) for key in common),
        *(map(advanced, manual) if in_task else manual),
        *block_parameters(SplitSettings, skip=("strategy", "path", "field", *common, *rare)),
    ]
