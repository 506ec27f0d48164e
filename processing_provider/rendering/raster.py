"""Renders a raster layer with pixel-exact alignment, on any thread.

QGIS's map renderer stretches a raster to whole pixels, and its reprojection can be two pixels off.
So this reads the layer's pipe directly, in the layer's own CRS. Images are RGBA, bands last.
"""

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
TILE_OVERSAMPLING = 3  # so that QGIS's padding of tiles moves no pixel centre
MESH_STEP = 16  # pixels between transformed points; the rest are interpolated
MAX_SIDE = 4096  # limits the grid in the layer's CRS, which is unbounded near a pole
RENDER_FAILED = "could not be drawn"  # QGIS's own message could leak an API key in the URL
CancelCheck = Callable[[], bool]


class RasterRenderer:
    """Renders one raster layer. Create it on the main thread."""

    def __init__(self, layer: Any) -> None:
        self._crs, self._pipe = layer.crs(), _Pipe(layer)
        self._resolutions = sorted(layer.dataProvider().nativeResolutions())
        self._native_grid = native_grid(layer, "") if layer.providerType() == "gdal" else None
        self._is_jpeg = is_jpeg_service(layer)
        try_png = self._is_jpeg and service_type(layer) == WMS and not self._resolutions
        self._png_pipe = _Pipe(_with_parameter(layer, "format", "image/png")) if try_png else None

    def draw(
        self, grid: Grid, settings: Any, is_cancelled: CancelCheck, warnings: list[str]
    ) -> Array:
        """Render the layer on `grid`. `settings` is a QgsMapSettings for that grid."""
        if self._crs == settings.destinationCrs():
            return self._render_native(grid, is_cancelled, warnings)
        to_layer_crs = QgsCoordinateTransform(
            settings.destinationCrs(), self._crs, settings.transformContext()
        )
        centres = _transformed_centres(grid, to_layer_crs)
        result = np.zeros((grid.height, grid.width, 4), np.uint8)
        is_finite = np.isfinite(centres).all(axis=2)
        if (layer_grid := self._covering_grid(centres, centres[is_finite])) is not None:
            cols, rows = np.floor(layer_grid.to_pixels(centres[is_finite])).astype(int).T
            result[is_finite] = self._render_native(layer_grid, is_cancelled, warnings)[rows, cols]
        return result

    def _covering_grid(self, centres: Floats, finite_centres: Floats) -> Grid | None:
        """Return a grid that covers the points, aligned with the layer's pixels if it has any."""
        steps = np.concatenate([np.diff(centres, axis=n).reshape(-1, 2) for n in (0, 1)])
        steps = steps[np.isfinite(steps).all(axis=1)]
        if not len(steps):
            return None
        low, high = finite_centres.min(axis=0), finite_centres.max(axis=0)
        resolution = max(float(np.hypot(*steps.T).min()), float((high - low).max()) / MAX_SIDE)
        if self._native_grid:
            x_res, _, left, _, y_res, top = self._native_grid.transform
            factor = max(1, int(resolution / max(x_res, -y_res) / 2))
            transform = x_res * factor, 0.0, left, 0.0, y_res * factor, top
        else:
            nearest = min(
                self._resolutions, key=lambda size: abs(math.log(size / resolution)), default=0.0
            )
            resolution = nearest if resolution / 2 < nearest < resolution * 2 else resolution
            transform = resolution, 0.0, 0.0, 0.0, -resolution, 0.0
        origin = Grid("", transform, 1, 1)
        return origin.crop(origin.window_covering((low[0], low[1], high[0], high[1])).padded(1))

    def _render_native(self, grid: Grid, is_cancelled: CancelCheck, warnings: list[str]) -> Array:
        """Render in the layer's CRS, and clear the white or black that a JPEG has for NoData."""
        rgba = self._pipe.draw(grid, is_cancelled, warnings)
        if self._png_pipe and web_collar.flat_colours(rgba):
            with suppress(ServiceError):  # not every server has PNG
                alpha = self._png_pipe.draw(grid, is_cancelled, [])[..., 3]
                is_uniform = not rgba[..., :3].std()
                if alpha.any() or is_uniform:
                    rgba[alpha == 0] = 0
        if self._is_jpeg and (colours := web_collar.flat_colours(rgba)):
            wider_rgba = self._pipe.draw(_wider_grid(grid), is_cancelled, warnings)
            for colour in colours:
                rgba[web_collar.collar_mask(rgba, wider_rgba, colour)] = 0
        return rgba


