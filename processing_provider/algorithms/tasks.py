"""One algorithm per task, each showing only what its task uses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from qgis.core import QgsProcessingParameterFolderDestination

from ...core.dataset.settings import Writer
from ...core.sources.settings import Region
from ...core.tasks import registry
from ..bridge.project import FOLLOW_PROJECT, TRANSFORM_MODES
from ..host import QgisHost
from ..parameters import task_inputs as inputs
from ..parameters.base import (
    Parameter,
    ParameterValues,
    SettingParameter,
    enum_parameter,
    with_help,
)
from ..parameters.task_inputs import COMBINATIONS, Inputs, features, field, raster
from .generate import DatasetAlgorithm

if TYPE_CHECKING:
    from ...core.recipe import Recipe

SINGLE_FILE_COMBINATIONS = tuple(name for name in COMBINATIONS if name != "separate")
ANY_LAYER_HELP = "Any vector layer, in any CRS. Its filter and unsaved edits count."
CLASS_RASTER_HELP = "Class values on any grid and CRS. Names come from the legend or the file."
RESULT_HELP = "\nThe footprints are added to the map, coloured by split. A stopped run resumes."


def _labels(field_label: str = "Class field", without: str = "all are one class") -> Inputs:
    return [
        features("LABELS", "Labels", ANY_LAYER_HELP),
        field("CLASS_FIELD", field_label, "LABELS", f"Without one, {without}."),
    ]


def _transform() -> Parameter:
    return with_help(
        enum_parameter(
            "TRANSFORM",
            "Coordinate transformation of labels and areas",
            TRANSFORM_MODES,
            FOLLOW_PROJECT,
        ),
        "Project puts them where the map shows them. Direct goes straight to the imagery's CRS. "
        "Ask stops if the two differ by over a pixel. A dataset keeps its first run's.",
        advanced=True,
    )


class TaskAlgorithm(DatasetAlgorithm):
    def task_inputs(self) -> Inputs:
        raise NotImplementedError

    def task_keys(self, given: ParameterValues) -> dict[str, Any]:
        """Return the keys of the task's block that no knob sets."""
        return {}

    def inputs(self) -> Sequence[Parameter | SettingParameter]:
        folder = QgsProcessingParameterFolderDestination("OUTPUT", "Dataset folder")
        return [
            *self.task_inputs(),
            *inputs.area(),
            *inputs.patches(),
            *inputs.split(as_part=True),
            *self.run_inputs(),
            SettingParameter("CLIP_TO_AOI", "Ground outside the area is unknown", Region, "clip"),
            _transform(),
            *inputs.settings_overrides_input(),
            with_help(folder, "A new or empty folder, or one that holds this dataset."),
        ]

    def recipe(self, given: ParameterValues, host: QgisHost) -> Callable[[], Recipe]:
        from ..parameters.task_recipe import task_recipe

        return task_recipe(self.key, given, host, self.task_keys(given))


class Segmentation(TaskAlgorithm):
    key = "segmentation"
    title = "Segmentation dataset"
    help_text = (
        "Cuts imagery into patches, each with a mask of classes.\nWithout labels, images only."
        + RESULT_HELP
    )

    def task_inputs(self) -> Inputs:
        return [
            *inputs.imagery("Imagery"),
            *inputs.more_imagery(COMBINATIONS),
            *_labels(),
            raster("LABEL_RASTER", "Or a class raster", CLASS_RASTER_HELP),
            *inputs.more_labels(),
            *inputs.class_table(),
            *inputs.priority(),
            *inputs.widths(),
            *inputs.ignore_options(),
            *inputs.mask_files(),
        ]


class _ObjectAlgorithm(TaskAlgorithm):
    def task_inputs(self) -> Inputs:
        return [
            *inputs.imagery("Imagery"),
            *inputs.more_imagery(SINGLE_FILE_COMBINATIONS),
            *_labels(),
            *inputs.more_labels(),
            *inputs.class_table(),
            *inputs.widths(),
            *inputs.annotated_area("Outside them the image is blanked."),
            inputs.unmapped("auto"),
            SettingParameter(
                "MIN_VISIBLE",
                "Smallest visible share of an object",
                registry.TASKS[self.key],
                "min_visible",
            ),
        ]


class Detection(_ObjectAlgorithm):
    key = "detection"
    title = "Detection dataset"
    help_text = (
        "Cuts imagery into patches, with a box around each feature, as COCO and YOLO." + RESULT_HELP
    )

    def task_inputs(self) -> Inputs:
        options = registry.DetectionOptions
        return [
            *super().task_inputs(),
            SettingParameter(
                "POINT_BOX_SIZE",
                "Box around a point (pixels)",
                options,
                "point_box_size",
                advanced=False,
            ),
            SettingParameter(
                "MIN_BOX_PIXELS", "Shortest side of a box (pixels)", options, "min_box_pixels"
            ),
            SettingParameter("FORMATS", "Annotation formats", options, "formats"),
        ]


