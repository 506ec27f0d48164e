"""Drawing a raster layer in place to the pixel, on any thread.

QGIS's map renderer stretches a raster to whole pixels, and its reprojection can be two pixels off.
So the layer's pipe is asked directly, in the layer's own CRS. Pictures are RGBA, bands last.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

import numpy as np
from qgis.core import (
    QgsCoordinateTransform,
    QgsPointXY,
    QgsRasterBlockFeedback,
    QgsRasterProjector,
    QgsRectangle,
)
from qgis.PyQt.QtGui import QImage

from ...core.errors import ServiceError
from ...core.grid import Array, Floats, Grid
from ...core.parallel.threads import POLL_SECONDS
from ...core.raster import web_collar
from ..bridge.web_layers import MBTILES, WMS, WMTS, XYZ, is_jpeg_service, service_type, source_uri
from ..versions import PADS_TILES, CsError
from .failures import failed_requests

DPI = 96
TILE_OVERSAMPLING = 3  # a tile that is widened by one such pixel keeps every centre in place
MESH_STEP = 16  # pixels between the points that are transformed; those between are interpolated
MAX_SIDE = 4096  # of a picture in the layer's own CRS, which a pole could stretch without end
RENDER_FAILED = "could not be drawn"  # QGIS's own text would repeat the address, with any key in it
CancelCheck = Callable[[], bool]


class RasterRenderer:
    """Make it on the main thread."""

    def __init__(self, layer: Any) -> None:
        self._crs, self._pipe = layer.crs(), _Pipe(layer)
        self._levels = sorted(layer.dataProvider().nativeResolutions())
        self._own = native_grid(layer, "") if layer.providerType() == "gdal" else None
        self._is_jpeg = is_jpeg_service(layer)
        has_png = self._is_jpeg and service_type(layer) == WMS and not self._levels
        self._as_png = _Pipe(_with_parameter(layer, "format", "image/png")) if has_png else None

    def draw(self, grid: Grid, settings: Any, is_given_up: CancelCheck, flaws: list[str]) -> Array:
        """`settings` are QGIS's for a map on this grid."""
        if self._crs == settings.destinationCrs():
            return self._picture(grid, is_given_up, flaws)
        route = QgsCoordinateTransform(
            settings.destinationCrs(), self._crs, settings.transformContext()
        )
        centres, result = (
            _transformed_centres(grid, route),
            np.zeros((grid.height, grid.width, 4), np.uint8),
        )
        is_placed = np.isfinite(centres).all(axis=2)
        if (own := self._grid_under(centres, centres[is_placed])) is not None:
            cols, rows = np.floor(own.to_pixels(centres[is_placed])).astype(int).T
            result[is_placed] = self._picture(own, is_given_up, flaws)[rows, cols]
        return result

    def _grid_under(self, centres: Floats, placed: Floats) -> Grid | None:
        """Return a grid that holds the points, on the layer's own pixels where it has any."""
        steps = np.concatenate([np.diff(centres, axis=n).reshape(-1, 2) for n in (0, 1)])
        if not len(steps := steps[np.isfinite(steps).all(axis=1)]):
            return None
        low, high = placed.min(axis=0), placed.max(axis=0)
        side = max(float(np.hypot(*steps.T).min()), float((high - low).max()) / MAX_SIDE)
        if self._own:
            across, _, left, _, down, top = self._own.transform
            factor = max(1, int(side / max(across, -down) / 2))
            transform = across * factor, 0.0, left, 0.0, down * factor, top
        else:
            level = min(self._levels, key=lambda size: abs(math.log(size / side)), default=0.0)
            side = level if side / 2 < level < side * 2 else side
            transform = side, 0.0, 0.0, 0.0, -side, 0.0
        origin = Grid("", transform, 1, 1)
        return origin.crop(origin.window_covering((low[0], low[1], high[0], high[1])).padded(1))

    def _picture(self, grid: Grid, is_given_up: CancelCheck, flaws: list[str]) -> Array:
        """JPEG has no transparency, so the ground that its service lacks comes white or black."""
        picture = self._pipe.draw(grid, is_given_up, flaws)
        if self._as_png and web_collar.flat_colours(picture):
            with suppress(ServiceError):  # not every server has PNG
                transparency = self._as_png.draw(grid, is_given_up, [])[..., 3]
                if transparency.any() or not picture[..., :3].std():
                    picture[transparency == 0] = 0
        if self._is_jpeg and (colours := web_collar.flat_colours(picture)):
            wider = self._pipe.draw(_wider_grid(grid), is_given_up, flaws)
            for colour in colours:
                picture[web_collar.collar_mask(picture, wider, colour)] = 0
        return picture


