"""Noticing that a dataset's inputs have changed, and offering to update it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingUtils
from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QWidget

from ...core.cut.folder import RECIPE_NAME
from ...core.cut.generate import pending_changes
from ...core.cut.losses import DataLossError
from ...core.errors import PatchmillError
from ...core.files import write_atomic
from ...core.host import Host
from ...core.recipe import RESUME, UPDATE, Recipe, read_recipe
from ...processing_provider.host import DockFeedback, QgisHost
from ..confirmation import Confirmation, ConfirmationDialog
from ..context import PluginContext
from ..jobs import AlgorithmJob, JobResult, JobRunner
from ..widgets.basic import (
    WARNING,
    MessageLabel,
    button,
    row,
    set_column_layout,
    single_shot_timer,
    tr,
)
from ..widgets.layer_box import LayerWatcher

CHECK_DELAY_MS = 400  # milliseconds


class UpdateBanner(QWidget):
    """It goes by the Build tab's job if that is for this folder, else by the dataset's recipe."""

    starting = pyqtSignal()
    finished = pyqtSignal(object)  # an Outcome

    def __init__(
        self, desk: PluginContext, form_job: Callable[[Path], AlgorithmJob | None]
    ) -> None:
        super().__init__()
        self._desk, self._form_job, self._worker = desk, form_job, desk.create_worker()
        self._folder: Path | None = None
        self._feedback = DockFeedback()
        self._job_name = ""  # the name of the job that found the changes
        self.note, self.runner, self.confirmation = (
            MessageLabel(),
            JobRunner(desk),
            ConfirmationDialog(desk, self),
        )
        self.update_button = button(tr("Update"), self._update, "mActionRefresh")
        self._banner = row(self.note, self.update_button)
        self._banner.layout().setStretch(0, 1)  # type: ignore[union-attr]
        self._banner.hide()
        set_column_layout(self, self._banner, self.runner, margin=0)
        self._check_timer = single_shot_timer(self, CHECK_DELAY_MS, self._check)
        self._watcher = LayerWatcher(desk, self._check_timer.start)
        desk.on_close(lambda: self.set_dataset(None))

    @property
    def is_busy(self) -> bool:
        return self._worker.is_busy or self._check_timer.isActive() or self.runner.is_busy

    def set_dataset(self, folder: Path | None) -> None:
        self._folder = folder
        self._stop()
        self._show_changes("", [])
        self._watcher.watch([])
        if folder:
            self._check_timer.start()

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        if self._folder:
            self._check_timer.start()

    def _stop(self) -> None:
        self._check_timer.stop()
        self._feedback.cancel()
        self._worker.cancel()

    def _jobs(self) -> list[AlgorithmJob]:
        if self._folder is None:
            return []
        own = AlgorithmJob(
            "generate", self._desk.processing_context(), {"RECIPE": str(self._folder / RECIPE_NAME)}
        )
        return [job for job in (self._form_job(self._folder), own) if job]

    def _check(self) -> None:
        self._stop()
        if self._folder is None or self.runner.is_busy or not self.isVisible():
            return
        self._watcher.watch(self._desk.input_layers())
        self._feedback = DockFeedback()
        host, readers = QgisHost(self._feedback), {}
        for job in self._jobs():
            with suppress(PatchmillError):
                readers[job.name] = job.algorithm.recipe(
                    job.algorithm.parameter_values(job.values(), job.context), host
                )
        work = partial(_find_changes, readers, self._folder, host)
        self._worker.submit(
            work, lambda found: self._show_changes(*found), lambda _: self._show_changes("", [])
        )

    def _show_changes(self, chosen: str, causes: Sequence[str]) -> None:
        self._job_name = chosen
        self.note.set_message(
            tr("Since it was made: {}.").format("; ".join(causes)) if causes else "", WARNING
        )
        self._banner.setVisible(bool(causes))

    def _update(self) -> None:
        *others, own = self._jobs()  # the form's may have come or gone since the check
        job = next((job for job in others if job.name == self._job_name), own)
        job.set_parameters(IF_EXISTS=UPDATE)
        self._start(job)

    def _on_confirmed(self, job: AlgorithmJob, folder: Path, if_exists: str) -> None:
        job.set_parameters(IF_EXISTS=if_exists)
        if if_exists == RESUME and "RECIPE" in job.parameters:
            recipe = read_recipe(Path(job.parameters["RECIPE"]))
            recipe = replace(recipe, writer=replace(recipe.writer, staging_dir=folder))
            path = Path(QgsProcessingUtils.generateTempFilename(RECIPE_NAME))
            write_atomic(path, recipe.to_yaml(path.parent.resolve(), include_defaults=True))
            job.set_parameters(RECIPE=str(path))
        elif if_exists == RESUME:
            job.set_parameters(OUTPUT=str(folder))
        self._start(job)

    def _start(self, job: AlgorithmJob) -> None:
        self._stop()
        self._banner.hide()
        self.starting.emit()
        self.runner.start(job, self._on_finished)

    def _on_finished(self, outcome: JobResult) -> None:
        self._check_timer.start()
        if isinstance(outcome.error, DataLossError) and self._folder:
            go_ahead = partial(self._on_confirmed, outcome.job)
            self.confirmation.ask(Confirmation.from_error(outcome.error), self._folder, go_ahead)
        else:
            self.finished.emit(outcome)


def _find_changes(
    readers: dict[str, Callable[[], Recipe]], folder: Path, host: Host, _: Host
) -> tuple[str, list[str]]:
    """A job that cannot be planned, or that an update could not follow, has no say."""
    for name, read in readers.items():
        with suppress(PatchmillError):
            if (recipe := read()).folder == folder.resolve():
                return name, pending_changes(recipe, host)
    return "", []
