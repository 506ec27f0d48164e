"""A layer as the host draws it, on any grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any

from .. import crs, network
from ..drawing import Drawing
from ..errors import InputError, ServiceError, concerning
from ..grid import Array, Bounds, Grid, Window
from ..imagery.convert import RGB
from ..imagery.source import Profile, Source
from ..imagery.warp import onto
from ..workers import Waiter
from .cells import TERMS, Cells, CellSource, Picture
from .settings import Opening, TargetGrid
from .target_grid import target_grid
from .web_settings import RenderedImagery

SIDE = 512
MARGIN = 16
MOST_PIXELS = 1e12


class RenderedView:
    def __init__(self, settings: RenderedImagery, opening: Opening) -> None:
        self._settings, self._waiter = settings, Waiter(opening.host)
        self._drawing = opening.host.drawing(settings.layer)
        sight, area = self._drawing.sight, opening.area
        self.profile = Profile(
            sight.grid,
            RGB,
            "uint8",
            None,
            sight.name,
            sight.fingerprint,
            (SIDE, SIDE),
            kind="rendered",
            credit=settings.credit or sight.credit,
            has_pixels=sight.has_pixels,
        )
        if area and not sight.has_pixels:  # the area, not a whole service, picks the UTM zone
            area.window(self.profile)
            box = crs.project_bounds(area.box, area.box_crs, sight.grid.crs)
            self.profile = replace(self.profile, grid=_within(sight.grid, box))
        elif sight.servers and not area:
            with concerning("region"):
                raise InputError(f"{sight.name} comes from a server, so choose an area.")
        for warning in (*sight.warnings, *map(TERMS.format, sight.servers)):
            opening.report.warn(warning)

    def on(self, grid: Grid, _area: Array | None) -> Source:
        if grid.window.area > MOST_PIXELS:
            raise InputError(
                f"The area is {grid.width:,} x {grid.height:,} pixels, and the limit is "
                f"{MOST_PIXELS:,.0f} in all. Use a smaller area or larger pixels."
            )
        drawn = _upright(self._in_own_crs(grid))
        cells = _DrawnCells(self._drawing, drawn, self._settings, self._waiter)
        source = CellSource(replace(self.profile, grid=drawn), cells, drawn, drawn.window)
        return source if drawn is grid else onto(source, grid, self._settings.resampling)

    def beside(self, grid: Grid) -> Source:
        """Return the imagery on a grid that reaches past the area."""
        return self.on(grid, None)

    def _in_own_crs(self, grid: Grid) -> Grid:
        """QGIS's own reprojection can be two pixels off, so we warp what it draws."""
        own = self.profile.grid
        if crs.same(own.crs, grid.crs):
            return grid
        if self.profile.has_pixels:
            return own
        near = target_grid(grid, TargetGrid(crs=own.crs), None)
        side = float(f"{min(near.pixel_size):.2g}")  # so that a larger area keeps these pixels
        origin = Grid(own.crs, (side, 0.0, 0.0, 0.0, -side, 0.0), 1, 1)
        return origin.crop(origin.window_over(near.bounds).grown(MARGIN))


class _DrawnCells(Cells):
    def __init__(
        self, drawing: Drawing, grid: Grid, settings: RenderedImagery, waiter: Waiter
    ) -> None:
        super().__init__(settings, waiter)
        self._drawing, self._grid = drawing, grid

    def settle(self, given_up: Sequence[Future[Any]]) -> None:
        wait(given_up)  # the host may be about to close

    def picture(self, cell: Window) -> Picture:
        part = cell.intersection(self._grid.window)
        wide = part.grown(MARGIN * self._drawing.sight.needs_margin)
        waits = iter(network.RETRY_WAITS)
        while True:
            try:
                rgba, flaw = self._drawing.draw(self._grid.crop(wide), self._waiter.stop.is_set)
            except ServiceError:
                if (seconds := next(waits, None)) is None:
                    raise
                self._waiter.pause(seconds)
            else:
                self._waiter.stop_if_cancelled()
                return Picture.of_rgba(rgba[part.slices_in(wide)])._replace(flaw=flaw)


def _within(extent: Grid, box: Bounds | None) -> Grid:
    whole = extent.bounds
    left, bottom = (max(edges) for edges in zip(whole[:2], (box or whole)[:2], strict=True))
    right, top = (min(edges) for edges in zip(whole[2:], (box or whole)[2:], strict=True))
    return Grid.of_extent(extent.crs, (left, bottom, right, top)) if left < right else extent


def _upright(grid: Grid) -> Grid:
    """Return a grid that can be drawn on: this one, if it is north-up with square pixels."""
    a, e = grid.transform[::4]
    if not grid.is_rotated and a > 0 and math.isclose(a, -e, rel_tol=1e-6):
        return grid
    side, (left, _, _, top) = min(grid.pixel_size), grid.bounds
    origin = Grid(grid.crs, (side, 0.0, left, 0.0, -side, top), 1, 1)
    return origin.crop(origin.window_over(grid.bounds))
