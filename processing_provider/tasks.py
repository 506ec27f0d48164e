"""One algorithm per task, each showing only what its task uses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from qgis.core import QgsProcessingParameterFolderDestination

from ..core.dataset.settings import Writer
from ..core.sources.settings import Region
from ..core.tasks import registry
from . import task_inputs as inputs
from .host import QgisHost
from .making import Making
from .parameters import Given, Knob, Parameter, choice, explained
from .project import FOLLOW, WAYS
from .task_inputs import COMBINATIONS, Inputs, features, field, raster

if TYPE_CHECKING:
    from ..core.recipe import Recipe

ONE_FILE = tuple(name for name in COMBINATIONS if name != "separate")
ANY_LAYER = "Any vector layer, in any CRS. Its filter and unsaved edits count."
CLASS_RASTER = "Class values on any grid and CRS. Names come from the legend or the file."
RESULT = "\nThe footprints are added to the map, coloured by split. A stopped run resumes."


def _labels(field_label: str = "Class field", without: str = "all are one class") -> Inputs:
    return [
        features("LABELS", "Labels", ANY_LAYER),
        field("CLASS_FIELD", field_label, "LABELS", f"Without one, {without}."),
    ]


def _transform() -> Parameter:
    return explained(
        choice("TRANSFORM", "Coordinate transformation of labels and areas", WAYS, FOLLOW),
        "Project puts them where the map shows them. Direct goes straight to the imagery's CRS. "
        "Ask stops if the two differ by over a pixel. A dataset keeps its first run's.",
        advanced=True,
    )


class TaskAlgorithm(Making):
    def task_inputs(self) -> Inputs:
        raise NotImplementedError

    def task_keys(self, given: Given) -> dict[str, Any]:
        """Return the keys of the task's block that no knob sets."""
        return {}

    def inputs(self) -> Sequence[Parameter | Knob]:
        folder = QgsProcessingParameterFolderDestination("OUTPUT", "Dataset folder")
        return [
            *self.task_inputs(),
            *inputs.area(),
            *inputs.patches(),
            *inputs.split(as_part=True),
            *self.run_inputs(),
            Knob("CLIP_TO_AOI", "Ground outside the area is unknown", Region, "clip"),
            _transform(),
            *inputs.other_settings(),
            explained(folder, "A new or empty folder, or one that holds this dataset."),
        ]

    def recipe(self, given: Given, host: QgisHost) -> Callable[[], Recipe]:
        from .task_recipe import task_recipe

        return task_recipe(self.key, given, host, self.task_keys(given))


class Segmentation(TaskAlgorithm):
    key = "segmentation"
    title = "Segmentation dataset"
    about = (
        "Cuts imagery into patches, each with a mask of classes.\nWithout labels, images only."
        + RESULT
    )

    def task_inputs(self) -> Inputs:
        return [
            *inputs.imagery("Imagery"),
            *inputs.more_imagery(COMBINATIONS),
            *_labels(),
            raster("LABEL_RASTER", "Or a class raster", CLASS_RASTER),
            *inputs.more_labels(),
            *inputs.class_table(),
            *inputs.priority(),
            *inputs.widths(),
            *inputs.ignoring(),
            *inputs.mask_files(),
        ]


class _ObjectAlgorithm(TaskAlgorithm):
    def task_inputs(self) -> Inputs:
        return [
            *inputs.imagery("Imagery"),
            *inputs.more_imagery(ONE_FILE),
            *_labels(),
            *inputs.more_labels(),
            *inputs.class_table(),
            *inputs.widths(),
            *inputs.annotated_area("Outside them the image is blanked."),
            inputs.unmapped("auto"),
            Knob(
                "MIN_VISIBLE",
                "Smallest visible share of an object",
                registry.TASKS[self.key],
                "min_visible",
            ),
        ]


class Detection(_ObjectAlgorithm):
    key = "detection"
    title = "Detection dataset"
    about = "Cuts imagery into patches, with a box around each feature, as COCO and YOLO." + RESULT

    def task_inputs(self) -> Inputs:
        options = registry.DetectionOptions
        return [
            *super().task_inputs(),
            Knob(
                "POINT_BOX_SIZE",
                "Box around a point (pixels)",
                options,
                "point_box_size",
                advanced=False,
            ),
            Knob("MIN_BOX_PIXELS", "Shortest side of a box (pixels)", options, "min_box_pixels"),
            Knob("FORMATS", "Annotation formats", options, "formats"),
        ]


