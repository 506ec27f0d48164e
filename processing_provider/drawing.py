"""Drawing copies of layers, on any thread."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from qgis.core import (
    QgsMapRendererCustomPainterJob,
    QgsMapSettings,
    QgsProcessingContext,
    QgsRasterBlockFeedback,
    QgsRasterLayer,
    QgsRasterProjector,
    QgsRectangle,
)
from qgis.PyQt.QtCore import QSize, QThread
from qgis.PyQt.QtGui import QColor, QImage, QPainter

from ..core.drawing import Drawing, Sight
from ..core.errors import ServiceError
from ..core.grid import Array, Grid
from ..core.workers import POLL_SECONDS
from .features import crs_named
from .listening import failed_requests, logged_warnings
from .qt_threads import QtThreads
from .shown import find_layers, sight_of
from .versions import SMOOTH_EDGES, WIDENS_TILES
from .web_layers import WMTS, is_online, parsed_source, safe_name, service_of

DPI = 96
FINER_FOR_TILES = 3  # a tile that is widened by one such pixel keeps every centre in place
FAILED = "could not be drawn"  # QGIS's own text would repeat the address, with any key in it
IsGivenUp = Callable[[], bool]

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
                        drawn = sheet.draw(settings, is_given_up, warnings)
                except ServiceError as error:
                    raise ServiceError(f"{part} {error}") from None
                if warnings and sheet.is_online:
                    flaw = f"{part} came incomplete"
                painter.setCompositionMode(sheet.blend_mode)
                painter.drawImage(0, 0, drawn)
        return _pixels(image.convertToFormat(QImage.Format.Format_RGBA8888)), flaw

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

    def draw(self, settings: QgsMapSettings, is_given_up: IsGivenUp, flaws: list[str]) -> QImage:
        raise NotImplementedError


class _RasterSheet(_Sheet):
    """QGIS's map renderer can stretch a raster by a pixel, so its pipe is asked directly."""

    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self._crs, self._finer = layer.crs(), 1
        self._is_tiled = bool(layer.dataProvider().nativeResolutions())
        if service_of(layer) == WMTS and WIDENS_TILES:
            layer, self._finer = _with_levels_by_scale(layer), FINER_FOR_TILES
        steps = map(layer.pipe().at, range(layer.pipe().size()))
        self._steps = [s.clone() for s in steps if s.on() and not isinstance(s, QgsRasterProjector)]
        self._steps[0].moveToThread(None)

    def draw(self, settings: QgsMapSettings, is_given_up: IsGivenUp, flaws: list[str]) -> QImage:
        with self._lock:
            steps, projector = [step.clone() for step in self._steps], QgsRasterProjector()
        for before, step in pairwise([*steps, projector]):
            step.setInput(before)
        steps[0].setDpi(DPI * self._finer)
        projector.setCrs(self._crs, settings.destinationCrs(), settings.transformContext())
        projector.setPrecision(QgsRasterProjector.Precision.Exact)
        size, feedback = settings.outputSize() * self._finer, QgsRasterBlockFeedback()
        with _cancelling(feedback.cancel, is_given_up), failed_requests() as failures:
            block = projector.block(1, settings.extent(), size.width(), size.height(), feedback)
        # A service of tiles answers 404 where it has none, and the other tiles are good.
        if problems := [p for p in failures.values() if not (self._is_tiled and p.status == 404)]:
            raise problems[0]
        flaws.extend(map(str, failures.values()))  # QGIS 3.22 does not log them
        if feedback.errors() or block is None:
            raise ServiceError(FAILED)
        return QImage() if block.isEmpty() else block.image().scaled(settings.outputSize()).copy()


class _LayerSheet(_Sheet):
    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self._layer = layer.clone()
        self._layer.setBlendMode(QPainter.CompositionMode.CompositionMode_SourceOver)
        self._layer.moveToThread(None)

    def draw(self, settings: QgsMapSettings, is_given_up: IsGivenUp, flaws: list[str]) -> QImage:
        with self._lock, _painting(settings) as (image, painter):
            self._layer.moveToThread(QThread.currentThread())  # only its own thread may use it
            try:
                settings.setLayers([self._layer])
                job = QgsMapRendererCustomPainterJob(settings, painter)
                with _cancelling(job.cancelWithoutBlocking, is_given_up):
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


@contextmanager
def _cancelling(cancel: Callable[[], None], is_given_up: IsGivenUp) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        while not done.wait(POLL_SECONDS):
            if is_given_up():
                cancel()

    (watcher := threading.Thread(target=watch, name="patchmill-watch")).start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _pixels(image: QImage) -> Array:
    bits: Any = image.constBits()
    values = np.frombuffer(bits.asstring(image.sizeInBytes()), np.uint8)
    return values.reshape(image.height(), image.width(), 4)


def _with_levels_by_scale(layer: Any) -> Any:
    """Once it knows the tiles' DPI, QGIS does not take a deeper level for a finer picture."""
    copy, uri = layer.clone(), parsed_source(layer)
    uri.removeParam("tilePixelRatio")
    uri.setParam("tilePixelRatio", "1")
    copy.setDataSource(bytes(uri.encodedUri()).decode(), copy.name(), copy.providerType())
    return copy
