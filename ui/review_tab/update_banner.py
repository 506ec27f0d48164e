"""The banner that offers an update when a dataset's inputs have changed."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingUtils
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QWidget

from ...core.cut.folder import RECIPE_NAME
from ...core.cut.losses import DataLossError
from ...core.errors import PatchmillError
from ...core.files import write_atomic
from ...core.host import Host
from ...core.jobs import pending_changes
from ...core.recipe import RESUME, UPDATE, Recipe, read_recipe
from ..confirmation import ConfirmationDialog
from ..context import PluginContext
from ..jobs import AlgorithmJob, JobResult, JobRunner
from ..widgets.basic import WARNING, button, dock_text, row, set_column_layout, tr
from ..widgets.layer_box import LayerWatcher
from ..widgets.messages import Banner

CHECK_DELAY_MS = 400  # after the last edit of a layer


class UpdateBanner(QWidget):
    """Shows which inputs changed since the dataset was made, with an Update button.

    The inputs are those of the Build tab's job for this folder, or else of the dataset's recipe:
    the YAML file of settings that is saved in its folder.
    """

    finished = pyqtSignal(object)  # a JobResult

    def __init__(
        self, plugin: PluginContext, build_job_for: Callable[[Path], AlgorithmJob | None]
    ) -> None:
        super().__init__()
        self._plugin = plugin
        self._build_job_for = build_job_for
        self._worker = plugin.create_worker()
        self._folder: Path | None = None
        self._job_name = ""  # the name of the job that found the changes
        self.message = Banner()
        self.runner = JobRunner(plugin)
        self.confirmation = ConfirmationDialog(plugin, self)
        self.update_button = button(tr("Update"), self._update, "mActionRefresh")
        self._banner = row(self.message, self.update_button)
        self._banner.layout().setStretch(0, 1)  # type: ignore[union-attr]
        self._banner.hide()
        self.message.closed.connect(self._banner.hide)
        set_column_layout(self, self._banner, self.runner, margin=0)
        self._check_timer = plugin.timer(self, CHECK_DELAY_MS, self._check)
        self._layer_watcher = LayerWatcher(plugin, self._check_timer.start)
        plugin.on_close(lambda: self.set_dataset(None))

    def set_dataset(self, folder: Path | None) -> None:
        self._folder = folder
        self._stop()
        self._show_changes("", [])
        self._layer_watcher.watch([])
        if folder:
            self._check_timer.start()

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        if self._folder:
            self._check_timer.start()

    def _stop(self) -> None:
        self._check_timer.stop()
        self._worker.cancel()

    def _candidate_jobs(self) -> list[AlgorithmJob]:
        """Return the Build tab's job for this folder, if any, then a job for its own recipe."""
        if self._folder is None:
            return []
        recipe_job = AlgorithmJob("generate", self._plugin.processing_context())
        recipe_job.set_parameters(RECIPE=str(self._folder / RECIPE_NAME))
        return [job for job in (self._build_job_for(self._folder), recipe_job) if job]

    def _check(self) -> None:
        self._stop()
        if self._folder is None or self.runner.is_busy or not self.isVisible():
            return
        self._layer_watcher.watch(self._plugin.input_layers())
        host, recipe_readers = self._worker.new_host(), {}
        for job in self._candidate_jobs():
            with suppress(PatchmillError):
                recipe_readers[job.name] = job.recipe_reader(host)
        work = partial(_find_changes, recipe_readers, self._folder, host)
        self._worker.submit(
            work, lambda result: self._show_changes(*result), lambda _: self._show_changes("", [])
        )

    def _show_changes(self, job_name: str, changes: Sequence[str]) -> None:
        self._job_name = job_name
        text = tr("Since it was made: {}.").format("; ".join(map(dock_text, changes)))
        self.message.set_message(text if changes else "", WARNING)
        self._banner.setVisible(not self.message.isHidden())

    def _update(self) -> None:
        self._start(self._update_job(self._job_name))

    def update_with_shifts(self, shifts: Mapping[str, Sequence[float]], *, in_form: bool) -> None:
        """Update with a new `shift` for some label blocks, which the Build form may have taken."""
        job = self._update_job(self._job_name if in_form else "")
        if "RECIPE" in job.parameters:
            recipe = read_recipe(Path(job.parameters["RECIPE"]))
            blocks: dict[str, Any] = recipe.label_blocks
            blocks |= {key: replace(blocks[key], shift=tuple(shifts[key])) for key in shifts}
            _set_recipe(job, recipe.with_label_blocks(blocks))
        self._start(job)

    def _update_job(self, name: str) -> AlgorithmJob:
        """Return the Build tab's job if it has this name, or else that of the recipe."""
        *build_jobs, recipe_job = self._candidate_jobs()  # the form may have changed meanwhile
        job = next((job for job in build_jobs if job.name == name), recipe_job)
        job.set_parameters(IF_EXISTS=UPDATE)
        return job

    def _rerun_confirmed(self, job: AlgorithmJob, folder: Path, if_exists: str) -> None:
        """Rerun the job after the confirmation. With RESUME, write to the new `folder`."""
        job.set_parameters(IF_EXISTS=if_exists)
        if if_exists == RESUME and "RECIPE" in job.parameters:
            recipe = read_recipe(Path(job.parameters["RECIPE"]))
            _set_recipe(job, replace(recipe, writer=replace(recipe.writer, staging_dir=folder)))
        elif if_exists == RESUME:
            job.set_parameters(OUTPUT=str(folder))
        self._start(job)

    def _start(self, job: AlgorithmJob) -> None:
        self._stop()
        self._banner.hide()
        self.runner.start(job, self._on_finished)

    def _on_finished(self, result: JobResult) -> None:
        self._check_timer.start()
        if isinstance(result.error, DataLossError) and self._folder:
            self.confirmation.ask(
                result.error, self._folder, partial(self._rerun_confirmed, result.job)
            )
        else:
            self.finished.emit(result)


def _set_recipe(job: AlgorithmJob, recipe: Recipe) -> None:
    """Make a job run a changed recipe. The dataset's own is rewritten only if the run succeeds."""
    path = Path(QgsProcessingUtils.generateTempFilename(RECIPE_NAME))
    write_atomic(path, recipe.to_yaml(path.parent.resolve(), include_defaults=True))
    job.set_parameters(RECIPE=str(path))


def _find_changes(
    recipe_readers: dict[str, Callable[[], Recipe]], folder: Path, host: Host
) -> tuple[str, list[str]]:
    """Return the name of the first job that can update the dataset, and its pending changes."""
    for name, reader in recipe_readers.items():
        with suppress(PatchmillError):
            if (recipe := reader()).folder == folder.resolve():
                return name, pending_changes(recipe, host)
    return "", []
