"""Hatching on the map over drafts, which leaves the style of the user's layer alone."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import shapely
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QColor

from ...core.vector import geometry
from ...processing_provider.bridge.features import to_qgs_geometry
from ...processing_provider.versions import POLYGON
from ..context import PluginContext
from .draft_layer import Block

COLOUR = QColor(255, 214, 0)


class DraftOutlines:
    def __init__(self, plugin: PluginContext) -> None:
        self.drafts = plugin.rubber_band(COLOUR, fill=170, width=1)
        self.drafts.setBrushStyle(Qt.BrushStyle.BDiagPattern)
        self.blocks = plugin.rubber_band(COLOUR, width=3)
        self.blocks.setLineStyle(Qt.PenStyle.DashLine)

    def show(self, blocks: Sequence[Block], layer: Any) -> None:
        """Outline blocks that are in a layer's CRS."""
        drafts = {key: shape for block in blocks for key, shape in block.drafts.items()}
        _draw(self.drafts, drafts.values(), layer)
        _draw(self.blocks, (b.outline for b in blocks if b.frame_id is not None), layer)


def _draw(band: Any, shapes: Iterable[shapely.Geometry], layer: Any) -> None:
    band.reset(POLYGON)
    parts, _ = geometry.explode(geometry.object_array(list(shapes)))
    if len(parts):
        band.setToGeometry(to_qgs_geometry(shapely.multipolygons(parts)), layer)