class _Pipe:
    """A copy of the steps that turn a layer's data into colours."""

    def __init__(self, layer: Any) -> None:
        self._is_tiled, self._finer = bool(layer.dataProvider().nativeResolutions()), 1
        if service_type(layer) in (WMTS, XYZ, MBTILES) and PADS_TILES:
            self._finer = TILE_OVERSAMPLING
            # Once it knows the tiles' DPI, QGIS does not take a deeper level for a finer picture.
            if not float(source_uri(layer).param("tilePixelRatio") or 0):
                layer = _with_parameter(layer, "tilePixelRatio", "1")
        steps = map(layer.pipe().at, range(layer.pipe().size()))
        self._steps = [s.clone() for s in steps if s.on() and not isinstance(s, QgsRasterProjector)]
        self._steps[0].moveToThread(None)
        self._lock, box = threading.Lock(), layer.extent()
        self._bounds = box.xMinimum(), box.yMinimum(), box.xMaximum(), box.yMaximum()
        self._is_bounded = not (box.isEmpty() or layer.ignoreExtents())

    def draw(self, grid: Grid, is_given_up: CancelCheck, flaws: list[str]) -> Array:
        """Like the map, this asks for nothing past the extent, where a server would stretch it."""
        picture, part = np.zeros((grid.height, grid.width, 4), np.uint8), grid.window
        if self._is_bounded:
            part = grid.window_covering(self._bounds).intersection(part)
        if part.area and not (block := self._block(grid.crop(part), is_given_up, flaws)).isEmpty():
            image = block.image().scaled(part.width, part.height)
            picture[part.slices_in(grid.window)] = image_to_array(image)
        return picture

    def _block(self, grid: Grid, is_given_up: CancelCheck, flaws: list[str]) -> Any:
        with self._lock:
            steps = [step.clone() for step in self._steps]
        for before, step in pairwise(steps):
            step.setInput(before)
        finer, feedback = self._finer, QgsRasterBlockFeedback()
        steps[0].setDpi(DPI * finer)
        with forward_cancellation(feedback.cancel, is_given_up), failed_requests() as failures:
            size = grid.width * finer, grid.height * finer
            block = steps[-1].block(1, QgsRectangle(*grid.bounds), *size, feedback)
        # A service of tiles answers 404 where it has none, and the other tiles are good.
        if problems := [p for p in failures.values() if not (self._is_tiled and p.status == 404)]:
            raise problems[0]
        flaws.extend(map(str, failures.values()))  # QGIS 3.22 does not log them
        if feedback.errors() or block is None:
            raise ServiceError(RENDER_FAILED)
        return block


def native_grid(layer: Any, crs: str) -> Grid:
    """Return the pixels of a raster file's layer."""
    box, width, height = layer.extent(), layer.width(), layer.height()
    across, down = box.width() / width, -box.height() / height
    return Grid(crs, (across, 0.0, box.xMinimum(), 0.0, down, box.yMaximum()), height, width)


def image_to_array(image: QImage) -> Array:
    image = image.convertToFormat(QImage.Format.Format_RGBA8888)
    bits: Any = image.constBits()
    values = np.frombuffer(bits.asstring(image.sizeInBytes()), np.uint8)
    return values.reshape(image.height(), image.width(), 4)


@contextmanager
def forward_cancellation(cancel: Callable[[], None], is_given_up: CancelCheck) -> Iterator[None]:
    """Call `cancel` from another thread if the work inside is given up."""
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


def _transformed_centres(grid: Grid, route: QgsCoordinateTransform) -> Floats:
    """Return where each pixel's centre lies in the other CRS; NaN if it has no place there."""
    rows, cols = (np.arange(0, side + MESH_STEP, MESH_STEP) for side in (grid.height, grid.width))
    mesh = grid.to_world(np.stack(np.meshgrid(cols, rows), -1).reshape(-1, 2) + 0.5)
    moved = np.full(mesh.shape, np.nan)
    for number, (x, y) in enumerate(mesh.tolist()):
        with suppress(CsError):
            point = route.transform(QgsPointXY(x, y))
            moved[number] = point.x(), point.y()
    moved = moved.reshape(len(rows), len(cols), 2)
    for side in (grid.height, grid.width):  # along one axis, and then the other
        before, rest = np.divmod(np.arange(side), MESH_STEP)
        share = (rest / MESH_STEP)[:, None, None]
        moved = (moved[before] * (1 - share) + moved[before + 1] * share).swapaxes(0, 1)
    return moved


def _wider_grid(grid: Grid) -> Grid:
    across, _, left, _, down, top = grid.transform
    times = web_collar.CONTEXT_SCALE
    left -= across * grid.width * (times - 1) / 2
    top -= down * grid.height * (times - 1) / 2
    transform = across * times, 0.0, left, 0.0, down * times, top
    return Grid(grid.crs, transform, grid.height, grid.width)


def _with_parameter(layer: Any, key: str, value: str) -> Any:
    """Return a copy of a web layer with one part of its source replaced."""
    copy, uri = layer.clone(), source_uri(layer)
    uri.removeParam(key)
    uri.setParam(key, value)
    copy.setDataSource(bytes(uri.encodedUri()).decode(), copy.name(), copy.providerType())
    return copy
