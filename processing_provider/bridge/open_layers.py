"""Closes a layer's file while Patchmill replaces it, which Windows refuses for an open file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from qgis.core import QgsMapLayerStyle
from qgis.PyQt.QtCore import QObject, pyqtSignal

from ...core import files_in_use

FILE_PROVIDERS = ("gdal", "ogr")


class _ClosedLayer(NamedTuple):
    layer_id: str
    source: str
    style: QgsMapLayerStyle


@dataclass
class _Request:
    path: Path
    layers: list[_ClosedLayer] = field(default_factory=list)


class LayerCloser(QObject):
    """Serves `files_in_use`. A job's thread only asks, and the main thread changes the layers."""

    _closing, _reopening = pyqtSignal(object), pyqtSignal(object)

    def __init__(self, project: Any) -> None:
        super().__init__()
        self._project = project
        self._closing.connect(self._close)
        self._reopening.connect(self._reopen)
        files_in_use.closers.append(self._layers_closed)

    def remove(self) -> None:
        files_in_use.closers.remove(self._layers_closed)

    @contextmanager
    def _layers_closed(self, path: Path) -> Iterator[None]:
        self._closing.emit(request := _Request(path))
        try:
            yield
        finally:
            self._reopening.emit(request)

    def _close(self, request: _Request) -> None:
        for layer in self._project.mapLayers().values():
            # A layer in edit mode would lose its edits.
            if _reads(layer, request.path) and not layer.isEditable():
                (style := QgsMapLayerStyle()).readFromLayer(layer)
                request.layers.append(_ClosedLayer(layer.id(), layer.source(), style))
                self._set_source(layer, "")

    def _reopen(self, request: _Request) -> None:
        for layer_id, source, style in request.layers:
            if (layer := self._project.mapLayer(layer_id)) is not None:
                self._set_source(layer, source, style)

    def _set_source(self, layer: Any, source: str, style: Any = None) -> None:
        was_dirty, crs = self._project.isDirty(), layer.crs()
        layer.setDataSource(source, layer.name(), layer.providerType())
        layer.setCrs(crs)  # the user may have chosen it
        if style is not None:
            style.writeToLayer(layer)
            layer.triggerRepaint()
        self._project.setDirty(was_dirty)


def _reads(layer: Any, path: Path) -> bool:
    """Return whether a layer reads this file, its sidecar, or a file in this folder."""
    if layer.providerType() not in FILE_PROVIDERS or not layer.isValid():
        return False
    if layer.source().startswith("<"):  # the text of a VRT
        return f">{escape(str(path))}<" in layer.source()
    file, path = Path(layer.source().partition("|")[0]).resolve(), path.resolve()
    return path in file.parents or (path.parent == file.parent and path.name.startswith(file.name))
