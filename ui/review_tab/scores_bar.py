"""The dataset's last evaluation: it is read in the background, and its headline is shown."""

from __future__ import annotations

from datetime import datetime
from functools import partial

from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QWidget

from ...core.evaluation.stored import StoredEvaluation, evaluation_time
from ...core.review.table import PatchTable
from ..context import PluginContext
from ..widgets import controls
from ..widgets.basic import (
    WARNING,
    MessageLabel,
    PlainLabel,
    plain_tooltip,
    row,
    set_column_layout,
    tr,
)
from ..widgets.form import Form
from ..widgets.scores import ScoresView


class ScoresBar(QWidget):
    """It is hidden while there is no evaluation."""

    changed = pyqtSignal()  # `scores` has been read

    def __init__(self, plugin: PluginContext, form: Form) -> None:
        super().__init__()
        self._plugin, self._worker = plugin, plugin.create_worker()
        self._table: PatchTable | None = None
        self._time: datetime | None = None  # of the evaluation that was last read
        self._has_other_predictions = False
        self.scores: StoredEvaluation | None = None
        self.headline, self.warning, self.details = PlainLabel(), MessageLabel(), ScoresView()
        beside = form.register("predictions", controls.checkbox(tr("Predictions")))
        beside.setToolTip(tr("Show each patch's prediction and error to the right of its label"))
        first_row = row(self.headline, beside)
        first_row.layout().setStretch(0, 1)  # type: ignore[union-attr]
        set_column_layout(self, first_row, self.warning, margin=0)
        self.hide()

    def set_table(self, table: PatchTable | None) -> None:
        self._worker.cancel()
        if table is not self._table:
            self._show(None)
        self._table = table
        if table is not None:
            self._time = evaluation_time(table.folder)
            work = partial(StoredEvaluation.load, table)
            self._worker.submit(work, self._on_read, self._plugin.warn)

    def read_if_changed(self) -> None:
        if self._table is not None and evaluation_time(self._table.folder) != self._time:
            self.set_table(self._table)
        else:
            self._check_predictions()

    def check_patches(self) -> None:
        """Say if the scores are no longer those of the dataset as it is."""
        reason = ""
        if self.scores and self.scores.is_outdated:
            reason = tr("the dataset has changed")
        elif self._has_other_predictions:
            reason = tr("the predictions have changed")
        elif self.scores and self._table and self.scores.has_other_patches(self._table):
            reason = tr("patches have been rejected, restored or moved")
        text = tr("These scores are out of date: {}. Evaluate again in the Predict tab.")
        self.warning.set_message(reason and text.format(reason), WARNING)
        self.details.warning.set_message(self.warning.message, WARNING)

    def _on_read(self, scores: StoredEvaluation | None) -> None:
        self._show(scores)
        self.changed.emit()
        self._check_predictions()

    def _check_predictions(self) -> None:
        """Look in the background, since they can be a folder of thousands of files."""
        if self.scores and not self._worker.is_busy:
            work = self.scores.has_other_predictions
            self._worker.submit(work, self._on_predictions_checked, self._plugin.warn)

    def _on_predictions_checked(self, have_changed: bool) -> None:
        if have_changed != self._has_other_predictions:
            self._has_other_predictions = have_changed
            self.check_patches()

    def _show(self, stored: StoredEvaluation | None) -> None:
        self.scores, self._has_other_predictions = stored, False
        self.setVisible(bool(stored))
        self.details.set_scores(stored.text if stored else None)
        if stored:
            title, value, _ = stored.text.headline_rows[0]
            self.headline.setText(tr("{} on {}: {}").format(title, stored.scores["split"], value))
            tip = f"{stored.text.summary}\n{stored.time:%Y-%m-%d %H:%M}"
            self.headline.setToolTip(plain_tooltip(tip))
        self.check_patches()
