"""Sample a large area through square windows that are spread evenly over it."""

import math
from collections.abc import Iterator

import numpy as np
import shapely

from ..grid import Array, Bools, Window

CELL_SIZE = 256
GOLDEN_RATIO = 0.6180339887498949


def spread_order(count: int) -> Array:
    """Return the indexes below `count` in an order whose first few are spread evenly.

    Steps of the golden ratio never fall into a pattern with the rows of a grid.
    """
    return np.argsort(np.arange(count) * GOLDEN_RATIO % 1)


def sample_windows_in_area(window: Window, area: Array | None) -> Iterator[tuple[Window, Bools]]:
    """Yield every sample window that touches the area, with a mask of its pixels inside the area.

    `area` holds polygons in pixel coordinates. The first few are already spread evenly.
    """
    cells = [cell.intersection(window) for cell in window.cells(CELL_SIZE)]
    if area is None:
        for index in spread_order(len(cells)):
            yield cells[index], np.ones(cells[index].shape, bool)
        return
    from rasterio import Affine

    from .features import geometry_mask  # slow to import, and most runs do without

    shapely.prepare(outline := shapely.union_all(area))
    rows, cols, heights, widths = np.array(cells).T
    boxes = shapely.box(cols, rows, cols + widths, rows + heights)
    touching = np.flatnonzero(shapely.intersects(outline, boxes))
    for index in touching[spread_order(len(touching))]:
        cell = cells[index]
        corner = Affine.translation(cell.col, cell.row)
        yield cell, geometry_mask([outline], cell.shape, corner, invert=True)


def sample_windows(window: Window, side: int = CELL_SIZE) -> Iterator[Window]:
    """Yield the square sample windows that tile `window`, starting in the middle.

    The first few are already spread evenly. It is lazy, so the window may be huge.
    """
    if not window.area:
        return
    top, left = window.row // side, window.col // side
    rows, cols = math.ceil(window.bottom / side) - top, math.ceil(window.right / side) - left
    count = rows * cols
    # Three digits only: other windows could classify a band differently, and so change datasets.
    step = round(count * round(GOLDEN_RATIO, 3))
    while math.gcd(step, count) != 1:
        step += 1
    for number in range(count):
        row, col = divmod((rows // 2 * cols + cols // 2 + number * step) % count, cols)
        cell = Window(row=(top + row) * side, col=(left + col) * side, height=side, width=side)
        yield cell.intersection(window)
