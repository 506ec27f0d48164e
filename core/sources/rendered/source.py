"""A QGIS layer or group, rendered by QGIS (`context.host`) on any grid."""

import math
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import Any

from ... import crs
from ...errors import InputError, ServiceError, error_subject
from ...grid import Array, Grid, Window
from ...host import LayerRenderer
from ...net.retry import Retrier
from ...raster.convert import RGB
from ...raster.source import Profile, Source
from ...raster.warp import to_grid
from ..base import OpenContext
from ..settings import TargetGrid
from ..target_grid import extent_in_area, target_grid
from ..tiled import TERMS_WARNING, TiledSource, TileImage, TileLoader
from .settings import RenderedImagery

TILE_SIZE = 512
MARGIN = 16  # pixels rendered around a tile, so that resampling and symbols leave no seams
MAX_PIXELS = 1e12


class RenderedLayer:
    """A `VirtualSource`: it has no pixels until `on_grid` gives it a grid to render tiles on."""

    def __init__(self, settings: RenderedImagery, context: OpenContext) -> None:
        self._settings, self._retrier = settings, Retrier(context.host)
        self._renderer = context.host.layer_renderer(settings.layer)
        info, area = self._renderer.info, context.area
        self.profile = Profile(
            grid=info.grid,
            bands=RGB,
            dtype="uint8",
            nodata=None,
            product_id=info.name,
            fingerprint=info.fingerprint,
            block_shape=(TILE_SIZE, TILE_SIZE),
            source_type="rendered",
            credit=settings.credit or info.credit,
            has_resolution=info.has_pixels,
        )
        if area and not info.has_pixels:  # crop, so that the area determines the UTM zone
            area.window(self.profile)  # raises if the area misses the layer
            self.profile = replace(self.profile, grid=extent_in_area(area, info.grid))
        elif info.remote_layers and not area:
            with error_subject("region"):
                raise InputError(f"{info.name} comes from a server, so choose an area.")
        for warning in (*info.warnings, *map(TERMS_WARNING.format, info.remote_layers)):
            context.report.warn(warning)

    def on_grid(self, grid: Grid, _area: Array | None) -> Source:
        if grid.window.area > MAX_PIXELS:
            raise InputError(
                f"The area is {grid.width:,} x {grid.height:,} pixels, and the limit is "
                f"{MAX_PIXELS:,.0f} in all. Use a smaller area or larger pixels."
            )
        render_grid = _north_up(self._grid_in_layer_crs(grid))
        loader = _RenderedTileLoader(self._renderer, render_grid, self._settings, self._retrier)
        profile = replace(self.profile, grid=render_grid)
        source = TiledSource(profile, loader, render_grid, render_grid.window)
        return source if render_grid is grid else to_grid(source, grid, self._settings.resampling)

    def on_other_grid(self, grid: Grid) -> Source:
        return self.on_grid(grid, None)

    def _grid_in_layer_crs(self, grid: Grid) -> Grid:
        """Return a grid in the layer's CRS that covers `grid`.

        QGIS's reprojection can be two pixels off, so we render in the layer's CRS and warp.
        """
        native = self.profile.grid
        if crs.is_same(native.crs, grid.crs):
            return grid
        if self.profile.has_resolution:
            return native
        projected = target_grid(grid, TargetGrid(crs=native.crs), None)
        # Rounded, so that a larger area keeps the same pixels.
        size = float(f"{min(projected.pixel_size):.2g}")
        origin = Grid(native.crs, (size, 0.0, 0.0, 0.0, -size, 0.0), 1, 1)
        return origin.crop(origin.window_covering(projected.bounds).padded(MARGIN))


class _RenderedTileLoader(TileLoader):
    def __init__(
        self, renderer: LayerRenderer, grid: Grid, settings: RenderedImagery, retrier: Retrier
    ) -> None:
        super().__init__(settings, retrier)
        self._renderer, self._grid, self._retrier = renderer, grid, retrier

    def wait_for_abandoned(self, futures: Sequence[Future[Any]]) -> None:
        wait(futures)  # QGIS must not close while a tile is still rendering

    def load_tile(self, tile: Window) -> TileImage:
        part = tile.intersection(self._grid.window)
        padded = part.padded(MARGIN if self._renderer.info.needs_margin else 0)
        draw = partial(self._renderer.draw, self._grid.crop(padded), self._waiter.stop.is_set)
        rgba, problem = self._retrier.retry(draw, on=ServiceError)
        self._waiter.stop_if_cancelled()
        return TileImage.from_rgba(rgba[part.slices_in(padded)])._replace(problem=problem)


def _north_up(grid: Grid) -> Grid:
    """Return `grid` if QGIS can render on it, or else a north-up grid of square pixels over it."""
    x_step, _, _, _, y_step, _ = grid.transform
    if not grid.is_rotated and x_step > 0 and math.isclose(x_step, -y_step, rel_tol=1e-6):
        return grid
    size, (left, _, _, top) = min(grid.pixel_size), grid.bounds
    origin = Grid(grid.crs, (size, 0.0, left, 0.0, -size, top), 1, 1)
    return origin.crop(origin.window_covering(grid.bounds))
