"""A vectorised scanline fill, which turns many polygons into runs of pixels at once.

A pixel is inside when its centre is, by the even-odd rule. When a centre lies on an edge, GDAL's
result depends on its rounding and its version. Such pixels are returned as `ties`, and callers use
GDAL itself for the patches that contain one.
"""

from typing import NamedTuple

import numpy as np
import shapely

from ..grid import Array, Bools, Floats, Grid, Window
from ..vector.geometry import explode

MIN_TIE_PIXELS = 1e-9  # a centre this close to an edge is always a tie
MAX_ROUNDING_ERRORS = 8  # how many rounding errors a coordinate may accumulate, here and in GDAL


class Runs(NamedTuple):
    """Run i covers `start[i]` up to `stop[i]` on scanline `line[i]`, for shape `owner[i]`."""

    owner: Array
    line: Array
    start: Array
    stop: Array

    def take(self, index: Array | slice) -> "Runs":
        return Runs(*(column[index] for column in self))

    def touching(self, window: Window) -> Bools:
        """Return which runs overlap a window, taking lines as its rows."""
        in_rows: Bools = (self.line >= window.row) & (self.line < window.bottom)
        return in_rows & (self.stop > window.col) & (self.start < window.right)


def fill(
    shapes: Array, grid: Grid, window: Window, *, by_column: bool = False
) -> tuple[Runs, Runs]:
    """Return the runs inside `window`, sorted by shape, and the ties.

    Scanlines are rows, or columns if `by_column` is set. Positions are in the grid's pixels.
    """
    xy, part_of_vertex, is_edge, owner_of_part = _rings(shapes)
    vertex_x, vertex_y = grid.to_pixels(xy).T
    if by_column:
        vertex_x, vertex_y, window = vertex_y, vertex_x, transposed(window)
    x0, y0, x1, y1 = vertex_x[:-1], vertex_y[:-1], vertex_x[1:], vertex_y[1:]
    low, high = np.minimum(y0, y1), np.maximum(y0, y1)
    edges = np.flatnonzero(is_edge & (high > window.row) & (low < window.bottom))
    x0, y0, x1, y1, low, high = (column[edges] for column in (x0, y0, x1, y1, low, high))
    part = part_of_vertex[edges]

    # An edge crosses the lines whose centres it spans.
    first, stop = (
        np.clip(np.ceil(y - 0.5), window.row, window.bottom).astype(np.int64) for y in (low, high)
    )
    slope = (x1 - x0) / np.where(y0 == y1, 1, y1 - y0)
    edge = np.repeat(np.arange(len(edges)), stop - first)
    line = concat_ranges(first, stop - first)
    crossing = x0[edge] + (line + 0.5 - y0[edge]) * slope[edge] + 0.5
    pixel = _clip_x(np.floor(crossing), window)

    # Sorted by part, line and position, the crossings pair up into runs.
    line_length = window.width + 1
    keys = (part[edge] * window.height + (line - window.row)) * line_length + (pixel - window.col)
    keys.sort()
    starts, lengths = keys[::2], keys[1::2] - keys[::2]
    part_and_line, start = np.divmod(starts[lengths > 0], line_length)
    run_part, run_line = np.divmod(part_and_line, window.height)
    start += window.col
    runs = Runs(owner_of_part[run_part], run_line + window.row, start, start + lengths[lengths > 0])

    margin = max(MAX_ROUNDING_ERRORS * grid.rounding_error, MIN_TIE_PIXELS)
    is_tie = np.abs(crossing - np.rint(crossing)) < (margin * (1 + np.abs(slope)))[edge]
    ties = [(edge[is_tie], line[is_tie], pixel[is_tie], pixel[is_tie])]
    for y in (y0, y1):  # an edge that ends on a line may lie along it
        ends = np.flatnonzero(np.abs(y - np.floor(y) - 0.5) < margin)
        left, right = np.sort([x0[ends], x1[ends]], axis=0)
        ties.append((ends, np.floor(y[ends]), _clip_x(left, window), _clip_x(right, window)))
    tie_edge, tie_line, left, right = map(np.concatenate, zip(*ties, strict=True))
    return runs, Runs(owner_of_part[part[tie_edge]], tie_line, left - 1, right + 2)


def transposed(window: Window) -> Window:
    return Window(row=window.col, col=window.row, height=window.width, width=window.height)


def concat_ranges(starts: Array, lengths: Array) -> Array:
    """Return the concatenation of `arange(start, start + length)` for each pair."""
    ends = np.cumsum(lengths)
    numbers: Array = np.repeat(starts - (ends - lengths), lengths)
    numbers += np.arange(len(numbers))
    return numbers


def _clip_x(positions: Floats, window: Window) -> Array:
    return np.clip(positions, window.col, window.right).astype(np.int64)


def _rings(shapes: Array) -> tuple[Floats, Array, Bools, Array]:
    """Return all vertices, the part of each, which of them start an edge, and each part's shape.

    Parts are filled one by one, so overlapping parts of a multipolygon do not cancel.
    """
    parts, owner_of_part = explode(shapes)
    xy, part = shapely.get_coordinates(parts, return_index=True)
    is_edge = part[1:] == part[:-1]
    with_holes = np.flatnonzero(shapely.get_num_interior_rings(parts))
    if len(with_holes):
        sizes = shapely.get_num_coordinates(shapely.get_rings(parts[with_holes]))
        ring_ends = np.flatnonzero(np.isin(part, with_holes))[np.cumsum(sizes) - 1]
        is_edge[ring_ends[ring_ends < len(is_edge)]] = False
    return xy, part, is_edge, owner_of_part
