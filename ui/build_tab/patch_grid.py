"""The outlines of a job's future patches, drawn on the map."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import shapely
from qgis.core import QgsGeometry
from qgis.PyQt.QtCore import QObject, Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor

from ...core.dataset.footprints import CORNERS
from ...core.grid import Array, Grid
from ...processing_provider.bridge.features import crs_from_string, to_qgs_geometry
from ...processing_provider.versions import POLYGON
from ..context import PluginContext
from .preview import JobEstimate, PatchLayout

MAX_DRAWN_PATCHES = 2500  # with more in view, larger squares that group them are drawn instead
BLOCKS_ACROSS = 30  # the most such squares in a row or column
GRID_COLOUR, DROPPED_COLOUR = (255, 235, 59), (255, 255, 255, 130)


class _Squares(NamedTuple):
    """Squares of `size` pixels on a grid, by their top-left pixels."""

    grid: Grid
    rows: Array
    cols: Array
    size: int


class PatchGrid(QObject):
    """Draws the patches in view. Those that the filters drop are only dotted.

    Where patches overlap, one is filled to show their size.
    """

    redrawn = pyqtSignal()

    def __init__(self, plugin: PluginContext, parent: QObject) -> None:
        super().__init__(parent)
        self._plugin = plugin
        self._estimate: JobEstimate | None = None
        self.dropped = plugin.rubber_band(QColor(*DROPPED_COLOUR), width=1)
        self.dropped.setLineStyle(Qt.PenStyle.DotLine)
        self.outlines = plugin.rubber_band(QColor(*GRID_COLOUR), width=1)
        self.highlight = plugin.rubber_band(QColor(*GRID_COLOUR), fill=60)
        self.is_aggregated = False
        redraw = plugin.timer(self, 30, self._draw)
        plugin.connect(plugin.canvas.extentsChanged, redraw.start)
        plugin.connect(plugin.canvas.destinationCrsChanged, redraw.start)

    def show(self, estimate: JobEstimate | None) -> None:
        self._estimate = estimate
        self._draw()

    def _draw(self) -> None:
        for band in (self.outlines, self.highlight, self.dropped):
            band.reset(POLYGON)
        sites, dropped = self._visible_patches(kept=True), self._visible_patches(kept=False)
        if 0 < sum(len(site.rows) for site in dropped) <= MAX_DRAWN_PATCHES:
            self._set_squares(self.dropped, dropped)
        self.is_aggregated = sum(len(site.rows) for site in sites) > MAX_DRAWN_PATCHES
        if self.is_aggregated:
            across = max(BLOCKS_ACROSS // math.isqrt(len(sites)), 1)
            self._set_squares(self.outlines, (_aggregate(site, across) for site in sites))
        elif sites:
            grid, rows, cols, size = sites[0]
            centre = [(abs(rows - rows.mean()) + abs(cols - cols.mean())).argmin()]
            if self._estimate and (self._estimate.grid_step or 0) < size:
                sample = _Squares(grid, rows[centre], cols[centre], size)
                self._set_squares(self.highlight, [sample])
            self._set_squares(self.outlines, sites)
        self.redrawn.emit()

    def _visible_patches(self, *, kept: bool) -> list[_Squares]:
        """Return the kept or the dropped patches in view, for each site that has some."""
        if (estimate := self._estimate) is None:
            return []
        view_in = cache(lambda crs: self._plugin.view_extent(crs_from_string(crs)))
        size = estimate.patch_size
        layouts = (_select(layout, kept=kept) for layout in estimate.layouts)
        sites = (_in_view(item, size, view_in(item.grid.crs)) for item in layouts)
        return [site for site in sites if len(site.rows)]

    def _set_squares(self, band: Any, sites: Iterable[_Squares]) -> None:
        rings, plugin = defaultdict(list), self._plugin
        for grid, rows, cols, size in sites:
            pixels = np.column_stack([cols, rows])[:, None] + CORNERS * size
            rings[grid.crs].append(grid.to_world(pixels.reshape(-1, 2)).reshape(-1, 5, 2))
        parts = []
        for crs, arrays in rings.items():
            shape = to_qgs_geometry(shapely.multipolygons(shapely.polygons(np.concatenate(arrays))))
            parts.append(plugin.transformed(shape, crs_from_string(crs), plugin.crs))
        band.setToGeometry(QgsGeometry.collectGeometry(parts), None)


def _select(layout: PatchLayout, *, kept: bool) -> PatchLayout:
    """Return the kept or the dropped patches. Until that is known, all count as kept."""
    if layout.is_kept is None:
        return layout if kept else PatchLayout(layout.grid, layout.positions[:0])
    return PatchLayout(layout.grid, layout.positions[layout.is_kept == kept])


def _in_view(layout: PatchLayout, size: int, view: Any) -> _Squares:
    rows, cols = layout.positions.T
    edges = view.xMinimum(), view.yMinimum(), view.xMaximum(), view.yMaximum()
    if view.isEmpty() or not np.isfinite(edges).all():
        return _Squares(layout.grid, rows, cols, size)
    window = layout.grid.window_covering(edges)
    is_visible = (rows > window.row - size) & (rows < window.bottom)
    is_visible &= (cols > window.col - size) & (cols < window.right)
    return _Squares(layout.grid, rows[is_visible], cols[is_visible], size)


def _aggregate(patches: _Squares, across: int) -> _Squares:
    """Return larger squares, at most `across` in a row or column, that cover the patch origins."""
    grid, rows, cols, size = patches
    top, left = rows.min(), cols.min()
    side = (int(max(rows.max() - top, cols.max() - left)) // (across * size) + 1) * size
    occupied = np.zeros((across, across), bool)
    occupied[(rows - top) // side, (cols - left) // side] = True
    block_rows, block_cols = np.nonzero(occupied)
    return _Squares(grid, top + block_rows * side, left + block_cols * side, side)
