"""The Mend page: has a model look for faulty labels, and shows them as a queue."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.PyQt.QtWidgets import QWidget

from ...core.audit.label_fault import FALSE_FLAGS, FAULT_KINDS, LabelFault
from ...core.errors import PatchmillError
from ...core.review.table import PatchTable
from ...processing_provider.bridge.features import crs_to_string, to_python_value, to_shapely
from ...processing_provider.versions import POLYGON_LAYERS, RASTER_LAYERS
from ..build_tab.tab import BuildTab
from ..context import PluginContext
from ..installing import BaselineOffer
from ..jobs import AlgorithmJob, JobResult, JobRunner
from ..widgets.basic import HINT, MessageLabel, PlainLabel, button, row, set_column_layout, tr
from ..widgets.layer_box import LayerBox, valid_layer_id
from .fault_queue import FaultQueue


class MendPage(QWidget):
    def __init__(self, plugin: PluginContext, build: BuildTab) -> None:
        super().__init__()
        self._plugin = plugin
        self._folder: Path | None = None  # the dataset that the queue is about
        self.layer_box = LayerBox(plugin, RASTER_LAYERS | POLYGON_LAYERS, tr("The baseline"))
        self.layer_box.setAccessibleName(tr("Predictions"))
        self.layer_box.setToolTip(tr("The predictions to compare the labels with"))
        self.message = MessageLabel()
        self.offer = BaselineOffer(plugin, self.message.set_message)
        self.run_button = button(tr("Find Faults"), self._run, "mActionStart")
        self.queue = FaultQueue(plugin, build, self.message)
        self.caution = PlainLabel(tr(FALSE_FLAGS))
        buttons = row(self.layer_box, self.run_button)
        self.runner = JobRunner(plugin, replaces=buttons)
        parts = self.offer, buttons, self.runner, self.caution, self.queue, self.message
        set_column_layout(self, *parts, margin=4).setStretch(4, 1)
        self.layer_box.changed.connect(self._check_packages)

    def set_table(self, table: PatchTable | None) -> None:
        """Keep the queue while the same dataset is opened again, as after an update."""
        if table is not None and table.folder != self._folder:
            self._folder = table.folder
            self.runner.abandon()
            self.queue.set_faults([])
            self.message.set_message()
        self.queue.table = table

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        self._check_packages()

    def _check_packages(self) -> None:
        self.offer.check(is_needed=self.layer_box.layer is None)

    def _run(self) -> None:
        job, layer = AlgorithmJob("audit", self._plugin.processing_context()), self.layer_box.layer
        job.set_parameters(DATASET=str(self._folder), OUTPUT="memory:")
        try:
            if layer is None:
                self.offer.require()
                job.set_parameters(BASELINE=True)
            else:
                job.set_parameters(PREDICTIONS=valid_layer_id(layer))
        except PatchmillError as error:
            self.message.set_message(error)
        else:
            self.message.set_message()
            self.runner.start(job, self._on_finished)

    def _on_finished(self, result: JobResult) -> None:
        if result.error:
            self.message.set_message("" if result.is_cancelled else result.error)
            return
        faults = _read_faults(result.job.context.takeResultLayer(result.outputs["OUTPUT"]))
        if faults:
            self._plugin.hide_predictions(self.layer_box.layer)
        else:
            self.message.set_message(tr("No label looks faulty."), HINT)
        self.queue.set_faults(faults)


def _read_faults(findings: Any) -> list[LabelFault]:
    """Return the label faults in the audit's layer, likeliest first."""
    kinds, names = {kind.key for kind in FAULT_KINDS}, findings.fields().names()
    crs, faults = crs_to_string(findings.crs()) or "", []
    for feature in findings.getFeatures():
        if feature["kind"] in kinds:
            record = dict(zip(names, map(to_python_value, feature.attributes()), strict=True))
            faults.append(LabelFault.from_record(record, to_shapely(feature.geometry()), crs))
    return sorted(faults, key=lambda fault: -fault.score)
