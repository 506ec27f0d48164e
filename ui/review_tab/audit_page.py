"""The Audit page: runs the audit, and shows its findings in a list and on the map."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from typing import Any, cast

from qgis.core import QgsGeometry, QgsProcessingUtils
from qgis.PyQt.QtCore import Qt, QUrl, pyqtSignal
from qgis.PyQt.QtGui import QDesktopServices
from qgis.PyQt.QtWidgets import QTreeWidget, QTreeWidgetItem, QWidget

from ...core.audit.findings import FindingKind
from ...processing_provider.styling.footprints import findings_renderer, outline_selection
from ..context import PluginContext
from ..jobs import AlgorithmJob, JobResult, JobRunner
from ..memory_layers import mark_display_only
from ..widgets.basic import (
    HINT,
    MessageLabel,
    PlainLabel,
    button,
    icon,
    plain_tooltip,
    row,
    set_column_layout,
    tr,
)
from .footprints import REVIEW_ROLE
from .map_layers import DatasetLayers

FEATURE_ROLE = Qt.ItemDataRole.UserRole  # the item data that holds the IDs of a row's findings


class AuditPage(QWidget):
    finding_selected = pyqtSignal(list)  # the names of a finding's patches
    shift_accepted = pyqtSignal(object)  # the new `shift` of each label block that needs one

    def __init__(self, plugin: PluginContext, map_layers: DatasetLayers) -> None:
        super().__init__()
        self._plugin, self._map_layers = plugin, map_layers
        self._folder: Path | None = None
        self._layer_id = self.report = ""
        self._patch_names: dict[int, list[str]] = {}  # by the feature ID of a finding
        self.summary = PlainLabel()
        self.detail = MessageLabel()
        self.run_button = button(tr("Run Audit"), self._run, "mActionStart")
        self.report_button = button(tr("Open Report"), self._open_report, "mIconHtml")
        self.shift_button = button(tr("Apply Shift"), self._accept_shift, "mActionMoveFeature")
        self.shift_button.setToolTip(tr("Move the labels in the dataset, but not in your layer"))
        self._shifts: dict[str, list[float]] = {}
        self.tree = cast("Any", QTreeWidget())
        self.tree.setHeaderHidden(True)
        self.tree.setUniformRowHeights(True)
        self.tree.setIndentation(12)
        self.tree.setAccessibleName(tr("Findings"))
        self.tree.currentItemChanged.connect(lambda item, _: self._show_finding(item))
        self.tree.itemClicked.connect(lambda item, _: self._show_finding(item))
        buttons = row(self.run_button, self.report_button, self.shift_button, None)
        self.runner = JobRunner(plugin, replaces=buttons)
        parts = buttons, self.runner, self.summary, self.tree, self.detail
        set_column_layout(self, *parts, margin=4)

    @property
    def layer(self) -> Any:
        return self._plugin.project.mapLayer(self._layer_id)

    def set_dataset(self, folder: Path | None) -> None:
        self._folder, self.report = folder, ""
        self.runner.abandon()
        self.tree.clear()
        self.detail.set_message()
        self.report_button.setEnabled(False)
        self.shift_button.hide()
        purpose = tr("Looks for leaks between the splits, and for faulty patches and labels.")
        self.summary.setText(purpose)
        if self.layer is not None:
            self._plugin.project.removeMapLayer(self._layer_id)

    def _run(self) -> None:
        job = AlgorithmJob("audit", self._plugin.processing_context())
        report_path = QgsProcessingUtils.generateTempFilename("audit.html")
        job.set_parameters(DATASET=str(self._folder), OUTPUT="memory:", REPORT=report_path)
        self.set_dataset(self._folder)
        self.runner.start(job, self._on_finished)

    def _accept_shift(self) -> None:
        self.shift_accepted.emit(self._shifts)

    def _on_finished(self, result: JobResult) -> None:
        self._shifts = result.outputs.get("SHIFTS", {})
        self.shift_button.setVisible(bool(self._shifts))
        if result.error:
            self.detail.set_message("" if result.is_cancelled else result.error)
            return
        outputs = result.outputs
        self.report = outputs["REPORT"]
        self.report_button.setEnabled(True)
        self.summary.setText(" ".join(outputs["NOTES"]))
        layer: Any = result.job.context.takeResultLayer(outputs["OUTPUT"])
        by_kind = defaultdict[str, list[Any]](list)
        for feature in layer.getFeatures():
            by_kind[feature["kind"]].append(feature)
            self._patch_names[feature.id()] = (feature["patches"] or "").split()
        for key, count in outputs["COUNTS"].items():
            self._add_kind(FindingKind[key.upper()], count, outputs["LINES"][key], by_kind[key])
        if by_kind and self._map_layers.footprints is not None:
            self._add_layer(layer)

    def _add_kind(
        self, kind: FindingKind, count: int, lines: list[str], features: list[Any]
    ) -> None:
        """List a kind of finding in a few lines. The single findings are folded away below them."""
        ids, id_of = [f.id() for f in features], {f["message"]: f.id() for f in features}
        kind_item = _add_row(self.tree, f"{tr(kind.value)} ({count:,})", ids)
        kind_item.setIcon(0, icon("mIconCritical" if kind.is_error else "mIconWarning"))
        kind_item.setExpanded(True)
        for line in lines:
            _add_row(kind_item, line, [id_of[line]] if line in id_of else ids)
        if id_of.keys() - lines:
            each = _add_row(kind_item, tr("One by one"), ids)
            for feature in features:
                _add_row(each, feature["message"], [feature.id()])

    def _add_layer(self, layer: Any) -> None:
        layer.setName(tr("Findings"))
        layer.setRenderer(self._map_layers.unfilled_when_inspected(findings_renderer()))
        outline_selection(layer, "cyan")
        layer.setDisplayExpression('"message"')
        self._layer_id = layer.id()
        self._plugin.add_on_top(mark_display_only(layer, REVIEW_ROLE), self._map_layers.group)

    def _show_finding(self, item: Any) -> None:
        """Show a row's message, select the patches of its findings, and zoom to them."""
        self.detail.set_message(item.text(0) if item and not item.childCount() else "", HINT)
        if item is None:
            return
        ids = item.data(0, FEATURE_ROLE)
        self.finding_selected.emit([name for n in ids for name in self._patch_names[n]])
        if (layer := self.layer) is not None:
            layer.selectByIds(ids)
            box, footprints = layer.boundingBoxOfSelected(), self._map_layers.footprints
            if footprints is not None and not box.isNull():  # a collection's are in WGS 84
                shape = self._plugin.transformed(
                    QgsGeometry.fromRect(box), layer.crs(), footprints.crs()
                )
                self._map_layers.zoom_around(shape.boundingBox())

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(self.report))


def _add_row(parent: Any, text: str, feature_ids: list[int]) -> QTreeWidgetItem:
    item = QTreeWidgetItem(parent, [text])
    item.setToolTip(0, plain_tooltip(text))
    item.setData(0, FEATURE_ROLE, feature_ids)
    return item
