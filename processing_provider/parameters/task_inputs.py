"""The parameters of a task's algorithm, derived from the attributes of its Task class."""

from qgis.core import QgsProcessingParameterCrs, QgsProcessingParameterMatrix

from ...core.catalog.layers.registry import STAC_LAYERS, label_layers
from ...core.dataset.settings import Sampler, Writer
from ...core.labels.settings import UNDER_FEATURES, Buffer, RasterLabels, VectorLabels
from ...core.settings.blocks import settings_of
from ...core.sources.archive.settings import ArchiveImagery
from ...core.sources.base import Imagery, MaskedImagery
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
from .sites import site_inputs

DEFAULT_PATCH_SIZE = 256
DEFAULT_PATCH_SIZE = 256
NO_SPLIT = NO_COLLECTION = "none"
AS_MOSAIC, AS_SITES = "mosaic", "sites"  # choices of FILES_AS
# The choices of LABELS_COMPLETE. Only dialogs start with the first, which stops a run.
UNANSWERED, EVERYWHERE, IN_BLOCKS = "ask", "everywhere", "blocks"
ANY_LAYER_HELP = "Any vector layer, in any CRS. Its filter and unsaved edits apply."
CLASS_FIELD_HELP = "Without it, all features are one class."
CLASS_RASTER_HELP = "Class values on any grid and CRS. Names come from the legend or the file."


def task_inputs(task: type[Task]) -> Inputs:
    area_help = "Everything outside it is treated as unlabelled. If empty, the whole image is cut."
    name_help = "The region split strategy uses these names."
    return [
        *_imagery_inputs("Imagery before" if task.detects_change else "Imagery"),
        *(_imagery_after() if task.detects_change else _more_imagery(task)),
        *(_change_label_inputs(task) if task.detects_change else _label_inputs(task)),
        *_unlabelled_area_inputs(task),
        *block_parameters(task.options_class),
        *_label_options(task),
        *_mask_options(task),
        define.polygons("AOI", "Area", area_help),
        define.extent("Without a CRS, it is read in the imagery's CRS, or in degrees for tiles."),
        advanced(define.field("AOI_NAME_FIELD", "Field that names the areas", "AOI", name_help)),
        *site_inputs(),
        *_patch_inputs(),
        *split_inputs(in_task=True),
    ]


def _imagery_inputs(label: str) -> Inputs:
    group_help = "The name of a group in the project. Its ticked layers are rendered."
    render_help = "Use the rendered colours, not the values. Always on for WMS, WMTS and ArcGIS."
    bands_help = "Band numbers from 1, such as 4,3,2, or names and indices, such as red,nir,ndvi."
    layers_help = "Raster files, which FILES_AS makes a mosaic (earlier ones on top) or sites."
    files_help = (
        "With 'sites', each file is cut on its own grid, and the output is a collection. "
        "'auto' chooses that if the files lie apart or differ in CRS."
    )
    uses = {AS_MOSAIC: "One mosaic", AS_SITES: "A site each", AUTO: "Sites, if they lie apart"}
    files_as = define.choice("FILES_AS", "Use several files as", uses, files_help)
    layer_help = "A raster file of any kind, or a web layer. This or an alternative is required."
    return [
        define.with_widget(define.raster("IMAGERY", label, layer_help), "ImageryWrapper"),
        define.text(
            "IMAGERY_PATH",
            "Or a downloaded product, a scene archive, a folder or glob, or a URL",
            "This replaces the imagery layer. A product is a Sentinel-2, Landsat or HLS folder, "
            "zip or tar. Tiles become one mosaic, and band files a stack. A URL points to a "
            "raster, or is a tile template with {z}, {x} and {y}.",
        ),
        define.layers("IMAGERY_LAYERS", "Or several rasters", RASTERS, layers_help),
        advanced(define.preset_in_dialogs(files_as, AUTO)),
        advanced(define.text("IMAGERY_GROUP", "Or a group of layers", group_help)),
        advanced(_imagery_type()),
        advanced(define.flag("AS_SHOWN", "As shown on the map", render_help)),
        SettingParameter("ZOOM", XyzImagery, "zoom"),
        advanced(define.text("BANDS", "Bands (default: all but alpha)", bands_help)),
        SettingParameter("DATE", ArchiveImagery, "date"),
        *block_parameters(MaskedImagery, skip=settings_of(Imagery)),
    ]


def _imagery_type() -> Parameter:
    """Return the parameter for the imagery types that cannot be chosen as a layer or a path."""
    types = listed_source_types()
    hint = "Its settings go in SETTINGS, as {imagery: {...}}."
    for name, source_type in types.items():
        keys = [key for key in settings_of(source_type.settings) if key not in settings_of(Imagery)]
        hint += f" {name} ({source_type.title}) takes {', '.join(keys)}."
    titles = {AUTO: "None"} | {name: source_type.title for name, source_type in types.items()}
    return define.choice("IMAGERY_TYPE", "Or another type of imagery", titles, hint)


