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
    """Shift shapes into a longitude range. A polygon that crosses its limit is cut in two."""
    left, _, right, _ = shapely.bounds(shapes).T
    middle = (west + east) / 2
    with np.errstate(invalid="ignore"):
        # The lowest and highest number of turns that put part of a shape within the range.
        first, last = (np.floor((west - right) / TURN) + 1, np.ceil((east - left) / TURN) - 1)
        is_cut = (last > first) & (last - first < 3) & (shapely.get_dimensions(shapes) == 2)
        turns = np.nan_to_num(np.rint((middle - (left + right) / 2) / TURN))
    result = shapes.copy()
    for count in set(turns[~is_cut].tolist()) - {0}:
        members = (turns == count) & ~is_cut
        result[members] = _shift(shapes[members], count)
    span = shapely.box(min(west, middle - 180), -TURN, max(east, middle + 180), TURN)
    for index in np.flatnonzero(is_cut):
        shape = geometry.repair(shapes[index : index + 1])
        copies = [_shift(shape, n)[0] for n in range(int(first[index]), int(last[index]) + 1)]
        pieces = geometry.keep_polygons(shapely.intersection(shapely.make_valid(copies), span))
        result[index] = shapely.union_all(pieces)
    return result


def _shift(shapes: Array, turns: float) -> Array:
    return np.asarray(shapely.transform(shapes, lambda xy: np.add(xy, (TURN * turns, 0))))
