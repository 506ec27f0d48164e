"""Refusing lines and points that have no width, since what they mark would be background."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice

import numpy as np
import shapely

from ..errors import InputError
from ..grid import Array, Bools, Window
from ..imagery.source import both
from . import shapes as geometry
from .label_set import Reading
from .placing import PlacedLayer

NAMED_FEATURES = 3
CELL = 256  # pixels a side, of what is read at once


def require_widths(
    layer: PlacedLayer, is_label: Bools, known_ground: Sequence[Array], reading: Reading
) -> None:
    """Raise if one of the layer's parts without a width is a label, and lies on known ground."""
    shapes, index = layer.without_width[is_label], layer.without_width_index[is_label]
    outline = np.array([geometry.outline(reading.grid, reading.grid.window)])
    for polygons in (outline, *known_ground):
        polygon, part = shapely.STRtree(shapes).query(polygons, "intersects")
        order = np.argsort(part, kind="stable")
        shapes = shapely.intersection(shapes[part[order]], polygons[polygon[order]])
        index = index[part[order]]
    found = list(islice(_on_imagery(shapes, index, reading), NAMED_FEATURES + 1))
    if not found:
        return
    names = "; ".join(map(layer.features.describe, found[:NAMED_FEATURES]))
    kinds = shapely.get_dimensions(layer.without_width[np.isin(layer.without_width_index, index)])
    ways = ["lines a width with labels.buffer.line (in QGIS: LINE_WIDTH)"] * (
        geometry.LINE in kinds
    )
    if geometry.POINT in kinds:
        box = "detection.point_box_size (in QGIS: POINT_BOX_SIZE) or " * reading.use.has_boxes
        ways.append(f"points a size with {box}labels.buffer.point (in QGIS: POINT_DIAMETER)")
    raise InputError(
        f"Lines or points have no width, so what they mark would be learned as background: {names}"
        f"{' and more' * (len(found) > NAMED_FEATURES)}. Give {', and '.join(ways)}. To leave "
        "them out, filter the layer, omit their class, or set labels.without_width to skip."
    )


def _on_imagery(shapes: Array, index: Array, reading: Reading) -> Iterator[int]:
    """Yield each feature of which a part lies on a pixel that has imagery."""
    found = set()
    for shape, feature in zip(shapes, index.tolist(), strict=True):
        reading.host.stop_if_cancelled()
        if feature not in found and _touches_imagery(shape, reading):
            found.add(feature)
            yield feature


def _touches_imagery(shape: shapely.Geometry, reading: Reading) -> bool:
    grid = reading.grid
    in_pixels = shapely.segmentize(shapely.transform(shape, grid.to_pixels), 0.5)
    pixels = (
        shapely.get_coordinates(in_pixels).astype(int).clip(0, (grid.width - 1, grid.height - 1))
    )
    cells = pixels // CELL
    with suppress(InputError):  # imagery that is out of reach may well be there
        for col, row in np.unique(cells, axis=0).tolist():
            cell = Window(row * CELL, col * CELL, CELL, CELL).intersection(grid.window)
            valid = reduce(both, (source.read(cell).valid for source in reading.imagery), None)
            cols, rows = (pixels[(cells == (col, row)).all(axis=1)] % CELL).T
            if valid is None or valid[rows, cols].any():
                return True
        return False
    return True