class _Pipe:
    """A copy of a layer's QgsRasterPipe, without its projector."""

    def __init__(self, layer: Any) -> None:
        self._is_tiled, self._oversampling = bool(layer.dataProvider().nativeResolutions()), 1
        if service_type(layer) in (WMTS, XYZ, MBTILES) and PADS_TILES:
            self._oversampling = TILE_OVERSAMPLING
            # With the tiles' DPI set, QGIS keeps the zoom level when we oversample.
            if not float(source_uri(layer).param("tilePixelRatio") or 0):
                layer = _with_parameter(layer, "tilePixelRatio", "1")
        interfaces = map(layer.pipe().at, range(layer.pipe().size()))
        enabled = (item for item in interfaces if item.on())
        self._interfaces = [i.clone() for i in enabled if not isinstance(i, QgsRasterProjector)]
        self._interfaces[0].moveToThread(None)
        self._lock, box = threading.Lock(), layer.extent()
        self._bounds = box.xMinimum(), box.yMinimum(), box.xMaximum(), box.yMaximum()
        self._is_bounded = not (box.isEmpty() or layer.ignoreExtents())

    def draw(self, grid: Grid, is_cancelled: CancelCheck, warnings: list[str]) -> Array:
        """Render the part of `grid` inside the layer's extent.

        Like the map, this requests nothing outside it, since a server would stretch the image.
        """
        rgba, window = np.zeros((grid.height, grid.width, 4), np.uint8), grid.window
        if self._is_bounded:
            window = grid.window_covering(self._bounds).intersection(window)
        if not window.area:
            return rgba
        block = self._block(grid.crop(window), is_cancelled, warnings)
        if not block.isEmpty():
            image = block.image().scaled(window.width, window.height)
            rgba[window.slices_in(grid.window)] = image_to_array(image)
        return rgba

    def _block(self, grid: Grid, is_cancelled: CancelCheck, warnings: list[str]) -> Any:
        with self._lock:
            interfaces = [interface.clone() for interface in self._interfaces]
        for upstream, interface in pairwise(interfaces):
            interface.setInput(upstream)
        oversampling, feedback = self._oversampling, QgsRasterBlockFeedback()
        interfaces[0].setDpi(DPI * oversampling)
        with forward_cancellation(feedback.cancel, is_cancelled), failed_requests() as failures:
            size = grid.width * oversampling, grid.height * oversampling
            block = interfaces[-1].block(1, QgsRectangle(*grid.bounds), *size, feedback)
        # A tile service answers 404 for a missing tile. The other tiles are still valid.
        if errors := [e for e in failures.values() if not (self._is_tiled and e.status == 404)]:
            raise errors[0]
        warnings.extend(map(str, failures.values()))  # QGIS 3.22 does not log them
        if feedback.errors() or block is None:
            raise ServiceError(RENDER_FAILED)
        return block


def native_grid(layer: Any, crs: str) -> Grid:
    """Return the pixel grid of a layer that reads a raster file."""
    box, width, height = layer.extent(), layer.width(), layer.height()
    x_res, y_res = box.width() / width, -box.height() / height
    return Grid(crs, (x_res, 0.0, box.xMinimum(), 0.0, y_res, box.yMaximum()), height, width)


def image_to_array(image: QImage) -> Array:
    image = image.convertToFormat(QImage.Format.Format_RGBA8888)
    bits: Any = image.constBits()
    values = np.frombuffer(bits.asstring(image.sizeInBytes()), np.uint8)
    return values.reshape(image.height(), image.width(), 4)


@contextmanager
def forward_cancellation(cancel: Callable[[], None], is_cancelled: CancelCheck) -> Iterator[None]:
    """Call `cancel` from another thread if the job is cancelled inside the `with` block."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(POLL_SECONDS):
            if is_cancelled():
                cancel()

    watcher = threading.Thread(target=watch, name="patchmill-watch")
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _transformed_centres(grid: Grid, to_layer_crs: QgsCoordinateTransform) -> Floats:
    """Return each pixel's centre in the other CRS, or NaN where it cannot be transformed."""
    rows, cols = (np.arange(0, side + MESH_STEP, MESH_STEP) for side in (grid.height, grid.width))
    mesh = grid.to_world(np.stack(np.meshgrid(cols, rows), -1).reshape(-1, 2) + 0.5)
    transformed = np.full(mesh.shape, np.nan)
    for index, (x, y) in enumerate(mesh.tolist()):
        with suppress(CsError):
            point = to_layer_crs.transform(QgsPointXY(x, y))
            transformed[index] = point.x(), point.y()
    transformed = transformed.reshape(len(rows), len(cols), 2)
    for side in (grid.height, grid.width):  # interpolate along each axis in turn
        node, offset = np.divmod(np.arange(side), MESH_STEP)
        weight = (offset / MESH_STEP)[:, None, None]
        interpolated = transformed[node] * (1 - weight) + transformed[node + 1] * weight
        transformed = interpolated.swapaxes(0, 1)
    return transformed


def _wider_grid(grid: Grid) -> Grid:
    """Return a zoomed-out grid with the same centre and number of pixels."""
    x_res, _, left, _, y_res, top = grid.transform
    factor = web_collar.CONTEXT_SCALE
    left -= x_res * grid.width * (factor - 1) / 2
    top -= y_res * grid.height * (factor - 1) / 2
    transform = x_res * factor, 0.0, left, 0.0, y_res * factor, top
    return Grid(grid.crs, transform, grid.height, grid.width)


def _with_parameter(layer: Any, key: str, value: str) -> Any:
    """Return a copy of a web layer with one part of its source replaced."""
    copy, uri = layer.clone(), source_uri(layer)
    uri.removeParam(key)
    uri.setParam(key, value)
    copy.setDataSource(bytes(uri.encodedUri()).decode(), copy.name(), copy.providerType())
    return copy
