"""The layer of an evaluation's misses, false alarms and wrong classes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from qgis.core import QgsCoordinateReferenceSystem

from ...core.errors import PatchmillError
from ...core.host import Host, VectorRef
from ...core.vector.files import read_features
from ...processing_provider.bridge.features import crs_from_string
from ...processing_provider.styling.predictions import mistakes_renderer
from ..context import PluginContext
from ..memory_layers import add_features, memory_layer
from ..widgets.basic import tr
from .footprints import REVIEW_ROLE

FIELDS = ("kind:string", "label:string", "predicted:string", "score:double", "patch:string")


class MistakesLayer:
    """Shows a copy in memory, so that the next evaluation can replace the file."""

    def __init__(self, plugin: PluginContext, on_error: Callable[[PatchmillError], Any]) -> None:
        self._plugin, self._worker, self._on_error = plugin, plugin.create_worker(), on_error
        self._layer_id = ""

    @property
    def layer(self) -> Any:
        return self._plugin.project.mapLayer(self._layer_id)

    def load(self, path: Path, find_group: Callable[[], Any]) -> None:
        layer = memory_layer(tr("Mistakes"), REVIEW_ROLE, QgsCoordinateReferenceSystem(), FIELDS)
        work = partial(_fill, layer, path, self._worker.new_host())
        self._worker.submit(work, partial(self._add, layer, find_group), self._on_error)

    def cancel(self) -> None:
        self._worker.cancel()

    def clear(self) -> None:
        self.cancel()
        if self.layer is not None:
            with self._plugin.keeping_dirty_state():
                self._plugin.project.removeMapLayer(self._layer_id)
            self._plugin.canvas.refresh()

    def _add(self, layer: Any, find_group: Callable[[], Any], crs: str | None) -> None:
        layer.setCrs(crs_from_string(crs))
        layer.updateExtents()
        layer.setRenderer(mistakes_renderer())
        layer.setDisplayExpression('"kind"')
        self._layer_id, active = layer.id(), self._plugin.iface.activeLayer()
        with self._plugin.keeping_dirty_state():
            self._plugin.add_on_top(layer, find_group()).setExpanded(True)
            self._plugin.iface.setActiveLayer(active)


def _fill(layer: Any, path: Path, host: Host) -> str | None:
    """Copy a file's features into the layer, and return their CRS."""
    names = [field.partition(":")[0] for field in FIELDS]
    features = read_features(VectorRef(path), names, host)
    values = map(list, zip(*(features.columns[name] for name in names), strict=True))
    rows = ((wkb, row) for wkb, row in zip(features.wkb, values, strict=True) if wkb)
    add_features(layer.dataProvider(), rows, host)
    return features.crs
