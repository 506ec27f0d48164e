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
from ...core.cut.losses import LossError
from ...core.errors import PatchmillError
from ...core.files import write_whole
from ...core.host import Host
from ...core.recipe import RESUME, UPDATE, Recipe, read_recipe
from ...processing_provider.host import DockFeedback, QgisHost
from ..consent import Consent, Question
from ..desk import Desk
from ..layer_box import LayerWatch
from ..running import Job, Outcome, Runner
from ..widgets import WARNING, Note, button, delayed, fill, row, tr

EDITING_PAUSE = 400  # milliseconds


class Freshness(QWidget):
    """It goes by the Build tab's job if that is for this folder, else by the dataset's recipe."""

    starting = pyqtSignal()
    ended = pyqtSignal(object)  # an Outcome

    def __init__(self, desk: Desk, form_job: Callable[[Path], Job | None]) -> None:
        super().__init__()
        self._desk, self._form_job, self._lane = desk, form_job, desk.lane()
        self._folder: Path | None = None
        self._feedback = DockFeedback()
        self._chosen = ""  # the name of the job that found the changes
        self.note, self.runner, self.consent = Note(), Runner(desk), Consent(desk, self)
        self.update_button = button(tr("Update"), self._update, "mActionRefresh")
        self._offer = row(self.note, self.update_button)
        self._offer.layout().setStretch(0, 1)  # type: ignore[union-attr]
        self._offer.hide()
        fill(self, self._offer, self.runner, margin=0)
        self._soon = delayed(self, EDITING_PAUSE, self._check)
        self._watch = LayerWatch(desk, self._soon.start)
        desk.on_close(lambda: self.follow(None))

    @property
    def is_busy(self) -> bool:
        return self._lane.is_busy or self._soon.isActive() or self.runner.is_busy

    def follow(self, folder: Path | None) -> None:
        self._folder = folder
        self._stop()
        self._take("", [])
        self._watch.watch([])
        if folder:
            self._soon.start()

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        if self._folder:
            self._soon.start()

    def _stop(self) -> None:
        self._soon.stop()
        self._feedback.cancel()
        self._lane.cancel()

    def _jobs(self) -> list[Job]:
        if self._folder is None:
            return []
        own = Job("generate", self._desk.context(), {"RECIPE": str(self._folder / RECIPE_NAME)})
        return [job for job in (self._form_job(self._folder), own) if job]

    def _check(self) -> None:
        self._stop()
        if self._folder is None or self.runner.is_busy or not self.isVisible():
            return
        self._watch.watch(self._desk.layers())
        self._feedback = DockFeedback()
        host, readers = QgisHost(self._feedback), {}
        for job in self._jobs():
            with suppress(PatchmillError):
                readers[job.name] = job.algorithm.recipe(
                    job.algorithm.given(job.values(), job.context), host
                )
        work = partial(_first_answer, readers, self._folder, host)
        self._lane.submit(work, lambda found: self._take(*found), lambda _: self._take("", []))

    def _take(self, chosen: str, causes: Sequence[str]) -> None:
        self._chosen = chosen
        self.note.say(
            tr("Since it was made: {}.").format("; ".join(causes)) if causes else "", WARNING
        )
        self._offer.setVisible(bool(causes))

    def _update(self) -> None:
        *others, own = self._jobs()  # the form's may have come or gone since the check
        job = next((job for job in others if job.name == self._chosen), own)
        job.give(IF_EXISTS=UPDATE)
        self._start(job)

    def _go_ahead(self, job: Job, folder: Path, if_exists: str) -> None:
        job.give(IF_EXISTS=if_exists)
        if if_exists == RESUME and "RECIPE" in job.parameters:
            recipe = read_recipe(Path(job.parameters["RECIPE"]))
            recipe = replace(recipe, writer=replace(recipe.writer, staging_dir=folder))
            path = Path(QgsProcessingUtils.generateTempFilename(RECIPE_NAME))
            write_whole(path, recipe.to_yaml(path.parent.resolve(), in_full=True))
            job.give(RECIPE=str(path))
        elif if_exists == RESUME:
            job.give(OUTPUT=str(folder))
        self._start(job)

    def _start(self, job: Job) -> None:
        self._stop()
        self._offer.hide()
        self.starting.emit()
        self.runner.start(job, self._end)

    def _end(self, outcome: Outcome) -> None:
        self._soon.start()
        if isinstance(outcome.error, LossError) and self._folder:
            go_ahead = partial(self._go_ahead, outcome.job)
            self.consent.ask(Question.of(outcome.error), self._folder, go_ahead)
        else:
            self.ended.emit(outcome)


def _first_answer(
    readers: dict[str, Callable[[], Recipe]], folder: Path, host: Host, _: Host
) -> tuple[str, list[str]]:
    """A job that cannot be planned, or that an update could not follow, has no say."""
    for name, read in readers.items():
        with suppress(PatchmillError):
            if (recipe := read()).folder == folder.resolve():
                return name, pending_changes(recipe, host)
    return "", []
