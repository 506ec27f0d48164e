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

from ..core.drawing import Drawing, Sight
from ..core.errors import ServiceError
from ..core.grid import Array, Grid
from .features import crs_named
from .listening import logged_warnings
from .qt_threads import QtThreads
from .raster_drawing import DPI, FAILED, IsGivenUp, RasterDrawer, cancelling, pixels_of
from .shown import find_layers, sight_of
from .versions import SMOOTH_EDGES
from .web_layers import is_online, safe_name

_in_use: WeakValueDictionary[str, QgisDrawing] = WeakValueDictionary()


def drawing_of(reference: str, context: QgsProcessingContext) -> QgisDrawing:
    """Call this on the main thread. Copying can be slow, so previews share the copies."""
    name, layers = find_layers(reference, context)
    sight = sight_of(name, layers, context)
    drawing = _in_use.get(repr(sight)) or QgisDrawing(sight, layers, context)
    _in_use[repr(sight)] = drawing
    return drawing


class QgisDrawing(Drawing):
    def __init__(self, sight: Sight, layers: Sequence[Any], context: QgsProcessingContext) -> None:
        self.sight, self._transforms = sight, context.transformContext()
        self._crs, self._threads = crs_named(sight.grid.crs), QtThreads()
        self._sheets = [
            (_RasterSheet if isinstance(layer, QgsRasterLayer) else _LayerSheet)(layer)
            for layer in reversed(layers)
        ]

    def draw(self, grid: Grid, is_given_up: IsGivenUp) -> tuple[Array, str | None]:
        return self._threads.call(lambda: self._draw(grid, is_given_up))

    def _draw(self, grid: Grid, is_given_up: IsGivenUp) -> tuple[Array, str | None]:
        settings, flaw = self._settings(grid), None
        middle = settings.extent().center()
        with _painting(settings) as (image, painter):
            for sheet in (s for s in self._sheets if s.shows_at(settings.scale())):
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
        return pixels_of(image), flaw

    def _settings(self, grid: Grid) -> QgsMapSettings:
        settings = QgsMapSettings()
        settings.setDestinationCrs(self._crs)
        settings.setTransformContext(self._transforms)
        settings.setOutputSize(QSize(grid.width, grid.height))
        settings.setOutputDpi(DPI)
        settings.setExtent(QgsRectangle(*grid.bounds))
        settings.setBackgroundColor(QColor(0, 0, 0, 0))
        settings.setFlags(type(settings.flags())())  # no text labels, which each part would repeat
        for flag in SMOOTH_EDGES:
            settings.setFlag(flag)
        return settings


class _Sheet:
    """One layer, as it was when the job began."""

    def __init__(self, layer: Any) -> None:
        self.name, self.blend_mode = safe_name(layer), layer.blendMode()
        self.is_online = is_online(layer)
        is_limited = layer.hasScaleBasedVisibility()
        self._scales = (layer.maximumScale(), layer.minimumScale()) if is_limited else (0, 0)
        self._lock = threading.Lock()

    def shows_at(self, scale: float) -> bool:
        nearest, furthest = self._scales
        return bool(nearest <= scale < (furthest or np.inf))

    def draw(self, grid: Grid, settings: Any, is_given_up: IsGivenUp, flaws: list[str]) -> QImage:
        raise NotImplementedError


class _RasterSheet(_Sheet):
    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self._drawer = RasterDrawer(layer)

    def draw(self, grid: Grid, settings: Any, is_given_up: IsGivenUp, flaws: list[str]) -> QImage:
        rgba = self._drawer.draw(grid, settings, is_given_up, flaws).tobytes()
        return QImage(rgba, grid.width, grid.height, QImage.Format.Format_RGBA8888).copy()


class _LayerSheet(_Sheet):
    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self._layer = layer.clone()
        self._layer.setBlendMode(QPainter.CompositionMode.CompositionMode_SourceOver)
        self._layer.moveToThread(None)

    def draw(self, grid: Grid, settings: Any, is_given_up: IsGivenUp, flaws: list[str]) -> QImage:
        with self._lock, _painting(settings) as (image, painter):
            self._layer.moveToThread(QThread.currentThread())  # only its own thread may use it
            try:
                settings.setLayers([self._layer])
                job = QgsMapRendererCustomPainterJob(settings, painter)
                with cancelling(job.cancelWithoutBlocking, is_given_up):
                    job.renderSynchronously()
            finally:
                self._layer.moveToThread(None)
        if job.errors():
            raise ServiceError(FAILED)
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
