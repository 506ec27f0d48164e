"""The dataset's folder, which is chosen for the user until they choose one."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, NamedTuple

from ...core.cut.folder import RECIPE_NAME
from ...core.cut.losses import changed_sources
from ...core.dataset.manifest import MANIFEST_NAME, is_marked_legacy, is_marked_unfinished
from ...core.errors import RecipeError
from ...core.recipe import UPDATE, read_recipe
from ...processing_provider.host import DockFeedback, QgisHost
from ..confirmation import Confirmation
from ..context import PluginContext
from ..jobs import AlgorithmJob
from ..widgets.basic import HINT, tr
from ..widgets.folder_row import FolderRow
from ..widgets.form import Form, Rows


class RunInputs(NamedTuple):
    imagery: str  # a layer's ID, or a folder
    task: str
    labels: str  # a layer's ID


class OutputRows(Rows):
    def __init__(self, desk: PluginContext, form: Form) -> None:
        super().__init__()
        self._desk, self.inputs = desk, RunInputs("", "", "")
        self._row = FolderRow(desk, form, self, "output", tr("Dataset folder"))
        self.choose = self._row.choose
        # Each run's purpose, by its folder as projects store it.
        self.past_runs: dict[str, list[Any]] = {}
        self._update_hint, self.message = self.add_message(), self.add_message()

    @property
    def folder(self) -> Path:
        return self._row.folder

    @property
    def has_dataset(self) -> bool:
        return (self.folder / MANIFEST_NAME).is_file()

    @property
    def can_update(self) -> bool:
        return self.has_dataset and not is_marked_unfinished(self.folder)

    def refresh(self, imagery_name: str, purpose: RunInputs) -> None:
        """A folder that has been used stays the suggestion, whatever the layer is now called."""
        self.inputs = purpose
        used = (path for path, its in reversed(self.past_runs.items()) if its[:2] == [*purpose[:2]])
        name = "_".join([*re.findall(r"[\w-]+", imagery_name), purpose.task])
        self._row.suggest(self._desk.home / (self._desk.full_path(next(used, "")) or name))
        ways = tr(
            "This folder holds a dataset. Run updates it: names, splits, class IDs and review "
            "decisions stay."
        )
        self._update_hint.set_message(ways if self.can_update else "", HINT)

    def confirmation_for(self, job: AlgorithmJob) -> Confirmation | None:
        """Return what to ask before a job updates a dataset that may not be its own."""
        if not self.can_update:
            return None
        if others := self._changed_sources(job):
            causes = {
                ("imagery",): tr("{} holds a dataset made from other imagery."),
                ("labels",): tr("{} holds a dataset made from other labels."),
                ("imagery", "labels"): tr("{} holds a dataset made from other imagery and labels."),
            }
            loss = tr(
                "An update redoes the patches from this job's inputs. Only their names and splits, "
                "the class IDs and the review decisions stay."
            )
            return Confirmation(causes[tuple(others)].format(self.folder), loss, UPDATE)
        if is_marked_legacy(self.folder):
            loss = tr(
                "An update cuts every patch again by the new rules. Names, class IDs and review "
                "decisions stay. So do the splits, but for patches that leak into another."
            )
            return Confirmation(tr("Patchmill 0.1 made {}.").format(self.folder), loss, UPDATE)
        return None

    def record_run(self, folder: Path, purpose: RunInputs) -> None:
        self.past_runs.pop(path := self._desk.stored_path(str(folder)), None)
        self.past_runs[path] = list(purpose)

    def _changed_sources(self, job: AlgorithmJob) -> list[str]:
        """Where an update is impossible anyway, the run itself says what would be lost."""
        made = self.past_runs.get(self._desk.stored_path(str(self.folder)))
        if made == list(self.inputs) and self.inputs.imagery:
            return []
        try:
            saved = read_recipe(self.folder / RECIPE_NAME)
        except RecipeError:  # another tool's dataset, or a recipe that needs variables
            return ["imagery"] if made and made[0] != self.inputs.imagery else []
        given = job.algorithm.parameter_values(job.values(), job.context)
        recipe = job.algorithm.recipe(given, QgisHost(DockFeedback()))()
        is_alike = (saved.task, bool(saved.label_blocks)) == (
            recipe.task,
            bool(recipe.label_blocks),
        )
        others = changed_sources(saved, recipe) if is_alike else []
        return [
            part
            for part in others
            if not (part == "labels" and made and made[2:] == [self.inputs.labels])
        ]
