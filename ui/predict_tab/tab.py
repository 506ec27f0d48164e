"""The Predict tab: a dataset, and the pages that use it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from qgis.PyQt.QtCore import pyqtSignal
from qgis.PyQt.QtWidgets import QTabWidget, QWidget

from ...core.review.colours import Colour
from ..build_tab.tab import BuildTab
from ..context import PluginContext
from ..review_tab.tab import ReviewTab
from ..widgets.basic import set_column_layout, set_tab_order, tr
from ..widgets.form import FolderRow, Form, Rows
from .baseline_page import BaselinePage
from .draft_page import DraftPage
from .evaluate_page import EvaluatePage
from .facts import DatasetFacts
from .import_page import ImportPage
from .model_page import ModelPage


class PredictTab(QWidget):
    """Its dataset is the one that is open in Review, until the user chooses another."""

    review_requested = pyqtSignal(object)  # a scored dataset's folder

    def __init__(self, plugin: PluginContext, build: BuildTab, review: ReviewTab) -> None:
        super().__init__()
        self._plugin, self._review, self._worker = plugin, review, plugin.create_worker()
        self.form, rows = Form(self), Rows()
        title = tr("The dataset or export that the model was trained on")
        self.dataset = FolderRow(plugin, self.form, rows, "dataset", title, tr("Dataset"))
        self.form.widget("dataset").lineEdit().setPlaceholderText(
            tr("What the model was trained on")
        )
        self.message = rows.add_message()
        self.model = ModelPage(plugin, self._label_colours)
        self.importing = ImportPage(plugin, self._label_colours)
        self.evaluate = EvaluatePage(plugin)
        self.baseline = BaselinePage(plugin, self._label_colours)
        self.draft = DraftPage(plugin, build)
        titles = {
            self.model: tr("Model"),
            self.baseline: tr("Baseline"),
            self.draft: tr("Draft"),
            self.importing: tr("Import"),
            self.evaluate: tr("Evaluate"),
        }
        self._pages = list(titles)
        self.forms = {
            "dataset": self.form,
            "model": self.model.form,
            "area": self.model.area.form,
            "import": self.importing.form,
            "evaluate": self.evaluate.form,
            "baseline": self.baseline.form,
            "draft": self.draft.form,
        }
        self.pages = QTabWidget()
        for page, name in titles.items():
            self.pages.addTab(page, name)
            page.runner.starting.connect(review.finish_saving)
            plugin.connect(plugin.project.homePathChanged, page.refresh)
        set_column_layout(self, rows, self.pages)

        self._read_timer = plugin.timer(self, 300, self._read_dataset)
        self.form.changed.connect(lambda _: self._on_dataset_changed())
        self.draft.visibility_changed.connect(review.set_drafting)
        review.opened.connect(self._follow_review)
        self.pages.currentChanged.connect(lambda index: set_tab_order(self._pages[index]))
        for page in (self.model, self.importing):
            page.layer_added.connect(self.evaluate.use_layer)
        for scoring_page in (self.evaluate, self.baseline):
            scoring_page.review_requested.connect(self.review_requested)

    def run_baseline(self, folder: Path) -> None:
        """Show the Baseline page, and run it once the dataset in `folder` has been read."""
        self.pages.setCurrentWidget(self.baseline)
        if self.dataset.folder != folder:
            self.dataset.choose(folder)
        self._read_timer.stop()
        self._read_dataset(then=self.baseline.run_if_idle)

    def state(self) -> dict[str, Any]:
        return {name: form.state() for name, form in self.forms.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.model.remove_trial()
        for name, form in self.forms.items():
            form.restore(state.get(name) or {})
        for page in self._pages:
            page.clear_result()

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self._read_dataset()  # it may have been made anew since

    def _follow_review(self) -> None:
        if (table := self._review.table) is not None:
            with self.form.batch(notify=False):
                self.dataset.suggest(table.folder)
            self._on_dataset_changed()

    def _on_dataset_changed(self) -> None:
        self._worker.cancel()
        facts = self.model.facts
        if facts and not (self.dataset.is_set and facts.folder == self.dataset.folder):
            self._set_facts(None)
        if self.isVisible():
            self._read_timer.start()

    def _read_dataset(self, then: Callable[[], None] = lambda: None) -> None:
        def on_read(facts: DatasetFacts) -> None:
            self._set_facts(facts)
            then()

        self._worker.cancel()
        self.message.set_message()
        if self.dataset.is_set:
            work = partial(DatasetFacts.read, self.dataset.folder, self._worker.new_host())
            self._worker.submit(work, on_read, self._on_read_failed)

    def _on_read_failed(self, error: Exception) -> None:
        self._set_facts(None)
        self.message.set_message(error)

    def _set_facts(self, facts: DatasetFacts | None) -> None:
        for page in self._pages:
            page.set_facts(facts)

    def _label_colours(self) -> dict[str, Colour]:
        facts, table = self.model.facts, self._review.table
        is_open = facts and table is not None and table.folder == facts.labels_folder
        return self._review.class_colours if is_open else {}