class Instance(_ObjectAlgorithm):
    key = "instance"
    title = "Instance segmentation dataset"
    about = "Cuts imagery into patches, with an exact mask for each feature, as COCO RLE." + RESULT

    def task_inputs(self) -> Inputs:
        options = registry.InstanceOptions
        return [
            *super().task_inputs(),
            Knob("MIN_AREA", "Smallest instance (pixels)", options, "min_area"),
            Knob("ID_MASK", "Also write instance ID masks", options, "id_mask"),
            Knob("MASK_FORMAT", "Format of the ID masks", Writer, "mask_format"),
        ]


class Classification(TaskAlgorithm):
    key = "classification"
    title = "Classification dataset"
    about = "Cuts imagery into patches, each labelled with the classes that cover it." + RESULT

    def task_inputs(self) -> Inputs:
        options = registry.ClassificationOptions
        return [
            *inputs.imagery("Imagery"),
            *inputs.more_imagery(ONE_FILE),
            *_labels(),
            raster("LABEL_RASTER", "Or a class raster", CLASS_RASTER),
            Knob("MODE", "Labels per patch", options, "mode", advanced=False),
            Knob(
                "MIN_FRACTION",
                "Share that a class must cover",
                options,
                "min_fraction",
                advanced=False,
            ),
            Knob("EMPTY", "Patches without a class", options, "empty"),
            *inputs.more_labels(),
            *inputs.class_table(),
            *inputs.priority(),
            *inputs.widths(),
            *inputs.ignoring(),
        ]


class Change(TaskAlgorithm):
    key = "change"
    title = "Change detection dataset"
    about = (
        "Cuts two dates into pairs of patches, each with a mask of what changed.\n"
        "Give labels that outline the changes, or labels before and after to have them compared."
    ) + RESULT

    def task_inputs(self) -> Inputs:
        compared = "Compared with the labels before."
        return [
            *inputs.imagery("Imagery before"),
            raster("IMAGERY_AFTER", "Imagery after", "Warped onto the first if need be."),
            inputs.date_after(),
            features("LABELS", "Changes, or labels before", ANY_LAYER),
            field("CLASS_FIELD", "Class field", "LABELS", "Without one, all are one class."),
            raster("LABEL_RASTER", "Or a raster of changes, or of classes before", CLASS_RASTER),
            features("LABELS_AFTER", "Labels after", compared),
            field(
                "CLASS_FIELD_AFTER",
                "Class field after",
                "LABELS_AFTER",
                "Default: the same.",
                advanced=True,
            ),
            raster("LABEL_RASTER_AFTER", "Or a raster of classes after", compared),
            Knob(
                "FROM_CLASSES",
                "Count only changes from",
                registry.Transition,
                "from",
                advanced=False,
            ),
            Knob("TO_CLASSES", "Count only changes to", registry.Transition, "to", advanced=False),
            *inputs.class_table(),
            *inputs.widths(),
            *inputs.ignoring(),
            *inputs.mask_files(),
        ]

    def task_keys(self, given: Given) -> dict[str, Any]:
        transition = given.keys(registry.Transition)
        return {"transitions": [transition]} if transition else {}


class Regression(TaskAlgorithm):
    key = "regression"
    title = "Regression dataset"
    about = (
        "Cuts imagery into patches, with a number for each pixel, from a raster or a field."
        + RESULT
    )

    def task_inputs(self) -> Inputs:
        return [
            *inputs.imagery("Imagery"),
            *inputs.more_imagery(COMBINATIONS),
            raster("LABEL_RASTER", "Raster of values", "Measurements on any grid and CRS."),
            features("LABELS", "Or features with values", ANY_LAYER),
            field("CLASS_FIELD", "Value field", "LABELS", "A field of numbers."),
            Knob(
                "BACKGROUND", "Value between the features", registry.RegressionOptions, "background"
            ),
            *inputs.widths(),
            *inputs.annotated_area("Outside them the target is NaN."),
            inputs.unmapped("ignore"),
            *inputs.mask_files(),
        ]


ALGORITHMS = (Segmentation, Detection, Instance, Classification, Change, Regression)