class Instance(_ObjectAlgorithm):
    key = "instance"
    title = "Instance segmentation dataset"
    help_text = (
        "Cuts imagery into patches, with an exact mask for each feature, as COCO RLE." + RESULT_HELP
    )

    def task_inputs(self) -> Inputs:
        options = registry.InstanceOptions
        return [
            *super().task_inputs(),
            SettingParameter("MIN_AREA", "Smallest instance (pixels)", options, "min_area"),
            SettingParameter("ID_MASK", "Also write instance ID masks", options, "id_mask"),
            SettingParameter("MASK_FORMAT", "Format of the ID masks", Writer, "mask_format"),
        ]


class Classification(TaskAlgorithm):
    key = "classification"
    title = "Classification dataset"
    help_text = (
        "Cuts imagery into patches, each labelled with the classes that cover it." + RESULT_HELP
    )

    def task_inputs(self) -> Inputs:
        options = registry.ClassificationOptions
        return [
            *inputs.imagery("Imagery"),
            *inputs.more_imagery(SINGLE_FILE_COMBINATIONS),
            *_labels(),
            raster("LABEL_RASTER", "Or a class raster", CLASS_RASTER_HELP),
            SettingParameter("MODE", "Labels per patch", options, "mode", advanced=False),
            SettingParameter(
                "MIN_FRACTION",
                "Share that a class must cover",
                options,
                "min_fraction",
                advanced=False,
            ),
            SettingParameter("EMPTY", "Patches without a class", options, "empty"),
            *inputs.more_labels(),
            *inputs.class_table(),
            *inputs.priority(),
            *inputs.widths(),
            *inputs.ignore_options(),
        ]


class Change(TaskAlgorithm):
    key = "change"
    title = "Change detection dataset"
    help_text = (
        "Cuts two dates into pairs of patches, each with a mask of what changed.\n"
        "Give labels that outline the changes, or labels before and after to have them compared."
    ) + RESULT_HELP

    def task_inputs(self) -> Inputs:
        compared = "Compared with the labels before."
        return [
            *inputs.imagery("Imagery before"),
            raster("IMAGERY_AFTER", "Imagery after", "Warped onto the first if need be."),
            inputs.date_after(),
            features("LABELS", "Changes, or labels before", ANY_LAYER_HELP),
            field("CLASS_FIELD", "Class field", "LABELS", "Without one, all are one class."),
            raster(
                "LABEL_RASTER", "Or a raster of changes, or of classes before", CLASS_RASTER_HELP
            ),
            features("LABELS_AFTER", "Labels after", compared),
            field(
                "CLASS_FIELD_AFTER",
                "Class field after",
                "LABELS_AFTER",
                "Default: the same.",
                advanced=True,
            ),
            raster("LABEL_RASTER_AFTER", "Or a raster of classes after", compared),
            SettingParameter(
                "FROM_CLASSES",
                "Count only changes from",
                registry.Transition,
                "from",
                advanced=False,
            ),
            SettingParameter(
                "TO_CLASSES", "Count only changes to", registry.Transition, "to", advanced=False
            ),
            *inputs.class_table(),
            *inputs.widths(),
            *inputs.ignore_options(),
            *inputs.mask_files(),
        ]

    def task_keys(self, given: ParameterValues) -> dict[str, Any]:
        transition = given.recipe_keys(registry.Transition)
        return {"transitions": [transition]} if transition else {}


class Regression(TaskAlgorithm):
    key = "regression"
    title = "Regression dataset"
    help_text = (
        "Cuts imagery into patches, with a number for each pixel, from a raster or a field."
        + RESULT_HELP
    )

    def task_inputs(self) -> Inputs:
        return [
            *inputs.imagery("Imagery"),
            *inputs.more_imagery(COMBINATIONS),
            raster("LABEL_RASTER", "Raster of values", "Measurements on any grid and CRS."),
            features("LABELS", "Or features with values", ANY_LAYER_HELP),
            field("CLASS_FIELD", "Value field", "LABELS", "A field of numbers."),
            SettingParameter(
                "BACKGROUND", "Value between the features", registry.RegressionOptions, "background"
            ),
            *inputs.widths(),
            *inputs.annotated_area("Outside them the target is NaN."),
            inputs.unmapped("ignore"),
            *inputs.mask_files(),
        ]


ALGORITHMS = (Segmentation, Detection, Instance, Classification, Change, Regression)
