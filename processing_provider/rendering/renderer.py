"""Drawing copies of layers, on any thread."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from qgis.core import (
    QgsMapRendererCustomPainterJob,
    QgsMapSettings,
    QgsProcessingContext,
    QgsRasterLayer,
    QgsRectangle,
)
from qgis.PyQt.QtCore import QSize, QThread
from qgis.PyQt.QtGui import QColor, QImage, QPainter

from ...core.errors import ServiceError
from ...core.grid import Array, Grid
from ...core.host import LayerInfo, LayerRenderer
from ..bridge.features import crs_from_string
from ..bridge.web_layers import is_online, safe_name
from ..versions import ANTIALIASING_FLAGS
from .failures import logged_warnings
from .layers import describe_layers, find_layers
from .qt_threads import QtThreads
from .raster import (
    DPI,
    RENDER_FAILED,
    CancelCheck,
    RasterRenderer,
    forward_cancellation,
    image_to_array,
)

_renderers_in_use: WeakValueDictionary[str, QgisRenderer] = WeakValueDictionary()


def renderer_for(reference: str, context: QgsProcessingContext) -> QgisRenderer:
    """Call this on the main thread. Copying can be slow, so previews share the copies."""
    name, layers = find_layers(reference, context)
    sight = describe_layers(name, layers, context)
    drawing = _renderers_in_use.get(repr(sight)) or QgisRenderer(sight, layers, context)
    _renderers_in_use[repr(sight)] = drawing
    return drawing


class QgisRenderer(LayerRenderer):
    def __init__(
        self, sight: LayerInfo, layers: Sequence[Any], context: QgsProcessingContext
    ) -> None:
        self.info, self._transforms = sight, context.transformContext()
        self._crs, self._threads = crs_from_string(sight.grid.crs), QtThreads()
        self._sheets = [
            (_RasterLayerCopy if isinstance(layer, QgsRasterLayer) else _MapLayerCopy)(layer)
            for layer in reversed(layers)
        ]

    def draw(self, grid: Grid, is_cancelled: CancelCheck) -> tuple[Array, str | None]:
        return self._threads.call(lambda: self._draw(grid, is_cancelled))

    def _draw(self, grid: Grid, is_given_up: CancelCheck) -> tuple[Array, str | None]:
        settings, flaw = self._settings(grid), None
        middle = settings.extent().center()
        with _painting(settings) as (image, painter):
            for sheet in (s for s in self._sheets if s.is_visible_at(settings.scale())):
                part = f"part of {sheet.name} at {middle.x():.8g}, {middle.y():.8g}"
                try:
                    with logged_warnings() as warnings:
                        drawn = sheet.draw(grid, settings, is_given_up, warnings)
                except ServiceError as error:
                    raise ServiceError(f"{part} {error}") from None
                if warnings and sheet.is_online:
                    flaw = f"{part} came incomplete"
                painter.setCompositionMode(sheet.blend_mode)
                painter.drawImage(0, 0, drawn)
        return image_to_array(image), flaw

    def _settings(self, grid: Grid) -> QgsMapSettings:
        settings = QgsMapSettings()
        settings.setDestinationCrs(self._crs)
        settings.setTransformContext(self._transforms)
        settings.setOutputSize(QSize(grid.width, grid.height))
        settings.setOutputDpi(DPI)
        settings.setExtent(QgsRectangle(*grid.bounds))
        settings.setBackgroundColor(QColor(0, 0, 0, 0))
        settings.setFlags(type(settings.flags())())  # no text labels, which each part would repeat
        for flag in ANTIALIASING_FLAGS:
            settings.setFlag(flag)
        return settings


class _LayerCopy:
    """One layer, as it was when the job began."""

    def __init__(self, layer: Any) -> None:
        self.name, self.blend_mode = safe_name(layer), layer.blendMode()
        self.is_online = is_online(layer)
        is_limited = layer.hasScaleBasedVisibility()
        self._scales = (layer.maximumScale(), layer.minimumScale()) if is_limited else (0, 0)
        self._lock = threading.Lock()

    def is_visible_at(self, scale: float) -> bool:
        nearest, furthest = self._scales
        return bool(nearest <= scale < (furthest or np.inf))

    def draw(self, grid: Grid, settings: Any, is_given_up: CancelCheck, flaws: list[str]) -> QImage:
        raise NotImplementedError


class _RasterLayerCopy(_LayerCopy):
    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self._drawer = RasterRenderer(layer)

    def draw(self, grid: Grid, settings: Any, is_given_up: CancelCheck, flaws: list[str]) -> QImage:
        rgba = self._drawer.draw(grid, settings, is_given_up, flaws).tobytes()
        return QImage(rgba, grid.width, grid.height, QImage.Format.Format_RGBA8888).copy()


class _MapLayerCopy(_LayerCopy):
    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self._layer = layer.clone()
        self._layer.setBlendMode(QPainter.CompositionMode.CompositionMode_SourceOver)
        self._layer.moveToThread(None)

    def draw(self, grid: Grid, settings: Any, is_given_up: CancelCheck, flaws: list[str]) -> QImage:
        with self._lock, _painting(settings) as (image, painter):
            self._layer.moveToThread(QThread.currentThread())  # only its own thread may use it
            try:
                settings.setLayers([self._layer])
                job = QgsMapRendererCustomPainterJob(settings, painter)
                with forward_cancellation(job.cancelWithoutBlocking, is_given_up):
                    job.renderSynchronously()
            finally:
                self._layer.moveToThread(None)
        if job.errors():
            raise ServiceError(RENDER_FAILED)
        return image


@contextmanager
def _painting(settings: QgsMapSettings) -> Iterator[tuple[QImage, QPainter]]:
    image = QImage(settings.outputSize(), QImage.Format.Format_ARGB32_Premultiplied)
    image.fill(0)
    painter = QPainter(image)
    try:
        yield image, painter
    finally:
        painter.end()
