"""The algorithms that make a dataset: one per task, and one that runs a recipe file."""

from collections.abc import Callable
from dataclasses import replace

from qgis.core import (
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
)

from ...core.errors import error_subject
from ...core.recipe import FORCED_UPDATE, OVERWRITE, RESUME, UPDATE, Recipe, read_recipe
from ...core.remedies import FrontEnd
from ...core.report import count_left_out
from ...core.settings.blocks import values_of
from ...core.sources.settings import Region
from ...core.tasks.base import Task
from ..bridge.project import ASK, DIRECT, FOLLOW_PROJECT
from ..host import QgisHost
from ..parameters import define
from ..parameters.base import Inputs, ParameterValues, SettingParameter
from ..parameters.define import Parameter, advanced
from ..parameters.required import check_required
from ..parameters.task_inputs import task_inputs
from .base import Algorithm, Results, Work, number_outputs
from .results import (
    FOLDER_OUTPUT,
    PATCH_OUTPUTS,
    SITE_OUTPUTS,
    collection_results,
    dataset_results,
    site_results,
)

SKIPPED_OUTPUTS = {f"SKIPPED_{name.upper()}": name for name in ("features", "objects", "patches")}
RESULT_HELP = "The dataset opens in the panel's Review tab. A stopped run resumes."
IF_EXISTS_TITLES = {
    RESUME: "Resume the same job",
    UPDATE: "Update it",
    OVERWRITE: "Replace it",
    FORCED_UPDATE: "Update it, even if most patches are removed",
}
TRANSFORM_TITLES = {
    FOLLOW_PROJECT: "As on the map",
    DIRECT: "Direct",
    ASK: "Stop if the two differ",
}


def report_input(*, by_default: bool) -> Parameter:
    parameter = QgsProcessingParameterFileDestination(
        "REPORT", "Audit report", "HTML files (*.html)", None, True, by_default
    )
    parameter.setHelp("One page with the splits, classes, samples, bands and findings.")
    return parameter


class DatasetAlgorithm(Algorithm):
    """The base class of the algorithms that build a recipe and make a dataset from it."""

    toolbox_group = ("make", "Make a dataset")
    outputs = (
        PATCH_OUTPUTS
        + SITE_OUTPUTS
        + number_outputs(**{key: f"Skipped {name}" for key, name in SKIPPED_OUTPUTS.items()})
    )

    def recipe(self, params: ParameterValues, host: QgisHost) -> Callable[[], Recipe]:
        """Read the layers, and return a function that builds the recipe on any thread."""
        raise NotImplementedError

    def inputs(self) -> Inputs:
        exists_help = (
            "Resume continues the same job, and rejects any other. Update redoes only the "
            "patches whose labels or imagery have changed, and keeps names and splits; "
            "it refuses to remove most patches, which update_overwrite allows. "
            "Overwrite replaces the dataset's own files once the new one is complete."
        )
        empty_help = "Do not fail if the labels lie outside the imagery, or no patch is made."
        return [
            define.choice(
                "IF_EXISTS", "If the folder holds a dataset", IF_EXISTS_TITLES, exists_help
            ),
            advanced(define.flag("ALLOW_EMPTY", "Accept an empty result", empty_help)),
            define.scheduler(),
            report_input(by_default=False),
        ]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        build_recipe, if_exists = self.recipe(params, host), params.choice("IF_EXISTS")
        report_path, allow_empty = params.destination("REPORT"), params.flag("ALLOW_EMPTY")

        def work() -> Results:
            from ...core.collection.collection import Collection
            from ...core.jobs import make_dataset, prepare

            recipe = build_recipe()
            recipe = replace(recipe, allow_empty=recipe.allow_empty or allow_empty)
            outcome = make_dataset(prepare(recipe, host, if_exists))
            host.show(outcome.lines, outcome.warnings)
            host.note_update(outcome.update_summary)
            if report_path:
                from ...core.audit.report import write_report
                from ...core.audit.run import Audit

                audit = Audit(outcome.folder, host)
                write_report(audit, report_path, host)
                host.show([f"Audit: {audit.summary()}"])
            if outcome.sites:
                results = collection_results(
                    Collection.open(outcome.folder, host), outcome.patches, host
                )
            else:
                results = dataset_results(outcome.folder, outcome.patches)
            results |= site_results(outcome.folder, host)
            results |= {
                key: count_left_out(outcome.skipped, name) for key, name in SKIPPED_OUTPUTS.items()
            }
            return results | {
                "SKIPPED": outcome.skipped,
                "REPORT": report_path and str(report_path),
            }

        return work


class Generate(DatasetAlgorithm):
    key, title = "generate", "Dataset from a recipe"
    help_text = (
        "Runs a recipe file, or a mapcv.yaml.\n"
        "Every dataset holds a recipe.yaml that reproduces it."
    )
    example = "RECIPE=dataset/recipe.yaml IF_EXISTS=update"
    front_end = FrontEnd.RECIPE_ALGORITHM
    outputs = FOLDER_OUTPUT + DatasetAlgorithm.outputs

    def inputs(self) -> Inputs:
        files = "Recipes (*.yaml *.yml *.YAML *.YML);;All files (*.*)"
        return [QgsProcessingParameterFile("RECIPE", "Recipe", fileFilter=files), *super().inputs()]

    def recipe(self, params: ParameterValues, host: QgisHost) -> Callable[[], Recipe]:
        recipe = read_recipe(params.path("RECIPE"))
        host.capture_project(params.context)
        with error_subject("imagery"):
            host.capture_imagery(map(values_of, recipe.imagery), params.context)
        return lambda: recipe


def task_algorithm(task: type[Task]) -> type[DatasetAlgorithm]:
    """Create the algorithm class for a task."""

    class TaskAlgorithm(DatasetAlgorithm):
        key, title, example = task.name, f"{task.title} dataset", task.example
        help_text = f"{task.help_text}\n{RESULT_HELP}"

        def inputs(self) -> Inputs:
            transform = define.choice(
                "TRANSFORM",
                "Coordinate transformation of labels and areas",
                TRANSFORM_TITLES,
                "'project' transforms them as the map does. 'direct' transforms straight to the "
                "imagery's CRS. 'ask' stops if the two differ by over a pixel. A dataset keeps "
                "the transformation of its first run.",
            )
            folder_help = "A new or empty folder, or one that holds this dataset."
            return [
                *task_inputs(task),
                *super().inputs(),
                SettingParameter("CLIP_TO_AOI", Region, "clip"),
                advanced(define.preset_in_dialogs(transform, ASK)),
                define.other_settings("recipe", "{sampler: {pad_mode: reflect}}"),
                define.output_folder("Dataset folder", folder_help),
            ]

        def check_values(self, params: ParameterValues) -> None:
            check_required(params)

        def recipe(self, params: ParameterValues, host: QgisHost) -> Callable[[], Recipe]:
            from ..parameters.task_recipe import task_recipe

            return task_recipe(task.name, params, host)

    return TaskAlgorithm
