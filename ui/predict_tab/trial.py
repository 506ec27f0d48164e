"""A trial: a prediction of the map's view, small enough to take seconds, that is not saved."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsDistanceArea,
    QgsFeatureRequest,
    QgsPointXY,
    QgsProcessingUtils,
    QgsRectangle,
)

from ...processing_provider.bridge.profile import is_temporary
from ..context import PluginContext
from ..jobs import IncompleteFormError
from ..memory_layers import mark_display_only, temporary_raster
from ..widgets.basic import tr
from .facts import DatasetFacts

ROLE = NAME = "trial"
MAX_PIXELS, MIN_PATCHES = 1024, 2  # along a side


def extent(plugin: PluginContext, facts: DatasetFacts) -> tuple[QgsRectangle, bool]:
    """Return the view or, if that is large, its middle; and whether it is only the middle."""
    if not plugin.crs.isValid():
        raise IncompleteFormError(tr("The map has no CRS. Add the imagery to it first."))
    view, step = plugin.canvas.extent(), plugin.canvas.mapUnitsPerPixel()
    if facts.pixel_metres is None:
        return view, False
    ruler, centre = QgsDistanceArea(), view.center()
    ruler.setSourceCrs(plugin.crs, plugin.project.transformContext())
    ruler.setEllipsoid("WGS84")
    metres = max(MAX_PIXELS, MIN_PATCHES * facts.patch_size) * facts.pixel_metres
    neighbours = (QgsPointXY(centre.x() + x, centre.y() + y) for x, y in ((step, 0), (0, step)))
    lengths = (ruler.measureLine(centre, point) for point in neighbours)
    width, height = (metres * step / length if length > 0 else step for length in lengths)
    middle = QgsRectangle.fromCenterAndSize(centre, width, height)
    return view.intersect(middle), not middle.contains(view)


def output_path(suffix: str) -> Path:
    return Path(QgsProcessingUtils.generateTempFilename(NAME)).with_suffix(suffix)


def is_output(path: Path) -> bool:
    return path.stem == NAME and is_temporary(path)


def add_layers(plugin: PluginContext, layers: Sequence[Any]) -> None:
    with plugin.keeping_dirty_state():
        for layer in reversed(layers):
            if layer.providerType() == "ogr":  # a saved project must not need the file
                shown = layer.materialize(QgsFeatureRequest())
            else:
                shown = temporary_raster(Path(layer.source()))
            shown.setRenderer(layer.renderer().clone())
            shown.setOpacity(layer.opacity())
            detail = layer.name().removeprefix(NAME).removeprefix(": ")
            shown.setName(tr("Trial: {}").format(detail) if detail else tr("Trial"))
            plugin.add_on_top(mark_display_only(shown, ROLE)).setExpanded(len(layers) == 1)
