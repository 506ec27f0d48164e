"""The Evaluate page: scores predictions against the dataset's labels."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingUtils, QgsVectorLayer
from qgis.PyQt.QtCore import QUrl, pyqtSignal
from qgis.PyQt.QtGui import QDesktopServices

from ...core.dataset.split_lists import ALL_PATCHES, SPLITS
from ...core.errors import DatasetError, InputError, PatchmillError
from ...core.evaluation.run import ScoresText
from ...processing_provider.versions import POLYGON_LAYERS, RASTER_LAYERS
from ..context import RESULT_ROLE, ROLE_PROPERTY, PluginContext
from ..installing import ExtraOffer
from ..jobs import AlgorithmJob, IncompleteFormError, JobResult
from ..widgets import controls
from ..widgets.basic import button, tr
from ..widgets.form import Group, Rows
from ..widgets.layer_box import FieldBox, LayerBox, valid_layer_id
from ..widgets.scores import ScoresView
from .annotation_rows import AnnotationRows
from .facts import DatasetFacts
from .page import Page

SPLIT_CHOICES = (*reversed(SPLITS), ALL_PATCHES)


class EvaluatePage(Page):
    review_requested = pyqtSignal(object)  # the scored dataset's folder

    def __init__(self, plugin: PluginContext) -> None:
        super().__init__(plugin)
        form, rows, self.more = self.form, Rows(), Group(tr("More"), collapsed=True)
        self._scored_folder: Path | None = None
        self.report = ""
        reason = tr("Scoring objects needs pycocotools.")
        self.offer = ExtraOffer(plugin, "evaluate", reason, self._on_installed)
        self.layer_box = LayerBox(plugin, RASTER_LAYERS | POLYGON_LAYERS, tr("Choose a layer"))
        field, choose = FieldBox(self.layer_box), self.layer_box.choose_folder
        buttons = (
            self._browse_button(tr("Choose a file of predictions"), choose, is_folder=False),
            self._browse_button(
                tr("Choose a folder of label files or masks"), choose, is_folder=True
            ),
        )
        form.add(rows, "predictions", tr("Predictions"), self.layer_box.control, *buttons)
        tip = tr("The test split is the one that says how the model does on new ground.")
        form.add(
            rows, "split", tr("Split"), controls.choice({s: s for s in SPLIT_CHOICES}), tip=tip
        )
        tip = tr("The field that holds the class or the value. By default it is found by its name.")
        form.add(self.more.rows, "class_field", tr("Class field"), field.control, tip=tip)
        tip = tr("The dataset's class that a predicted one stands for.")
        match = controls.text(tr("roof=building, car=background"))
        form.add(self.more.rows, "match", tr("Match classes"), match, tip=tip)
        tip = tr("Otherwise ground without a prediction counts against the model.")
        predicted_only = controls.checkbox(tr("Score only predicted ground"))
        form.add(self.more.rows, "predicted_only", None, predicted_only, tip=tip)
        self._details = AnnotationRows(plugin, form, self.more.rows)
        form.widget("images").lineEdit().setPlaceholderText(tr("The dataset's patches"))
        self.scores = ScoresView()
        self.review_button = button(tr("Show in Review"), self._request_review)
        self.report_button = button(tr("Report"), self._open_report, "mIconHtml")
        self.run_button = button(tr("Evaluate"), self.run, "mActionStart")
        parts = [self.offer, rows, self.more, self.scores]
        self._lay_out(parts, self.review_button, self.report_button, None, self.run_button)
        self.clear_result()
        self.refresh()

    def run(self) -> None:
        self._start(self._job, self._show_scores)

    def set_facts(self, facts: DatasetFacts | None) -> None:
        if facts is None or facts.labels_folder != self._scored_folder:
            self.clear_result()
        super().set_facts(facts)

    def refresh(self, changed: str = "") -> None:
        self.form.show("class_field", isinstance(self.layer_box.layer, QgsVectorLayer))
        self.form.show("split", self.facts is None or self.facts.is_split)
        for name in ("images", "classes"):
            self.form.show(name, self.layer_box.folder)
        self._check_packages()

    def clear_result(self) -> None:
        super().clear_result()
        self.scores.set_scores(None)
        self.review_button.setEnabled(False)
        self.report_button.setEnabled(False)

    def use_layer(self, layer: Any) -> None:
        self.layer_box.set_layer(layer)
        self.clear_result()

    def _check_packages(self) -> bool:
        return self.offer.check(is_needed=bool(self.facts and self.facts.task.has_objects))

    def _job(self) -> AlgorithmJob:
        facts, box = self._require_facts(), self.layer_box
        if facts.labels_folder is None:
            raise DatasetError(tr("Choose the dataset itself above, in place of its export."))
        if box.layer is None and not box.folder:
            raise IncompleteFormError(tr("Choose the predictions: a layer, a file or a folder."))
        if not self._check_packages():
            raise IncompleteFormError(tr("Install pycocotools first, with the button above."))
        job = AlgorithmJob("evaluate", self._plugin.processing_context())
        job.set_parameters(
            DATASET=str(facts.labels_folder),
            PREDICTIONS=box.folder or valid_layer_id(box.layer),
            REPORT=QgsProcessingUtils.generateTempFilename("evaluation.html"),
            **self.form.parameters("split", "class_field", "match", "predicted_only"),
        )
        self._details.fill_job(job)
        return job

    def _show_scores(self, result: JobResult) -> None:
        self._scored_folder = Path(result.job.parameters["DATASET"])
        self.report = result.outputs["REPORT"]
        self.scores.set_scores(ScoresText(**result.outputs["TEXT"]))
        self.review_button.setEnabled(True)
        self.report_button.setEnabled(True)

    def _show_error(self, error: PatchmillError) -> None:
        super()._show_error(error)
        if isinstance(error, InputError) and not isinstance(error, IncompleteFormError):
            self.more.setCollapsed(False)  # the remedy is often there

    def _on_installed(self) -> None:
        self._check_packages()
        self.clear_result()

    def _request_review(self) -> None:
        layer = self.layer_box.layer
        if layer is not None and layer.customProperty(ROLE_PROPERTY) == RESULT_ROLE:
            self._plugin.hide_layer(layer)  # it would cover the mistakes
        self.review_requested.emit(self._scored_folder)

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(self.report))
