"""The preview's patch outlines, drawn on the canvas."""

from __future__ import annotations

from typing import Any

import numpy as np
import shapely
from qgis.PyQt.QtCore import QObject, pyqtSignal
from qgis.PyQt.QtGui import QColor

from ...core.dataset.footprints import CORNERS
from ...core.grid import Array, Grid
from ...processing_provider.bridge.features import crs_from_string, to_qgs_geometry
from ...processing_provider.versions import POLYGON
from ..context import PluginContext
from ..widgets.basic import single_shot_timer
from .preview import JobEstimate

MAX_DRAWN_PATCHES, BLOCKS_ACROSS = 2500, 30
COLOUR = (255, 235, 59)


class PatchGrid(QObject):
    """Draws the patches in view. One is filled, to show the size where patches overlap."""

    redrawn = pyqtSignal()

    def __init__(self, plugin: PluginContext, parent: QObject) -> None:
        super().__init__(parent)
        self._plugin = plugin
        self._estimate: JobEstimate | None = None
        self.band = plugin.rubber_band(QColor(*COLOUR), width=1)
        self.highlight = plugin.rubber_band(QColor(*COLOUR), fill=60)
        self.is_aggregated = False
        redraw = single_shot_timer(self, 30, self._draw)
        plugin.connect(plugin.canvas.extentsChanged, redraw.start)
        plugin.connect(plugin.canvas.destinationCrsChanged, redraw.start)
        plugin.on_close(redraw.stop)

    def show(self, estimate: JobEstimate | None) -> None:
        self._estimate = estimate
        self._draw()

    def _draw(self) -> None:
        self.band.reset(POLYGON)
        self.highlight.reset(POLYGON)
        estimate, self.is_aggregated = self._estimate, False
        if estimate and estimate.anchors is not None:
            size = estimate.size
            (rows, cols) = self._in_view(estimate, *estimate.anchors.T)
            self.is_aggregated = len(rows) > MAX_DRAWN_PATCHES
            if self.is_aggregated:
                rows, cols, size = _blocks(rows, cols, size)
            elif len(rows):
                central = [(abs(rows - rows.mean()) + abs(cols - cols.mean())).argmin()]
                self._set_squares(self.highlight, estimate.grid, rows[central], cols[central], size)
            if len(rows):
                self._set_squares(self.band, estimate.grid, rows, cols, size)
        self.redrawn.emit()

    def _in_view(self, estimate: JobEstimate, rows: Array, cols: Array) -> tuple[Array, Array]:
        view = self._plugin.view_extent(crs_from_string(estimate.grid.crs))
        edges = view.xMinimum(), view.yMinimum(), view.xMaximum(), view.yMaximum()
        if view.isEmpty() or not np.isfinite(edges).all():
            return rows, cols
        window = estimate.grid.window_covering(edges)
        is_visible = (rows > window.row - estimate.size) & (rows < window.bottom)
        is_visible &= (cols > window.col - estimate.size) & (cols < window.right)
        return rows[is_visible], cols[is_visible]

    def _set_squares(self, band: Any, grid: Grid, rows: Array, cols: Array, size: int) -> None:
        pixels = np.column_stack([cols, rows])[:, None] + CORNERS * size
        rings = grid.to_world(pixels.reshape(-1, 2)).reshape(-1, 5, 2)
        geometry = to_qgs_geometry(shapely.multipolygons(shapely.polygons(rings)))
        in_canvas_crs = self._plugin.transformed(
            geometry, crs_from_string(grid.crs), self._plugin.crs
        )
        band.setToGeometry(in_canvas_crs, None)


def _blocks(rows: Array, cols: Array, size: int) -> tuple[Array, Array, int]:
    """Return the rows, columns and size of a few larger squares that cover the patch origins."""
    top, left = rows.min(), cols.min()
    side = (int(max(rows.max() - top, cols.max() - left)) // (BLOCKS_ACROSS * size) + 1) * size
    occupied = np.zeros((BLOCKS_ACROSS, BLOCKS_ACROSS), bool)
    occupied[(rows - top) // side, (cols - left) // side] = True
    down, across = np.nonzero(occupied)
    return top + down * side, left + across * side, side
