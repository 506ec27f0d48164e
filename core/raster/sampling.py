"""Sample a large area through square windows that are spread evenly over it."""

import math
from collections.abc import Iterator

import numpy as np
import shapely

from ..grid import Array, Bools, Window

SAMPLE_SIZE = 256
GOLDEN_RATIO = 0.6180339887498949


def spread_order(count: int) -> Array:
    """Return the indexes below `count` in an order whose first few are spread evenly.

    Stepping by the golden ratio avoids lining up with the rows of a grid.
    """
    return np.argsort(np.arange(count) * GOLDEN_RATIO % 1)


def may_miss_pixels(area: shapely.Geometry, pixel_size: float) -> bool:
    """Return whether an area is so small or narrow that it may hold no pixel's centre."""
    return bool(2 * area.area < area.length * pixel_size)


def sample_windows_in_area(window: Window, area: Array | None) -> Iterator[tuple[Window, Bools]]:
    """Yield every sample window that touches the area, with a mask of its pixels inside the area.

    `area` holds polygons in pixel coordinates. Even the first few windows are spread evenly.
    """
    samples = [sample.intersection(window) for sample in window.blocks(SAMPLE_SIZE)]
    if area is None:
        for index in spread_order(len(samples)):
            yield samples[index], np.ones(samples[index].shape, bool)
        return
    from rasterio import Affine

    from .features import geometry_mask  # slow to import, and most runs do not need it

    shapely.prepare(outline := shapely.union_all(area))
    is_narrow = may_miss_pixels(outline, 1)
    rows, cols, heights, widths = np.array(samples).T
    boxes = shapely.box(cols, rows, cols + widths, rows + heights)
    touching = np.flatnonzero(shapely.intersects(outline, boxes))
    for index in touching[spread_order(len(touching))]:
        sample = samples[index]
        corner = Affine.translation(sample.col, sample.row)
        yield sample, geometry_mask([outline], sample.shape, corner, is_narrow, invert=True)


def sample_windows(window: Window, side: int = SAMPLE_SIZE) -> Iterator[Window]:
    """Yield the square sample windows that tile `window`, starting in the middle.

    Even the first few are spread evenly. They are generated lazily, so the window may be huge.
    """
    if not window.area:
        return
    top, left = window.row // side, window.col // side
    rows, cols = math.ceil(window.bottom / side) - top, math.ceil(window.right / side) - left
    count = rows * cols
    # Keep the rounding: a different step would sample other windows and change existing datasets.
    step = round(count * round(GOLDEN_RATIO, 3))
    while math.gcd(step, count) != 1:
        step += 1
    for number in range(count):
        row, col = divmod((rows // 2 * cols + cols // 2 + number * step) % count, cols)
        sample = Window(row=(top + row) * side, col=(left + col) * side, height=side, width=side)
        yield sample.intersection(window)
