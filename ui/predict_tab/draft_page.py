"""The Draft page: puts the predictions in a block into the label layer, to be corrected."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from qgis.core import QgsProcessingUtils, QgsVectorLayer
from qgis.PyQt.QtCore import Qt, pyqtSignal

from ...core.errors import InputError, PatchmillError
from ...core.evaluation.classes import parse_matches
from ...core.labels.classes import normalise
from ...core.tasks.registry import TASKS
from ...processing_provider.versions import POLYGON_LAYERS, RASTER_LAYERS
from ..build_tab.label_layer import list_class
from ..build_tab.snapping import snap_to_grid
from ..build_tab.tab import BuildTab
from ..context import PluginContext
from ..installing import BaselineOffer
from ..jobs import AlgorithmJob, IncompleteFormError, JobResult
from ..label_editing.class_values import UnknownClassError
from ..label_editing.draft_request import DraftedBlock, DraftRequest
from ..label_editing.predicted import guess_class_field
from ..widgets import controls
from ..widgets.basic import HINT, PlainLabel, dock_text, tr
from ..widgets.draw_tool import DrawTool
from ..widgets.form import Rows
from ..widgets.layer_box import FieldBox, LayerBox, valid_layer_id
from .draft_blocks import DraftBlocks
from .page import Page

EDGE_POINTS = 4  # added to each edge of a block, which projecting may bend


class DraftPage(Page):
    """Drafts go into the Build tab's label layer."""

    visibility_changed = pyqtSignal(bool)

    def __init__(self, plugin: PluginContext, build: BuildTab) -> None:
        super().__init__(plugin)
        form, rows = self.form, Rows()
        self._build, self._worker = build, plugin.create_worker()
        self.offer = BaselineOffer(plugin, self.clear_result)
        purpose = tr(
            "Draw a block, and its predictions go into the label layer as drafts. Correct them, "
            "then accept the block. Until then a model learns nothing there."
        )
        self.layer_box = LayerBox(plugin, RASTER_LAYERS | POLYGON_LAYERS, tr("The baseline"))
        field, self.target_name = FieldBox(self.layer_box), PlainLabel()
        form.add(rows, "predictions", tr("From"), self.layer_box.control)
        form.add(rows, "class_field", tr("Class field"), field.control)
        tip = tr("The labels' class that a predicted one stands for. It may be a new one.")
        match = controls.text(tr("roof=building, car=background"))
        form.add(rows, "match", tr("Match classes"), match, tip=tip)
        rows.add(tr("Into"), self.target_name)
        draw_tool = partial(DrawTool, plugin, on_drawn=self._draft)
        self.rectangle_tool = draw_tool(tr("Draft a rectangular block"), is_rectangle=True)
        self.polygon_tool = draw_tool(tr("Draft a block of any shape"), is_rectangle=False)
        draw_button = self.rectangle_tool.toggle_button
        draw_button.setText(tr("Draw a Block"))
        draw_button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        draw_button.setAutoRaise(False)
        self.blocks = DraftBlocks(plugin, build, self.message)
        tools = draw_button, self.polygon_tool.toggle_button
        self._lay_out([PlainLabel(purpose), self.offer, rows, self.blocks], *tools, None)
        self.refresh()

    def refresh(self, changed: str = "") -> None:
        layer, labels = self.layer_box.layer, self._build.labels.box.layer
        is_vector = isinstance(layer, QgsVectorLayer)
        with self.form.batch(notify=False):
            self.form.show("class_field", is_vector)
            if is_vector and changed == "predictions":
                self.form["class_field"] = guess_class_field(layer, self._build.form["field"])
        self.offer.check(is_needed=layer is None)
        name = tr("No layer") if labels is None else labels.name()
        self.target_name.setText(tr("{} (the labels in Build)").format(name))

    def clear_result(self) -> None:
        super().clear_result()
        self._worker.cancel()

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self.visibility_changed.emit(True)
        self.refresh()

    def hideEvent(self, event: Any) -> None:
        super().hideEvent(event)
        self.visibility_changed.emit(False)
        self.rectangle_tool.stop()
        self.polygon_tool.stop()

    def _draft(self, shape: Any) -> None:
        self.clear_result()
        if self._build.form["snap_blocks"]:
            with suppress(InputError):  # a block may be drafted where there is no grid yet
                shape = snap_to_grid(self._plugin, shape, self._build.completeness.estimate, ())
        self._attempt(partial(self._draft_block, shape.densifyByCount(EDGE_POINTS)))

    def _attempt(self, action: Callable[[], Any]) -> None:
        try:
            action()
        except PatchmillError as error:
            self._show_error(error)

    def _draft_block(self, block: Any) -> None:
        request = self._request(block)
        request.check()
        if (layer := self.layer_box.layer) is None:
            self._start(partial(self._baseline_job, request), partial(self._on_predicted, request))
        elif layer.id() == request.layer_id:
            raise InputError(tr("{} is the label layer. Choose predictions.").format(layer.name()))
        else:
            self._read(request, layer, self.form.value_if_shown("class_field"))

    def _request(self, block: Any) -> DraftRequest:
        build, layers = self._build, self._build.labels.layers
        task = TASKS[build.form["task"]]
        if not (layers and isinstance(layers[0], QgsVectorLayer)):
            raise IncompleteFormError(tr("Choose or make a layer of labels in Build first."))
        if not task.has_classes:
            raise InputError(tr("Drafts have classes, but the task in Build predicts numbers."))
        if len(layers) > 1:
            raise InputError(tr("Drafts need one layer of changes, not labels before and after."))
        return DraftRequest(
            self._plugin,
            block,
            self._plugin.crs,
            valid_layer_id(layers[0]),
            build.form.value_if_shown("field"),
            self._shift(layers[0]),
            task.has_objects,
            parse_matches(controls.split_list(self.form["match"])),
            self.facts.labels if self.facts else None,
        )

    def _shift(self, layer: Any) -> Sequence[float]:
        """Return the labels' shift in Build or, if it was made elsewhere, in their dataset."""
        build, dataset = self._build, self.facts and self.facts.labels
        if shift := build.shift.value():
            return shift
        is_elsewhere = dataset and not dataset.is_built_by(build) and layer in dataset.layers(build)
        return dataset.shift if dataset and is_elsewhere else ()

    def _baseline_job(self, request: DraftRequest) -> AlgorithmJob:
        facts, job = (
            self._require_facts(),
            AlgorithmJob("predict", self._plugin.processing_context()),
        )
        self.offer.require()
        output = QgsProcessingUtils.generateTempFilename("drafts.gpkg")
        job.set_parameters(DATASET=str(facts.folder), BASELINE=True, OUTPUT=output)
        job.set_area([request.block], request.crs)
        return job

    def _on_predicted(self, request: DraftRequest, result: JobResult) -> None:
        layer = QgsVectorLayer(result.outputs["OUTPUT"], tr("The baseline"))
        self._attempt(partial(self._read, request, layer, guess_class_field(layer, None)))

    def _read(self, request: DraftRequest, predictions: Any, field: str | None) -> None:
        work, crs = request.prepare(predictions, field), predictions.crs()
        self.message.set_message(tr("Drafting…"), HINT)
        self._worker.submit(
            work,
            lambda drafted: self._attempt(partial(self._add, request, crs, drafted)),
            self._show_error,
        )

    def _add(self, request: DraftRequest, crs: Any, drafted: DraftedBlock) -> None:
        target = request.target(crs)
        target.add_block(drafted.outline, drafted.drafts)
        values = {normalise(value) for _, own in drafted.drafts for value in own.values()}
        for value in sorted(filter(None, values)):  # a class may be new to the layer's legend
            list_class(target.layer, request.field or "", value, value)
        self.blocks.choose_newest()
        self._plugin.hide_predictions(self.layer_box.layer)
        by_class = (f"{name} ({n:,})" for name, n in drafted.counts.most_common())
        counts = ", ".join(by_class) if request.field else f"{len(drafted.drafts):,}"
        found = (
            tr("Drafted: {}.").format(counts)
            if drafted.drafts
            else tr("Nothing new is predicted here.")
        )
        advice = tr("Correct the drafts and add what they miss. Then accept the block.")
        if any(request.shift):
            advice += " " + tr(
                "They lie off the imagery by the labels' shift, as your own labels do. Do not "
                "move them onto it."
            )
        self.message.set_message(f"{found} {advice}", HINT)

    def _show_error(self, error: PatchmillError) -> None:
        advice = tr(
            "Under Match classes, say which class each is, or that it is background, as "
            "predicted=class. Then draw the block again."
        )
        needs_match = isinstance(error, UnknownClassError)
        self.message.set_message([dock_text(error), advice] if needs_match else error)
