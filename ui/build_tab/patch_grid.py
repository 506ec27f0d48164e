"""The patches of the preview, drawn on the map."""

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
    """One patch is tinted, so that its size can be seen also where patches overlap."""

    redrawn = pyqtSignal()

    def __init__(self, desk: PluginContext, parent: QObject) -> None:
        super().__init__(parent)
        self._desk = desk
        self._estimate: JobEstimate | None = None
        self.band = desk.rubber_band(QColor(*COLOUR), width=1)
        self.highlight = desk.rubber_band(QColor(*COLOUR), fill=60)
        self.is_aggregated = False
        redraw = single_shot_timer(self, 30, self._draw)
        desk.connect(desk.canvas.extentsChanged, redraw.start)
        desk.connect(desk.canvas.destinationCrsChanged, redraw.start)
        desk.on_close(redraw.stop)

    def show(self, outlook: JobEstimate | None) -> None:
        self._estimate = outlook
        self._draw()

    def _draw(self) -> None:
        self.band.reset(POLYGON)
        self.highlight.reset(POLYGON)
        outlook, self.is_aggregated = self._estimate, False
        if outlook and outlook.anchors is not None:
            size, (rows, cols) = outlook.size, self._in_view(outlook, *outlook.anchors.T)
            self.is_aggregated = len(rows) > MAX_DRAWN_PATCHES
            if self.is_aggregated:
                rows, cols, size = _blocks(rows, cols, size)
            elif len(rows):
                central = [(abs(rows - rows.mean()) + abs(cols - cols.mean())).argmin()]
                self._set_squares(self.highlight, outlook.grid, rows[central], cols[central], size)
            if len(rows):
                self._set_squares(self.band, outlook.grid, rows, cols, size)
        self.redrawn.emit()

    def _in_view(self, outlook: JobEstimate, rows: Array, cols: Array) -> tuple[Array, Array]:
        view = self._desk.view_extent(crs_from_string(outlook.grid.crs))
        edges = view.xMinimum(), view.yMinimum(), view.xMaximum(), view.yMaximum()
        if view.isEmpty() or not np.isfinite(edges).all():
            return rows, cols
        window = outlook.grid.window_covering(edges)
        is_seen = (rows > window.row - outlook.size) & (rows < window.bottom)
        is_seen &= (cols > window.col - outlook.size) & (cols < window.right)
        return rows[is_seen], cols[is_seen]

    def _set_squares(self, band: Any, grid: Grid, rows: Array, cols: Array, size: int) -> None:
        pixels = np.column_stack([cols, rows])[:, None] + CORNERS * size
        rings = grid.to_world(pixels.reshape(-1, 2)).reshape(-1, 5, 2)
        geometry = to_qgs_geometry(shapely.multipolygons(shapely.polygons(rings)))
        on_map = self._desk.transformed(geometry, crs_from_string(grid.crs), self._desk.crs)
        band.setToGeometry(on_map, None)


def _blocks(rows: Array, cols: Array, size: int) -> tuple[Array, Array, int]:
    """Return the corners and the side of a few larger squares that hold the anchors."""
    top, left = rows.min(), cols.min()
    side = (int(max(rows.max() - top, cols.max() - left)) // (BLOCKS_ACROSS * size) + 1) * size
    taken = np.zeros((BLOCKS_ACROSS, BLOCKS_ACROSS), bool)
    taken[(rows - top) // side, (cols - left) // side] = True
    down, across = np.nonzero(taken)
    return top + down * side, left + across * side, side
