"""A layer as the host draws it, on any grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from typing import Any

from ... import crs
from ...errors import InputError, ServiceError, error_subject
from ...grid import Array, Bounds, Grid, Window
from ...host import LayerRenderer
from ...net.retry import RetryPolicy, retry
from ...parallel.threads import Waiter
from ...raster.convert import RGB
from ...raster.source import Profile, Source
from ...raster.warp import to_grid
from ..base import OpenContext
from ..settings import TargetGrid
from ..target_grid import target_grid
from ..tiled import TERMS_WARNING, TiledSource, TileImage, TileLoader
from .settings import RenderedImagery

TILE_SIZE = 512
MARGIN = 16
MAX_PIXELS = 1e12


class RenderedLayer:
    def __init__(self, settings: RenderedImagery, opening: OpenContext) -> None:
        self._settings, self._waiter = settings, Waiter(opening.host)
        self._drawing = opening.host.layer_renderer(settings.layer)
        sight, area = self._drawing.info, opening.area
        self.profile = Profile(
            sight.grid,
            RGB,
            "uint8",
            None,
            sight.name,
            sight.fingerprint,
            (TILE_SIZE, TILE_SIZE),
            source_type="rendered",
            credit=settings.credit or sight.credit,
            has_resolution=sight.has_pixels,
        )
        if area and not sight.has_pixels:  # the area, not a whole service, picks the UTM zone
            area.window(self.profile)
            box = crs.project_bounds(area.box, area.box_crs, sight.grid.crs)
            self.profile = replace(self.profile, grid=_clip_extent(sight.grid, box))
        elif sight.remote_layers and not area:
            with error_subject("region"):
                raise InputError(f"{sight.name} comes from a server, so choose an area.")
        for warning in (*sight.warnings, *map(TERMS_WARNING.format, sight.remote_layers)):
            opening.report.warn(warning)

    def on_grid(self, grid: Grid, _area: Array | None) -> Source:
        if grid.window.area > MAX_PIXELS:
            raise InputError(
                f"The area is {grid.width:,} x {grid.height:,} pixels, and the limit is "
                f"{MAX_PIXELS:,.0f} in all. Use a smaller area or larger pixels."
            )
        drawn = _north_up(self._in_own_crs(grid))
        cells = _RenderedTileLoader(self._drawing, drawn, self._settings, self._waiter)
        source = TiledSource(replace(self.profile, grid=drawn), cells, drawn, drawn.window)
        return source if drawn is grid else to_grid(source, grid, self._settings.resampling)

    def on_other_grid(self, grid: Grid) -> Source:
        """Return the imagery on a grid that reaches past the area."""
        return self.on_grid(grid, None)

    def _in_own_crs(self, grid: Grid) -> Grid:
        """QGIS's own reprojection can be two pixels off, so we warp what it draws."""
        own = self.profile.grid
        if crs.is_same(own.crs, grid.crs):
            return grid
        if self.profile.has_resolution:
            return own
        near = target_grid(grid, TargetGrid(crs=own.crs), None)
        side = float(f"{min(near.pixel_size):.2g}")  # so that a larger area keeps these pixels
        origin = Grid(own.crs, (side, 0.0, 0.0, 0.0, -side, 0.0), 1, 1)
        return origin.crop(origin.window_covering(near.bounds).padded(MARGIN))


class _RenderedTileLoader(TileLoader):
    def __init__(
        self, drawing: LayerRenderer, grid: Grid, settings: RenderedImagery, waiter: Waiter
    ) -> None:
        super().__init__(settings, waiter)
        self._drawing, self._grid = drawing, grid

    def wait_for_abandoned(self, given_up: Sequence[Future[Any]]) -> None:
        wait(given_up)  # the host may be about to close

    def load_tile(self, cell: Window) -> TileImage:
        part = cell.intersection(self._grid.window)
        wide = part.padded(MARGIN * self._drawing.info.needs_margin)
        draw = partial(self._drawing.draw, self._grid.crop(wide), self._waiter.stop.is_set)
        rgba, flaw = retry(draw, self._waiter, RetryPolicy(ServiceError))
        self._waiter.stop_if_cancelled()
        return TileImage.from_rgba(rgba[part.slices_in(wide)])._replace(problem=flaw)


def _clip_extent(extent: Grid, box: Bounds | None) -> Grid:
    whole = extent.bounds
    left, bottom = (max(edges) for edges in zip(whole[:2], (box or whole)[:2], strict=True))
    right, top = (min(edges) for edges in zip(whole[2:], (box or whole)[2:], strict=True))
    return Grid.from_bounds(extent.crs, (left, bottom, right, top)) if left < right else extent


def _north_up(grid: Grid) -> Grid:
    """Return a grid that can be drawn on: this one, if it is north-up with square pixels."""
    a, e = grid.transform[::4]
    if not grid.is_rotated and a > 0 and math.isclose(a, -e, rel_tol=1e-6):
        return grid
    side, (left, _, _, top) = min(grid.pixel_size), grid.bounds
    origin = Grid(grid.crs, (side, 0.0, left, 0.0, -side, top), 1, 1)
    return origin.crop(origin.window_covering(grid.bounds))
