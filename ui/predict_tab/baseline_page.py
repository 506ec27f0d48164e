"""The Baseline page: one button that trains a small model, maps the area and scores the map."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from qgis.PyQt.QtCore import pyqtSignal

from ...core.baseline.settings import BASELINE
from ...core.errors import DatasetError
from ...core.evaluation.baseline_predictions import TO_BEAT
from ...core.evaluation.run import ScoresText
from ...core.prediction.settings import RASTER_SUFFIXES
from ...core.review.colours import Colour
from ..context import PluginContext
from ..installing import BaselineOffer
from ..jobs import AlgorithmJob, JobResult
from ..widgets.basic import HINT, MessageLabel, PlainLabel, button, tr
from ..widgets.form import FileRow, Rows
from ..widgets.scores import ScoresView
from .facts import DatasetFacts
from .page import WritingPage


class BaselinePage(WritingPage):
    review_requested = pyqtSignal(object)  # the scored dataset's folder

    def __init__(self, plugin: PluginContext, colours: Callable[[], dict[str, Colour]]) -> None:
        super().__init__(plugin, colours)
        rows, self._scored_folder = Rows(), Path()
        self.offer = BaselineOffer(plugin, self.clear_result)
        self.purpose = PlainLabel()
        self.output = FileRow(plugin, self.form, rows, "output", tr("The baseline's map"))
        self.verdict, self.scores = MessageLabel(), ScoresView()
        self.review_button = button(tr("Show in Review"), self._request_review)
        self.run_button = button(tr("Run Baseline"), self.run, "mActionStart")
        parts = [self.purpose, self.offer, rows, self.verdict, self.scores]
        self._lay_out(parts, self.review_button, None, self.replace_button, self.run_button)
        self.clear_result()
        self.refresh()

    def set_facts(self, facts: DatasetFacts | None) -> None:
        if self.facts and (facts is None or facts.folder != self.facts.folder):
            self.clear_result()
        super().set_facts(facts)

    def refresh(self, changed: str = "") -> None:
        has_objects = bool(self.facts and self.facts.task.has_objects)
        self.purpose.setText(
            tr("The baseline finds no objects. It can check their labels, under Mend in Review.")
            if has_objects
            else tr(
                "Trains a small model on the train split, maps the dataset's area with it, and "
                "scores it on the test split. It needs no graphics card."
            )
        )
        self.run_button.setEnabled(not has_objects)
        with self.form.batch(notify=False):
            self.output.suggest(self._plugin.unused_path(f"{BASELINE}_predictions", self._suffix))

    def run_if_idle(self) -> None:
        if not self.runner.is_busy:
            self.run()

    def clear_result(self) -> None:
        super().clear_result()
        self.verdict.set_message()
        self.scores.set_scores(None)
        self.review_button.setEnabled(False)

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self.offer.check()

    @property
    def _suffix(self) -> str:
        """The output's suffix. It has none if it is a folder, with a map of each site."""
        return "" if self.facts and self.facts.has_sites else RASTER_SUFFIXES[0]

    def _output_path(self) -> Path:
        return self.output.path_with(self._suffix, RASTER_SUFFIXES)

    def _job(self) -> AlgorithmJob:
        if (folder := self._require_facts().labels_folder) is None:
            raise DatasetError(tr("Choose the dataset itself above, in place of its export."))
        self.offer.require()
        return self._baseline_job("predict", folder)

    def _baseline_job(self, algorithm: str, folder: Path) -> AlgorithmJob:
        job = AlgorithmJob(algorithm, self._plugin.processing_context())
        job.set_parameters(DATASET=str(folder), BASELINE=True)
        return job

    def _show_result(self, result: JobResult) -> None:
        super()._show_result(result)
        self.message.set_message(tr("The map is ready. Scoring it…"), HINT)
        self._scored_folder = Path(result.job.parameters["DATASET"])
        job = self._baseline_job("evaluate", self._scored_folder)
        self.runner.start(job, lambda scored: self._on_finished(self._show_scores, scored))

    def _show_scores(self, result: JobResult) -> None:
        text = ScoresText(**result.outputs["TEXT"])
        title, value, _ = text.headline_rows[0]
        if result.outputs["SCORES"]["baseline"]["to_beat"]:
            verdict = tr("{} on the test split: {}. This is {}.").format(title, value, tr(TO_BEAT))
            self.verdict.set_message(verdict, HINT)
            text = text._replace(notes=[note for note in text.notes if TO_BEAT not in note])
        self.scores.set_scores(text)
        self.message.set_message()
        self.review_button.setEnabled(True)

    def _request_review(self) -> None:
        self._plugin.hide_predictions()
        self.review_requested.emit(self._scored_folder)
