"""Shifting shapes by multiples of 360 degrees, into the longitude range of a grid."""

import numpy as np
import shapely

from ..grid import Array, Floats
from . import geometry

TURN = 360.0  # one full turn around the globe, in degrees


def nearest_longitudes(longitudes: Floats, reference: Floats | float) -> Floats:
    """Return the equivalent longitudes that lie within 180 degrees of `reference`."""
    with np.errstate(invalid="ignore"):
        turns = np.nan_to_num(np.rint((reference - longitudes) / TURN))
        return np.asarray(longitudes + TURN * turns)


def wrap_shapes(shapes: Array, west: float, east: float) -> Array:
    """Shift shapes into a longitude range. A polygon that crosses its limit is split in two."""
    left, _, right, _ = shapely.bounds(shapes).T
    middle = (west + east) / 2
    with np.errstate(invalid="ignore"):
        # The lowest and highest number of turns that put part of a shape within the range.
        min_turns = np.floor((west - right) / TURN) + 1
        max_turns = np.ceil((east - left) / TURN) - 1
        is_polygon = shapely.get_dimensions(shapes) == geometry.POLYGON
        needs_split = is_polygon & (max_turns > min_turns) & (max_turns - min_turns < 3)
        turns = np.nan_to_num(np.rint((middle - (left + right) / 2) / TURN))
    result = shapes.copy()
    for turn_count in set(turns[~needs_split].tolist()) - {0}:
        members = (turns == turn_count) & ~needs_split
        result[members] = _shift(shapes[members], turn_count)
    range_box = shapely.box(min(west, middle - 180), -TURN, max(east, middle + 180), TURN)
    for index in np.flatnonzero(needs_split):
        shape = geometry.repair(shapes[index : index + 1])
        copies = [
            _shift(shape, n)[0] for n in range(int(min_turns[index]), int(max_turns[index]) + 1)
        ]
        pieces = geometry.keep_polygons(shapely.intersection(shapely.make_valid(copies), range_box))
        result[index] = shapely.union_all(pieces)
    return result


def _shift(shapes: Array, turns: float) -> Array:
    return np.asarray(shapely.transform(shapes, lambda xy: np.add(xy, (TURN * turns, 0))))
