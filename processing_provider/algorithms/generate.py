"""The base class of the algorithms that make a dataset, and the one that runs a recipe file."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessingOutputDefinition,
    QgsProcessingOutputFolder,
    QgsProcessingOutputNumber,
    QgsProcessingOutputVectorLayer,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingUtils,
)

from ...core.dataset.split_lists import SPLITS
from ...core.errors import RecipeError, error_subject, join_names
from ...core.recipe import IF_EXISTS, Recipe, read_recipe
from ...core.remedies import FrontEnd
from ...core.settings.blocks import values_of
from ..host import QgisHost
from ..parameters.base import (
    Parameter,
    ParameterValues,
    SettingParameter,
    enum_parameter,
    scheduler_parameter,
    with_help,
)
from .base import Algorithm, Results, Work

SKIP_SUBJECTS = ("features", "objects", "patches")


def dataset_outputs() -> list[QgsProcessingOutputDefinition]:
    return [
        QgsProcessingOutputVectorLayer("FOOTPRINTS", "Patch footprints"),
        QgsProcessingOutputNumber("PATCH_COUNT", "Patches"),
    ]


def split_outputs() -> list[QgsProcessingOutputDefinition]:
    return [QgsProcessingOutputNumber(f"{p.upper()}_COUNT", f"Patches in {p}") for p in SPLITS]


def dataset_results(folder: Path, patches: int) -> Results:
    from ...core.dataset.footprints import FOOTPRINTS_NAME

    footprints = folder / FOOTPRINTS_NAME
    return {
        "OUTPUT": str(folder),
        "FOOTPRINTS": str(footprints) if footprints.is_file() else None,
        "PATCH_COUNT": patches,
    }


def temporary_footprints(folder: Path, text: str) -> str:
    """Write a dataset's footprints to a temporary file, and return its path."""
    from ...core.dataset.footprints import FOOTPRINTS_NAME
    from ...core.files import write_atomic

    path = Path(QgsProcessingUtils.generateTempFilename(folder.name)) / FOOTPRINTS_NAME
    write_atomic(path, text)
    return str(path)


def report_input(*, by_default: bool) -> Parameter:
    parameter = QgsProcessingParameterFileDestination(
        "REPORT", "Audit report", "HTML files (*.html)", None, True, by_default
    )
    return with_help(parameter, "One page with the splits, classes, samples, bands and findings.")


def report_path(params: ParameterValues) -> Path | None:
    name = params.read("FileOutput", "REPORT") if params.has("REPORT") else None
    return Path(name).expanduser().absolute() if name else None


class DatasetAlgorithm(Algorithm):
    toolbox_group = ("make", "Make a dataset")

    def recipe(self, params: ParameterValues, host: QgisHost) -> Callable[[], Recipe]:
        """Read the layers, and return a function that builds the recipe on any thread."""
        raise NotImplementedError

    def run_inputs(self) -> list[Parameter]:
        return [
            with_help(
                enum_parameter(
                    "IF_EXISTS", "If the folder holds a dataset", IF_EXISTS, IF_EXISTS[0]
                ),
                "Resume goes on with the same job, and refuses another. Update redoes only the "
                "patches whose labels or imagery have changed, and keeps names and splits; "
                "it refuses to remove most patches, which update_overwrite allows. "
                "Overwrite replaces the dataset's own files once the new one is whole.",
            ),
            with_help(
                QgsProcessingParameterBoolean("ALLOW_EMPTY", "Accept an empty result", False),
                "For scripts: labels that miss the imagery, or no patches, are then no error.",
                advanced=True,
            ),
            scheduler_parameter(),
            report_input(by_default=False),
        ]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        counts = (
            QgsProcessingOutputNumber(f"SKIPPED_{s.upper()}", f"Skipped {s}") for s in SKIP_SUBJECTS
        )
        return [*dataset_outputs(), *counts]

    def prepare_work(self, params: ParameterValues, host: QgisHost) -> Work:
        recipe, if_exists = self.recipe(params, host), params.text("IF_EXISTS") or IF_EXISTS[0]
        if if_exists not in IF_EXISTS:
            raise RecipeError(f"IF_EXISTS is one of {join_names(IF_EXISTS)}, not '{if_exists}'.")
        return partial(
            _generate,
            recipe,
            host,
            if_exists,
            report_path(params),
            allow_empty=params.flag("ALLOW_EMPTY"),
        )


class Generate(DatasetAlgorithm):
    key = "generate"
    front_end = FrontEnd.RECIPE_ALGORITHM
    title = "Dataset from a recipe"
    help_text = (
        "Runs a recipe file, or a mapcv.yaml.\n"
        "Every dataset holds the recipe.yaml that makes it again."
    )

    def inputs(self) -> Sequence[Parameter | SettingParameter]:
        files = "Recipes (*.yaml *.yml *.YAML *.YML);;All files (*.*)"
        return [
            QgsProcessingParameterFile("RECIPE", "Recipe", fileFilter=files),
            *self.run_inputs(),
        ]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        return [QgsProcessingOutputFolder("OUTPUT", "Dataset folder"), *super().outputs()]

    def recipe(self, params: ParameterValues, host: QgisHost) -> Callable[[], Recipe]:
        recipe = read_recipe(params.path("RECIPE"))
        host.capture_project(params.context)
        with error_subject("imagery"):
            host.capture_imagery(map(values_of, recipe.imagery), params.context)
        return lambda: recipe


def _generate(
    read: Callable[[], Recipe],
    host: QgisHost,
    if_exists: str,
    report: Path | None,
    *,
    allow_empty: bool,
) -> Results:
    from ...core.cut.generate import make_dataset, prepare
    from ...core.report import count_left_out

    recipe = read()
    recipe = replace(recipe, allow_empty=recipe.allow_empty or allow_empty)
    outcome = make_dataset(prepare(recipe, host, if_exists))
    host.show(outcome.lines, outcome.warnings)
    host.note_update(outcome.update_summary)
    if report:
        from ...core.audit.report import write_report
        from ...core.audit.run import Audit

        write_report(audit := Audit(outcome.folder, host), report, host)
        host.show([f"Audit: {audit.summary()}"])
    counts: dict[str, Any] = {
        f"SKIPPED_{s.upper()}": count_left_out(outcome.skipped, s) for s in SKIP_SUBJECTS
    }
    rest = {"SKIPPED": outcome.skipped, "REPORT": report and str(report)}
    return dataset_results(outcome.folder, outcome.patches) | counts | rest
