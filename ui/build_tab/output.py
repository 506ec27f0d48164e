"""The output folder row, which suggests a folder until the user chooses one."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, NamedTuple

from ...core.cut.folder import RECIPE_NAME
from ...core.cut.losses import changed_sources
from ...core.dataset.manifest import (
    MANIFEST_NAME,
    is_collection,
    is_marked_legacy,
    is_marked_unfinished,
)
from ...core.errors import RecipeError, join_names
from ...core.jobs import renumbered_classes
from ...core.recipe import UPDATE, Recipe, read_recipe
from ...processing_provider.host import DockFeedback, QgisHost
from ..confirmation import Confirmation
from ..context import PluginContext
from ..jobs import AlgorithmJob
from ..widgets.basic import HINT, tr
from ..widgets.form import FolderRow, Form, Rows
from ..widgets.messages import Banner


class RunInputs(NamedTuple):
    """Identifies what a dataset was made from."""

    imagery: str  # a layer's ID, or a folder
    task: str
    labels: str  # a layer's ID


class OutputRows(Rows):
    def __init__(self, plugin: PluginContext, form: Form) -> None:
        super().__init__()
        self._plugin, self.inputs = plugin, RunInputs("", "", "")
        self._folder_row = FolderRow(plugin, form, self, "output", tr("Dataset folder"))
        self.choose = self._folder_row.choose
        # The RunInputs of earlier runs, as lists. The key is the folder's stored path.
        self.past_runs: dict[str, list[Any]] = {}
        self.update_hint = Banner()

    @property
    def folder(self) -> Path:
        return self._folder_row.folder

    @property
    def has_dataset(self) -> bool:
        """Whether the folder holds a dataset or a collection."""
        return (self.folder / MANIFEST_NAME).is_file() or is_collection(self.folder)

    @property
    def can_update(self) -> bool:
        return self.has_dataset and not is_marked_unfinished(self.folder)

    def refresh(self, imagery_name: str, inputs: RunInputs) -> None:
        """Suggest a folder: the last one used for this imagery and task, or <imagery>_<task>."""
        self.inputs = inputs
        imagery_and_task = [inputs.imagery, inputs.task]
        latest_first = reversed(self.past_runs.items())
        folders = (path for path, past in latest_first if past[:2] == imagery_and_task)
        last_folder = self._plugin.full_path(next(folders, ""))
        name = "_".join([*re.findall(r"[\w-]+", imagery_name), inputs.task])
        self._folder_row.suggest(self._plugin.home / (last_folder or name))
        hint = tr(
            "This folder holds a dataset. Run updates it: names, splits, class IDs and review "
            "decisions stay."
        )
        self.update_hint.set_message(hint if self.can_update else "", HINT)

    def confirmation_for(self, job: AlgorithmJob) -> Confirmation | None:
        """Return the confirmation that an update of the folder's dataset needs, if any."""
        if not self.can_update:
            return None
        other = self._other_inputs_confirmation(job)
        has_new_ids = "renumber" in (job.settings.get("labels") or {})
        if not (names := has_new_ids and renumbered_classes(_recipe_of(job))):
            return other
        cause = tr("{} has other IDs for {}.").format(self.folder, join_names(names))
        loss = tr(
            "An update writes the new IDs into the targets. Names, splits and review decisions "
            "stay, but a model that was trained on the old IDs no longer matches the dataset."
        )
        return Confirmation(f"{other.cause} {cause}" if other else cause, loss, UPDATE)

    def _other_inputs_confirmation(self, job: AlgorithmJob) -> Confirmation | None:
        """Return the confirmation needed if other inputs, or Patchmill 0.1, made the dataset."""
        if changed := self._changed_sources(job):
            causes = {
                ("imagery",): tr("{} holds a dataset made from other imagery."),
                ("labels",): tr("{} holds a dataset made from other labels."),
                ("imagery", "labels"): tr("{} holds a dataset made from other imagery and labels."),
            }
            loss = tr(
                "An update cuts the patches again from this job's inputs. Only their names and "
                "splits, the class IDs and the review decisions stay."
            )
            return Confirmation(causes[tuple(changed)].format(self.folder), loss, UPDATE)
        if is_marked_legacy(self.folder):
            loss = tr(
                "An update cuts every patch again with this version. Names, class IDs and review "
                "decisions stay. So do the splits, except for patches that leak between splits."
            )
            return Confirmation(tr("Patchmill 0.1 made {}.").format(self.folder), loss, UPDATE)
        return None

    def record_run(self, folder: Path, inputs: RunInputs) -> None:
        path = self._plugin.stored_path(str(folder))
        self.past_runs.pop(path, None)  # so that the latest run comes last
        self.past_runs[path] = list(inputs)

    def _changed_sources(self, job: AlgorithmJob) -> list[str]:
        """Return which of "imagery" and "labels" differ from the dataset in the folder.

        Return [] if an update is impossible anyway: the run then reports what would be lost.
        """
        past_inputs = self.past_runs.get(self._plugin.stored_path(str(self.folder)))
        if past_inputs == list(self.inputs) and self.inputs.imagery:
            return []
        try:
            previous = read_recipe(self.folder / RECIPE_NAME)
        except RecipeError:  # another tool's dataset, or a recipe that needs variables
            is_other_imagery = past_inputs and past_inputs[0] != self.inputs.imagery
            return ["imagery"] if is_other_imagery else []
        recipe = _recipe_of(job)
        if previous.has_sites != recipe.has_sites:
            return []
        if previous.task != recipe.task or bool(previous.label_blocks) != bool(recipe.label_blocks):
            return []
        is_same_label_layer = past_inputs and past_inputs[2:] == [self.inputs.labels]
        changed = changed_sources(previous, recipe)
        return [part for part in changed if not (part == "labels" and is_same_label_layer)]


def _recipe_of(job: AlgorithmJob) -> Recipe:
    return job.recipe_reader(QgisHost(DockFeedback()))()
