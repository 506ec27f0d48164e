"""The Audit page: runs the audit, and shows its findings in a list and on the map."""

from __future__ import annotations

from pathlib import Path
from typing import Any, cast

from qgis.core import QgsProcessingUtils
from qgis.PyQt.QtCore import Qt, QUrl, pyqtSignal
from qgis.PyQt.QtGui import QColor, QDesktopServices
from qgis.PyQt.QtWidgets import QTreeWidget, QTreeWidgetItem, QWidget

from ...core.audit.findings import FindingKind
from ...processing_provider.styling.footprints import findings_renderer
from ...processing_provider.versions import set_selection_colour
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

FEATURE_ROLE = Qt.ItemDataRole.UserRole  # the item data that holds a feature ID and patch names


class AuditPage(QWidget):
    finding_selected = pyqtSignal(list)  # the names of a finding's patches

    def __init__(self, plugin: PluginContext, map_layers: DatasetLayers) -> None:
        super().__init__()
        self._plugin, self._map_layers = plugin, map_layers
        self._folder: Path | None = None
        self._layer_id = self.report = ""
        self.summary = PlainLabel()
        self.detail = MessageLabel()
        self.run_button = button(tr("Run Audit"), self._run, "mActionStart")
        self.report_button = button(tr("Open Report"), self._open_report, "mIconHtml")
        self.tree = cast("Any", QTreeWidget())
        self.tree.setHeaderHidden(True)
        self.tree.setUniformRowHeights(True)
        self.tree.setIndentation(12)
        self.tree.setAccessibleName(tr("Findings"))
        self.tree.currentItemChanged.connect(lambda item, _: self._show_finding(item))
        self.tree.itemClicked.connect(lambda item, _: self._show_finding(item))
        buttons = row(self.run_button, self.report_button, None)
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

    def _on_finished(self, result: JobResult) -> None:
        if result.error:
            self.detail.set_message("" if result.is_cancelled else result.error)
            return
        outputs, kind_items = result.outputs, {}
        self.report = outputs["REPORT"]
        self.report_button.setEnabled(True)
        self.summary.setText(" ".join(outputs["NOTES"]))
        for key, count in outputs["COUNTS"].items():
            kind = FindingKind[key.upper()]
            kind_items[key] = kind_item = QTreeWidgetItem(
                self.tree, [f"{tr(kind.value)} ({count:,})"]
            )
            kind_item.setIcon(0, icon("mIconCritical" if kind.is_error else "mIconWarning"))
            kind_item.setExpanded(count <= 3)
        layer: Any = result.job.context.takeResultLayer(outputs["OUTPUT"])
        for feature in layer.getFeatures():
            item = QTreeWidgetItem(kind_items[feature["kind"]], [feature["message"]])
            item.setToolTip(0, plain_tooltip(feature["message"]))
            item.setData(0, FEATURE_ROLE, [feature.id(), feature["patches"] or ""])
        if kind_items and self._map_layers.footprints is not None:
            layer.setName(tr("Findings"))
            layer.setRenderer(findings_renderer())
            set_selection_colour(layer, QColor(0, 255, 255, 110))
            layer.setDisplayExpression('"message"')
            self._layer_id = layer.id()
            self._plugin.add_on_top(mark_display_only(layer, REVIEW_ROLE), self._map_layers.group)

    def _show_finding(self, item: Any) -> None:
        """Show a finding's message, select its patches and zoom to it."""
        finding = None if item is None else item.data(0, FEATURE_ROLE)
        self.detail.set_message(item.text(0) if finding else "", HINT)
        if not finding:
            return
        feature_id, patch_names = finding
        self.finding_selected.emit(patch_names.split())
        if (layer := self.layer) is not None:
            shape, footprints = layer.getFeature(feature_id).geometry(), self._map_layers.footprints
            if footprints is not None:  # a collection's findings are in WGS 84
                shape = self._plugin.transformed(shape, layer.crs(), footprints.crs())
                self._map_layers.zoom_around(shape.boundingBox())
            layer.selectByIds([feature_id])

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(self.report))