def _imagery_after() -> Inputs:
    date_help = "A date such as 2023-08-20, or a year such as 2023 for its clearest scene."
    return [
        define.raster(
            "IMAGERY_AFTER",
            "Imagery after",
            "A raster, or a product's path. It is warped to match the imagery before.",
        ),
        advanced(define.text("DATE_AFTER", "Or a later date in the archive", date_help)),
    ]


def _more_imagery(task: type[Task]) -> Inputs:
    separate = {"separate": "Separate files"} if task.separate_sources else {}
    modes = {"mosaic": "One mosaic", **separate, "stacked": "One stack of bands"}
    modes_help = "Make one mosaic (earlier layers on top), one file per layer, or one band stack."
    stac_help = f"Any of {', '.join(STAC_LAYERS)}. They are stacked, unless COMBINE is separate."
    layers_help = "These layers are warped to the grid of the first imagery if necessary."
    return [
        SettingParameter("TIME_STEP", ArchiveImagery, "step"),
        SettingParameter("MIN_VALID_STEPS", ArchiveImagery, "min_valid_steps"),
        SettingParameter("MAX_GAP_DAYS", ArchiveImagery, "max_gap_days"),
        advanced(define.layers("MORE_IMAGERY", "More imagery", RASTERS, layers_help)),
        advanced(define.text("MORE_COLLECTIONS", "More imagery from a catalogue", stac_help)),
        advanced(define.choice("COMBINE", "Combine the imagery as", modes, modes_help)),
    ]


def _label_inputs(task: type[Task]) -> Inputs:
    if not task.has_classes:
        return [
            define.raster("LABEL_RASTER", "Raster of values", "Measurements on any grid and CRS."),
            _label_collection(task),
            define.features("LABELS", "Or features with values", ANY_LAYER_HELP),
            define.field("CLASS_FIELD", "Value field", "LABELS", "A field of numbers."),
        ]
    inputs: Inputs = [
        define.features("LABELS", "Labels", ANY_LAYER_HELP),
        define.field("CLASS_FIELD", "Class field", "LABELS", CLASS_FIELD_HELP),
    ]
    if "raster" in task.label_types:
        inputs.append(define.raster("LABEL_RASTER", "Or a class raster", CLASS_RASTER_HELP))
        inputs += [_label_collection(task), SettingParameter("LABEL_YEAR", RasterLabels, "year")]
    hint = "Drawn over the labels. A layer without the class field is one class, named after it."
    inputs.append(advanced(define.layers("MORE_LABELS", "More label layers", ANY_GEOMETRY, hint)))
    if not task.has_objects:  # objects may overlap, but a pixel has only one class
        inputs.append(SettingParameter("PRIORITY", VectorLabels, "priority"))
    return inputs


def _label_collection(task: type[Task]) -> Parameter:
    layers = label_layers(*task.label_types)
    label = "Or land cover from a catalogue" if task.has_classes else "Or heights from a catalogue"
    hint = " ".join(f"{name} is {layer.title}." for name, layer in layers.items())
    titles = {NO_COLLECTION: "None"} | {name: layer.title for name, layer in layers.items()}
    return define.choice("LABEL_COLLECTION", label, titles, hint)


def _change_label_inputs(task: type[Task]) -> Inputs:
    raster_label = "Or a raster of changes, or of classes before"
    after_help = "These are compared with the labels before."
    field_help = "If empty, the class field is used."
    shift_help = "Metres east and north, such as 2.5,-1. If empty, SHIFT applies to both dates."
    return [
        define.features("LABELS", "Changes, or labels before", ANY_LAYER_HELP),
        define.field("CLASS_FIELD", "Class field", "LABELS", CLASS_FIELD_HELP),
        define.raster("LABEL_RASTER", raster_label, CLASS_RASTER_HELP),
        define.features("LABELS_AFTER", "Labels after", after_help),
        advanced(
            define.field("CLASS_FIELD_AFTER", "Class field after", "LABELS_AFTER", field_help)
        ),
        define.raster("LABEL_RASTER_AFTER", "Or a raster of classes after", after_help),
        advanced(define.text("SHIFT_AFTER", "Shift of the labels after", shift_help)),
        _label_collection(task),
        SettingParameter("LABEL_YEAR", RasterLabels, "year"),
        advanced(define.text("LABEL_YEAR_AFTER", "Year after", "Default: the imagery's year.")),
        SettingParameter("FROM_CLASSES", Transition, "from"),
        SettingParameter("TO_CLASSES", Transition, "to"),
    ]


def _label_options(task: type[Task]) -> Inputs:
    table = QgsProcessingParameterMatrix(
        "CLASSES", "Classes to keep", 1, False, ["Value", "Class name or ID"], optional=True
    )
    table.setHelp(
        "Pairs of a value and its class. Values with the same class are merged. "
        "If empty, all values are kept."
    )
    task_specific_keys = ("priority", "unmapped", "all_touched")
    rare_keys = ("ignore_index", "id_field", "crs", "encoding", "credit")
    width_help = "Each feature's own width in metres."
    return [
        *([advanced(table)] if task.has_classes else []),
        SettingParameter("LINE_WIDTH", Buffer, "line"),
        SettingParameter("POINT_DIAMETER", Buffer, "point"),
        advanced(define.field("WIDTH_FIELD", "Field with widths", "LABELS", width_help)),
        *block_parameters(VectorLabels, skip=(*task_specific_keys, *rare_keys)),
    ]


