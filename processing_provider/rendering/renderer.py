"""Renders copies of layers, on any thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from qgis.core import (
    QgsMapRendererCustomPainterJob,
    QgsMapSettings,
    QgsProcessingContext,
    QgsRasterLayer,
    QgsRectangle,
)
from qgis.PyQt.QtCore import QSize, QThread, QThreadPool
from qgis.PyQt.QtGui import QColor, QImage, QPainter

from ...core.errors import ServiceError
from ...core.grid import Array, Grid
from ...core.host import LayerInfo, LayerRenderer
from ...core.parallel.threads import run_into_future
from ..bridge.features import crs_from_string
from ..bridge.web_layers import is_online, safe_name
from ..versions import ANTIALIASING_FLAGS
from .failures import logged_warnings
from .layers import describe_layers, find_layers
from .raster import (
    DPI,
    RENDER_FAILED,
    CancelCheck,
    RasterRenderer,
    forward_cancellation,
    image_to_array,
)

MAX_THREADS = 256  # callers apply their own lower limit
Result = TypeVar("Result")

_renderers_in_use: WeakValueDictionary[str, QgisRenderer] = WeakValueDictionary()


def renderer_for(reference: str, context: QgsProcessingContext) -> QgisRenderer:
    """Return a renderer for a layer or group. Call this on the main thread.

    Copying layers can be slow, so previews share one renderer.
    """
    name, layers = find_layers(reference, context)
    info = describe_layers(name, layers, context)
    renderer = _renderers_in_use.get(repr(info)) or QgisRenderer(info, layers, context)
    _renderers_in_use[repr(info)] = renderer
    return renderer


class QgisRenderer(LayerRenderer):
    """Draws a stack of layers onto a grid, as the map would."""

    def __init__(
        self, info: LayerInfo, layers: Sequence[Any], context: QgsProcessingContext
    ) -> None:
        self.info, self._transforms = info, context.transformContext()
        self._crs, self._threads = crs_from_string(info.grid.crs), _QtThreads()
        self._layers = [_LayerCopy(layer) for layer in reversed(layers)]

    def draw(self, grid: Grid, is_cancelled: CancelCheck) -> tuple[Array, str | None]:
        return self._threads.call(lambda: self._draw(grid, is_cancelled))

    def _draw(self, grid: Grid, is_cancelled: CancelCheck) -> tuple[Array, str | None]:
        settings, warning = self._settings(grid), None
        centre = settings.extent().center()
        with _painting(settings) as (image, painter):
            for layer in self._layers:
                if not layer.is_visible_at(settings.scale()):
                    continue
                location = f"part of {layer.name} at {centre.x():.8g}, {centre.y():.8g}"
                try:
                    with logged_warnings() as warnings:
                        layer_image = layer.draw(grid, settings, is_cancelled, warnings)
                except ServiceError as error:
                    raise ServiceError(f"{location} {error}", error.status) from None
                if warnings and layer.is_online:
                    warning = f"{location} loaded incompletely"
                painter.setCompositionMode(layer.blend_mode)
                painter.drawImage(0, 0, layer_image)
        return image_to_array(image), warning

    def _settings(self, grid: Grid) -> QgsMapSettings:
        settings = QgsMapSettings()
        settings.setDestinationCrs(self._crs)
        settings.setTransformContext(self._transforms)
        settings.setOutputSize(QSize(grid.width, grid.height))
        settings.setOutputDpi(DPI)
        settings.setExtent(QgsRectangle(*grid.bounds))
        settings.setBackgroundColor(QColor(0, 0, 0, 0))
        settings.setFlags(type(settings.flags())())  # clear all, so map labels are not drawn
        for flag in ANTIALIASING_FLAGS:
            settings.setFlag(flag)
        return settings


class _LayerCopy:
    """A copy of one layer, taken when the job began."""

    def __init__(self, layer: Any) -> None:
        self.name, self.blend_mode = safe_name(layer), layer.blendMode()
        self.is_online = is_online(layer)
        is_limited = layer.hasScaleBasedVisibility()
        self._scales = (layer.maximumScale(), layer.minimumScale()) if is_limited else (0, 0)
        self._raster = RasterRenderer(layer) if isinstance(layer, QgsRasterLayer) else None
        if self._raster is None:
            self._layer, self._lock = layer.clone(), threading.Lock()
            self._layer.setBlendMode(QPainter.CompositionMode.CompositionMode_SourceOver)
            self._layer.moveToThread(None)

    def is_visible_at(self, scale: float) -> bool:
        zoomed_in_limit, zoomed_out_limit = self._scales
        return bool(zoomed_in_limit <= scale < (zoomed_out_limit or np.inf))

    def draw(
        self, grid: Grid, settings: Any, is_cancelled: CancelCheck, warnings: list[str]
    ) -> QImage:
        if self._raster:
            rgba = self._raster.draw(grid, settings, is_cancelled, warnings).tobytes()
            return QImage(rgba, grid.width, grid.height, QImage.Format.Format_RGBA8888).copy()
        with self._lock, _painting(settings) as (image, painter):
            self._layer.moveToThread(QThread.currentThread())  # only its own thread may use it
            try:
                settings.setLayers([self._layer])
                job = QgsMapRendererCustomPainterJob(settings, painter)
                with forward_cancellation(job.cancelWithoutBlocking, is_cancelled):
                    job.renderSynchronously()
            finally:
                self._layer.moveToThread(None)
        if job.errors():
            raise ServiceError(RENDER_FAILED)
        return image


class _QtThreads:
    """A pool of threads on which QGIS may use the network. No thread outlives the last call.

    Qt closes a thread's connections when the thread ends, and crashes if the program exits at that
    moment. Joining a Python thread does not wait for this cleanup, but QThreadPool does.
    """

    def __init__(self) -> None:
        self._pool, self._active_calls, self._lock = QThreadPool(), 0, threading.Lock()
        self._pool.setMaxThreadCount(MAX_THREADS)

    def call(self, work: Callable[[], Result]) -> Result:
        future: Future[Result] = Future()
        with self._lock:
            self._active_calls += 1
            self._pool.start(partial(run_into_future, future, work))
        try:
            return future.result()
        finally:
            with self._lock:
                self._active_calls -= 1
                if not self._active_calls:
                    self._pool.waitForDone()


@contextmanager
def _painting(settings: QgsMapSettings) -> Iterator[tuple[QImage, QPainter]]:
    image = QImage(settings.outputSize(), QImage.Format.Format_ARGB32_Premultiplied)
    image.fill(0)
    painter = QPainter(image)
    try:
        yield image, painter
    finally:
        painter.end()
