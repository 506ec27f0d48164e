"""The window of an area whose place on a grid is not that of its plain box."""

import numpy as np
import shapely

from .. import crs
from ..grid import Array, Bounds, Grid, Window
from ..labels.edges import BENT_PIXELS
from ..labels.polygons import Polygons
from ..labels.route import Route
from ..labels.routes import Routes


def around_polygons(window: Window | None, polygons: Polygons, grid: Grid) -> Window | None:
    """Grow the window of the polygons' box, so that it holds them as they are placed."""
    placed = _window_of(polygons.on(grid), grid, BENT_PIXELS)
    found = [part for part in (window, placed) if part and part.area]
    return Window.around(found) if found else None


def under_box(
    window: Window | None, box: Bounds, box_crs: str, routes: Routes, grid: Grid
) -> Window | None:
    """Replace the window of a box that takes another route, or has other longitudes."""
    route = routes.of(box_crs, grid)
    may_wrap = any(
        crs.is_in_degrees(name) and max(-bounds[0], bounds[2]) > 180
        for name, bounds in ((box_crs, box), (grid.crs, grid.bounds))
    )
    if route.is_direct and not may_wrap:
        return window
    own_edges = Route(box_crs, grid, route.steps, (), route.steps)
    shapes, fits = own_edges.place(np.array([shapely.box(*box)]))
    placed = _window_of(shapes[fits], grid, 0)
    return placed if placed and placed.area else window


def _window_of(shapes: Array, grid: Grid, slack: float) -> Window | None:
    """`slack` is in pixels: a shape that reaches no further into a pixel does not add it."""
    shapes = shapes[~shapely.is_empty(shapes)]
    if not len(shapes):
        return None
    left, bottom, right, top = shapely.total_bounds(shapes).tolist()
    margin = slack * min(grid.pixel_size)
    inner = left + margin, bottom + margin, right - margin, top - margin
    return grid.window_over(inner).intersection(grid.window)