def _unlabelled_area_inputs(task: type[Task]) -> Inputs:
    """Return the parameters that say where the labels are incomplete, and what happens there."""

    def area(outside_help: str) -> Parameter:
        hint = f"Fully labelled polygons. {outside_help} If empty, all imagery counts as labelled."
        return define.polygons("ANNOTATED_AREA", "Blocks that are fully labelled", hint)

    default = "ignore" if task.can_ignore_pixels else "auto"
    unmapped = SettingParameter("UNMAPPED", VectorLabels, "unmapped", default=default)
    if not task.can_ignore_pixels:
        return [_completeness(samples=False), area("Outside them the image is blanked."), unmapped]
    if not task.has_classes:
        return [area("Outside them the target is NaN."), unmapped]
    label = "Labels are samples: ignore all other pixels"
    return [
        _completeness(samples=True),
        area("Outside them pixels are ignored, not background."),
        advanced(define.flag("ONLY_UNDER_FEATURES", label, "As LABELS_COMPLETE=features.")),
        unmapped,
        SettingParameter("ALL_TOUCHED", VectorLabels, "all_touched"),
    ]


def _completeness(*, samples: bool) -> Parameter:
    titles = {
        UNANSWERED: "Choose one, if the labels are features…",
        EVERYWHERE: "Everywhere in the area",
        IN_BLOCKS: "Only inside the blocks below",
        **({UNDER_FEATURES: "Only under the features (samples)"} if samples else {}),
    }
    hint = (
        "Where they are complete, an object without a label is learned as background. If a script "
        "leaves this out, they are complete in ANNOTATED_AREA, or else everywhere."
    )
    label = "Where are the labels complete?"
    question = define.choice("LABELS_COMPLETE", label, titles, hint, optional=True)
    return define.preset_in_dialogs(question, UNANSWERED)


def _mask_options(task: type[Task]) -> Inputs:
    mask_format = SettingParameter("MASK_FORMAT", Writer, "mask_format")
    if not task.has_pixel_targets:
        return [mask_format] if task.mask_formats else []
    return [
        SettingParameter("DROP_UNANNOTATED", Sampler, "drop_unannotated", default=True),
        SettingParameter("PAD_MODE", Sampler, "pad_mode"),
        mask_format,
    ]


def _patch_inputs() -> Inputs:
    crs = QgsProcessingParameterCrs("TARGET_CRS", "Warp to this CRS", optional=True)
    crs.setHelp("If empty, the patches keep the imagery's own pixels.")
    size_title = f"Patch size in pixels (if not set: {DEFAULT_PATCH_SIZE}, or less for small sites)"
    mask_keys = ("pad_mode", "drop_unannotated", "mask_format")
    rare_keys = ("random_seed", "origin", "jpg_quality", "jpg_subsampling", "footprints")
    return [
        SettingParameter("PATCH_SIZE", Sampler, "patch_size", title=size_title),
        SettingParameter("SAMPLING", Sampler, "mode"),
        *block_parameters(Sampler, skip=("patch_size", "mode", *mask_keys, *rare_keys)),
        *block_parameters(TargetGrid, skip=("crs",)),
        advanced(crs),
        *block_parameters(Writer, skip=(*mask_keys, *rare_keys)),
    ]


def split_inputs(*, in_task: bool) -> Inputs:
    """Return the split's parameters.

    In a task algorithm, "none" is a strategy, most parameters are advanced, and rarely used
    settings are available only through SETTINGS.
    """
    name, extra = ("SPLIT_STRATEGY", NO_SPLIT) if in_task else ("STRATEGY", None)
    common_keys = ("test_ratio", "val_ratio", "gap")
    rare_keys = ("labeled_ratios", "block_size", "sample_limit") if in_task else ()
    polygons_help = settings_of(SplitSettings)["path"].help
    field_help = "Its values are train, val or test. If empty, the field named split is used."
    polygon_inputs = [
        define.polygons("SPLIT_POLYGONS", "Split by hand, with polygons", polygons_help),
        define.field("SPLIT_FIELD", "Field with the split", "SPLIT_POLYGONS", field_help),
    ]
    return [
        SettingParameter(name, SplitSettings, "strategy", default=BALANCED, extra_choice=extra),
        *(
            SettingParameter(key.upper(), SplitSettings, key, advanced=in_task)
            for key in common_keys
        ),
        *(map(advanced, polygon_inputs) if in_task else polygon_inputs),
        *block_parameters(
            SplitSettings, skip=("strategy", "path", "field", *common_keys, *rare_keys)
        ),
    ]
