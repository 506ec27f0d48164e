"""One algorithm per task, with the parameters that the task's class asks for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar

from qgis.core import QgsProcessingParameterFolderDestination

from ...core.dataset.settings import Writer
from ...core.sources.settings import Region
from ...core.tasks.base import Task
from ...core.tasks.change import Transition
from ...core.tasks.registry import TASKS
from ..bridge.project import FOLLOW_PROJECT, TRANSFORM_MODES
from ..host import QgisHost
from ..parameters import task_inputs as inputs
from ..parameters.base import (
    Parameter,
    ParameterValues,
    SettingParameter,
    block_parameters,
    enum_parameter,
    with_help,
)
from ..parameters.task_inputs import COMBINATIONS, Inputs, features, field, raster
from .generate import DatasetAlgorithm

if TYPE_CHECKING:
    from ...core.recipe import Recipe

SINGLE_FILE_COMBINATIONS = tuple(name for name in COMBINATIONS if name != "separate")
ANY_LAYER_HELP = "Any vector layer, in any CRS. Its filter and unsaved edits count."
CLASS_FIELD_HELP = "Without one, all are one class."
CLASS_RASTER_HELP = "Class values on any grid and CRS. Names come from the legend or the file."
RESULT_HELP = "The footprints are added to the map, coloured by split. A stopped run resumes."


class TaskAlgorithm(DatasetAlgorithm):
    task: ClassVar[type[Task]]

    def inputs(self) -> Sequence[Parameter | SettingParameter]:
        folder = QgsProcessingParameterFolderDestination("OUTPUT", "Dataset folder")
        return [
            *_imagery(self.task),
            *_label_layers(self.task),
            *block_parameters(self.task.options_class),
            *_label_options(self.task),
            *_mask_options(self.task),
            *inputs.area(),
            *inputs.patches(),
            *inputs.split(in_task=True),
            *self.run_inputs(),
            SettingParameter("CLIP_TO_AOI", Region, "clip"),
            _transform(),
            *inputs.settings_overrides_input(),
            with_help(folder, "A new or empty folder, or one that holds this dataset."),
        ]

    def recipe(self, params: ParameterValues, host: QgisHost) -> Callable[[], Recipe]:
        from ..parameters.task_recipe import task_recipe

        transition = params.recipe_keys(Transition)
        task_keys = {"transitions": [transition]} if transition else {}
        return task_recipe(self.key, params, host, task_keys)


def _imagery(task: type[Task]) -> Inputs:
    if task.detects_change:
        return [
            *inputs.imagery("Imagery before"),
            raster("IMAGERY_AFTER", "Imagery after", "Warped onto the first if need be."),
            inputs.date_after(),
        ]
    combinations = COMBINATIONS if task.separate_sources else SINGLE_FILE_COMBINATIONS
    return [*inputs.imagery("Imagery"), *inputs.more_imagery(combinations)]


def _label_layers(task: type[Task]) -> Inputs:
    if task.detects_change:
        return _change_layers()
    if not task.has_classes:
        return [
            raster("LABEL_RASTER", "Raster of values", "Measurements on any grid and CRS."),
            features("LABELS", "Or features with values", ANY_LAYER_HELP),
            field("CLASS_FIELD", "Value field", "LABELS", "A field of numbers."),
        ]
    parameters: Inputs = [
        features("LABELS", "Labels", ANY_LAYER_HELP),
        field("CLASS_FIELD", "Class field", "LABELS", CLASS_FIELD_HELP),
    ]
    if "raster" in task.label_types:
        parameters.append(raster("LABEL_RASTER", "Or a class raster", CLASS_RASTER_HELP))
    parameters += inputs.more_labels()
    # Objects may overlap, but a pixel has only one class.
    return parameters if task.has_objects else [*parameters, *inputs.priority()]


def _change_layers() -> Inputs:
    compared = "Compared with the labels before."
    return [
        features("LABELS", "Changes, or labels before", ANY_LAYER_HELP),
        field("CLASS_FIELD", "Class field", "LABELS", CLASS_FIELD_HELP),
        raster("LABEL_RASTER", "Or a raster of changes, or of classes before", CLASS_RASTER_HELP),
        features("LABELS_AFTER", "Labels after", compared),
        field(
            "CLASS_FIELD_AFTER",
            "Class field after",
            "LABELS_AFTER",
            "Default: the same.",
            advanced=True,
        ),
        raster("LABEL_RASTER_AFTER", "Or a raster of classes after", compared),
        SettingParameter("FROM_CLASSES", Transition, "from"),
        SettingParameter("TO_CLASSES", Transition, "to"),
    ]


def _label_options(task: type[Task]) -> Inputs:
    """Return the parameters for classes, widths and unknown ground."""
    parameters = [*(inputs.class_table() if task.has_classes else ()), *inputs.vector_options()]
    if not task.can_ignore_pixels:
        area = inputs.annotated_area("Outside them the image is blanked.")
        return [*parameters, *area, inputs.unmapped("auto")]
    if not task.has_classes:
        area = inputs.annotated_area("Outside them the target is NaN.")
        return [*parameters, *area, inputs.unmapped("ignore")]
    return [*parameters, *inputs.ignore_options()]


def _mask_options(task: type[Task]) -> Inputs:
    if task.has_pixel_targets:
        return inputs.mask_files()
    if task.mask_formats:
        return [SettingParameter("MASK_FORMAT", Writer, "mask_format")]
    return []


def _transform() -> Parameter:
    label = "Coordinate transformation of labels and areas"
    return with_help(
        enum_parameter("TRANSFORM", label, TRANSFORM_MODES, FOLLOW_PROJECT),
        "Project puts them where the map shows them. Direct goes straight to the imagery's CRS. "
        "Ask stops if the two differ by over a pixel. A dataset keeps its first run's.",
        advanced=True,
    )


def _algorithm_for(task_class: type[Task]) -> type[TaskAlgorithm]:
    class Algorithm(TaskAlgorithm):
        task = task_class
        key = task_class.name
        title = f"{task_class.title} dataset"
        help_text = f"{task_class.help_text}\n{RESULT_HELP}"

    return Algorithm


ALGORITHMS = tuple(map(_algorithm_for, TASKS.values()))
