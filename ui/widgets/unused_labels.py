"""The message that says how many labels are in no patch, and shows them on the map."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from qgis.core import QgsGeometry
from qgis.PyQt.QtGui import QColor
from qgis.PyQt.QtWidgets import QWidget

from ...core.dataset.manifest import Manifest
from ...core.labels.coverage import labels_in_no_patch
from ...core.review.unused_labels import placed_labels
from ...processing_provider.bridge.features import crs_from_string, to_qgs_geometry
from ...processing_provider.versions import POLYGON
from ..context import PluginContext
from .basic import WARNING, row, set_column_layout, tool_button, tr
from .messages import Banner

MAX_OUTLINES = 2000
COLOUR = (255, 0, 200)
VIEW_SCALE, SINGLE_VIEW_SCALE = 1.2, 4  # the view's size, relative to that of the labels


class UnusedLabels(QWidget):
    """It is hidden while every label is in a patch. Zooming outlines the others."""

    def __init__(self, plugin: PluginContext) -> None:
        super().__init__()
        self._plugin, self._next_index = plugin, 0
        self._worker = plugin.create_worker()
        self._labels: Sequence[tuple[str, Any]] = ()
        self.outlines = plugin.rubber_band(QColor(*COLOUR), width=3)
        self.message = Banner()
        self.message.setToolTip(
            tr(
                "These labels are in the area, but a model will not see them. They lie outside "
                "the blocks, or where no patch is kept."
            )
        )
        self.zoom_button = tool_button("mActionZoomToSelected", tr("Zoom to them"), self._zoom)
        self.next_button = tool_button("mActionZoomNext", tr("Zoom to the next one"), self._step)
        set_column_layout(self, row(self.message, self.zoom_button, self.next_button), margin=0)
        self.message.closed.connect(self.hide)
        self.hide()

    def find_in(self, manifests: Sequence[Manifest]) -> None:
        """Look for such labels in finished datasets, in the background."""
        self._worker.cancel()
        self.set_labels([])
        placed = placed_labels(manifests, self._worker.new_host())
        # A lost snapshot is for the audit to report.
        self._worker.submit(partial(labels_in_no_patch, placed), self.set_labels, lambda _: None)

    def set_labels(self, labels: Sequence[tuple[str, Any]]) -> None:
        """Show these labels, each a CRS and a shapely geometry."""
        if labels == self._labels:
            return
        self._labels, self._next_index = labels, 0
        many = tr("{} labels are in no patch.").format(f"{len(labels):,}")
        text = many if len(labels) > 1 else tr("1 label is in no patch.")
        self.message.set_message(text if labels else "", WARNING)
        self.next_button.setVisible(len(labels) > 1)
        self.setHidden(self.message.isHidden())
        if self.outlines.size():
            self._draw()

    def hideEvent(self, event: Any) -> None:
        super().hideEvent(event)
        if not event.spontaneous():
            self.outlines.reset(POLYGON)

    def _on_map(self, labels: Sequence[tuple[str, Any]]) -> QgsGeometry:
        plugin = self._plugin
        systems = {name: crs_from_string(name) for name in {name for name, _ in labels}}
        shapes = (plugin.transformed(to_qgs_geometry(s), systems[n], plugin.crs) for n, s in labels)
        return QgsGeometry.collectGeometry([shape for shape in shapes if not shape.isEmpty()])

    def _draw(self) -> QgsGeometry:
        """Outline the labels, or an even sample of very many. Return the outlines."""
        shape = self._on_map(self._labels[:: len(self._labels) // MAX_OUTLINES + 1])
        self.outlines.setToGeometry(shape, None)
        return shape

    def _zoom(self) -> None:
        self._show(self._draw(), VIEW_SCALE if len(self._labels) > 1 else SINGLE_VIEW_SCALE)

    def _step(self) -> None:
        self._draw()
        self._show(self._on_map([self._labels[self._next_index]]), SINGLE_VIEW_SCALE)
        self._next_index = (self._next_index + 1) % len(self._labels)

    def _show(self, shape: QgsGeometry, scale: float) -> None:
        if not shape.isEmpty():
            self._plugin.zoom_to(shape, self._plugin.crs, scale)
