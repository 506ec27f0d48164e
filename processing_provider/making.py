"""Algorithms that make a dataset: what they share, and the one that runs a recipe file."""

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

from ..core.dataset.split_lists import SPLITS
from ..core.errors import RecipeError, concerning, listing
from ..core.recipe import IF_EXISTS, Recipe, read_recipe
from ..core.settings.blocks import values_of
from .algorithm import Algorithm, Results, Work
from .host import QgisHost
from .parameters import Given, Knob, Parameter, choice, explained, scheduler_input

SUBJECTS = ("features", "objects", "patches")


def dataset_outputs() -> list[QgsProcessingOutputDefinition]:
    return [
        QgsProcessingOutputVectorLayer("FOOTPRINTS", "Patch footprints"),
        QgsProcessingOutputNumber("PATCH_COUNT", "Patches"),
    ]


def split_outputs() -> list[QgsProcessingOutputDefinition]:
    return [QgsProcessingOutputNumber(f"{p.upper()}_COUNT", f"Patches in {p}") for p in SPLITS]


def dataset_results(folder: Path, patches: int) -> Results:
    from ..core.dataset.footprints import FOOTPRINTS_NAME

    footprints = folder / FOOTPRINTS_NAME
    return {
        "OUTPUT": str(folder),
        "FOOTPRINTS": str(footprints) if footprints.is_file() else None,
        "PATCH_COUNT": patches,
    }


def temporary_footprints(folder: Path, text: str) -> str:
    """Write footprints outside the folder that they are of, and return their path."""
    from ..core.dataset.footprints import FOOTPRINTS_NAME
    from ..core.files import write_whole

    path = Path(QgsProcessingUtils.generateTempFilename(folder.name)) / FOOTPRINTS_NAME
    write_whole(path, text)
    return str(path)


def report_input(*, by_default: bool) -> Parameter:
    parameter = QgsProcessingParameterFileDestination(
        "REPORT", "Audit report", "HTML files (*.html)", None, True, by_default
    )
    return explained(parameter, "One page with the splits, classes, samples, bands and findings.")


def report_path(given: Given) -> Path | None:
    name = given.read("FileOutput", "REPORT") if given.has("REPORT") else None
    return Path(name).expanduser().absolute() if name else None


class Making(Algorithm):
    section = ("make", "Make a dataset")

    def recipe(self, given: Given, host: QgisHost) -> Callable[[], Recipe]:
        """Read the layers' state, and return what makes the recipe on any thread."""
        raise NotImplementedError

    def run_inputs(self) -> list[Parameter]:
        return [
            explained(
                choice("IF_EXISTS", "If the folder holds a dataset", IF_EXISTS, IF_EXISTS[0]),
                "Resume goes on with the same job, and refuses another. Update redoes only the "
                "patches whose labels or imagery have changed, and keeps names and splits; "
                "it refuses to remove most patches, which update_overwrite allows. "
                "Overwrite replaces the dataset's own files once the new one is whole.",
            ),
            explained(
                QgsProcessingParameterBoolean("ALLOW_EMPTY", "Accept an empty result", False),
                "For scripts: labels that miss the imagery, or no patches, are then no error.",
                advanced=True,
            ),
            scheduler_input(),
            report_input(by_default=False),
        ]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        counts = (
            QgsProcessingOutputNumber(f"SKIPPED_{s.upper()}", f"Skipped {s}") for s in SUBJECTS
        )
        return [*dataset_outputs(), *counts]

    def gather(self, given: Given, host: QgisHost) -> Work:
        recipe, if_exists = self.recipe(given, host), given.text("IF_EXISTS") or IF_EXISTS[0]
        if if_exists not in IF_EXISTS:
            raise RecipeError(f"IF_EXISTS is one of {listing(IF_EXISTS)}, not '{if_exists}'.")
        return partial(
            _make,
            recipe,
            host,
            if_exists,
            report_path(given),
            allow_empty=given.flag("ALLOW_EMPTY"),
        )


class Generate(Making):
    key = "generate"
    title = "Dataset from a recipe"
    about = (
        "Runs a recipe file, or a mapcv.yaml.\n"
        "Every dataset holds the recipe.yaml that makes it again."
    )

    def inputs(self) -> Sequence[Parameter | Knob]:
        files = "Recipes (*.yaml *.yml *.YAML *.YML);;All files (*.*)"
        return [
            QgsProcessingParameterFile("RECIPE", "Recipe", fileFilter=files),
            *self.run_inputs(),
        ]

    def outputs(self) -> Sequence[QgsProcessingOutputDefinition]:
        return [QgsProcessingOutputFolder("OUTPUT", "Dataset folder"), *super().outputs()]

    def recipe(self, given: Given, host: QgisHost) -> Callable[[], Recipe]:
        recipe = read_recipe(given.path("RECIPE"))
        host.hold_project(given.context)
        with concerning("imagery"):
            host.hold_imagery(map(values_of, recipe.imagery), given.context)
        return lambda: recipe


def _make(
    read: Callable[[], Recipe],
    host: QgisHost,
    if_exists: str,
    report: Path | None,
    *,
    allow_empty: bool,
) -> Results:
    from ..core.cut.generate import make_dataset, prepare
    from ..core.report import left_out

    recipe = read()
    recipe = replace(recipe, allow_empty=recipe.allow_empty or allow_empty)
    outcome = make_dataset(prepare(recipe, host, if_exists))
    host.show(outcome.lines, outcome.warnings)
    if report:
        from ..core.review.audit.report import write_report
        from ..core.review.audit.run import Audit

        write_report(audit := Audit(outcome.folder, host), report, host)
        host.show([f"Audit: {audit.verdict()}"])
    counts: dict[str, Any] = {
        f"SKIPPED_{s.upper()}": left_out(outcome.skipped, s) for s in SUBJECTS
    }
    rest = {"SKIPPED": outcome.skipped, "REPORT": report and str(report)}
    return dataset_results(outcome.folder, outcome.patches) | counts | rest
