"""Placing small polygons of one ring, as most labels are, without making an object of each.

This settles only those of which there is nothing to report. GEOS judges the rest.
"""

import struct
from collections.abc import Iterator
from operator import length_hint
from typing import NamedTuple

import numpy as np

from .. import crs
from ..grid import Array, Bools, Floats, batches
from ..vector.transformer import GridTransformer

POINT_BYTES = 16
POINT_COUNTS = range(4, 65)  # with more, the object is the least of the cost
ONE_RING, ONE_PART = struct.pack("<BII", 1, 3, 1), struct.pack("<BII", 1, 6, 1)
HEADS = {  # little-endian WKB up to its coordinates, by its whole length
    len(start) + 4 + POINT_BYTES * points: start + struct.pack("<I", points)
    for points in POINT_COUNTS
    for start in (ONE_RING, ONE_PART + ONE_RING)
}
LEAST_TURN = 1e-9  # as a share of the area; far above rounding


class Rings(NamedTuple):
    """Closed rings of equal length."""

    features: Array  # their index
    wkb: Array  # a row of bytes for each
    points: int


class Placed(NamedTuple):
    far: Array  # the index of those that miss the grid
    on: Array  # of those that are on it, valid, and larger than a pixel
    wkb: list[bytes]  # of these, in the grid's CRS
    bounds: Floats  # (n, 4)


def single_rings(wkb: Array) -> Iterator[Rings]:
    lengths = np.fromiter(map(length_hint, wkb), int, len(wkb))  # 0 for None
    for length in HEADS.keys() & set(lengths.tolist()):
        head, found = HEADS[length], np.flatnonzero(lengths == length)
        for index in batches(found):
            rows = np.frombuffer(b"".join(wkb[index].tolist()), np.uint8).reshape(-1, length)
            is_ring = (rows[:, : len(head)] == np.frombuffer(head, np.uint8)).all(axis=1)
            first, last = rows[:, len(head) :][:, :POINT_BYTES], rows[:, -POINT_BYTES:]
            is_ring &= (first == last).all(axis=1)
            if is_ring.any():
                yield Rings(index[is_ring], rows[is_ring], (length - len(head)) // POINT_BYTES)


def place_rings(rings: Rings, route: GridTransformer) -> Placed:
    (index, rows, points), grid = rings, route.grid
    coordinates = rows[:, -points * POINT_BYTES :]
    own = coordinates.copy().view("<f8").reshape(-1, points, 2)
    if (np.abs(own[..., 1]) > 90).any() and crs.parse(route.source).is_geographic:
        return Placed(index[:0], index[:0], [], np.zeros((0, 4)))
    xy = np.empty_like(own)
    corners = xy[:, :-1]
    corners[:] = route.forward(own[:, :-1].reshape(-1, 2)).reshape(corners.shape)
    xy[:, -1] = corners[:, 0]
    coordinates[:] = xy.reshape(len(xy), -1).view(np.uint8)

    x, y = xy.T.copy()
    bounds = np.stack([x.min(axis=0), y.min(axis=0), x.max(axis=0), y.max(axis=0)])
    is_plain = np.isfinite(bounds).all(axis=0) & route.stay_as_they_are(own, xy, bounds)
    limits = np.c_[list(grid.bounds)]
    is_far = ((bounds[:2] > limits[2:]) | (bounds[2:] < limits[:2])).any(axis=0)
    with np.errstate(all="ignore"):
        first = grid.to_pixels(corners[:, 0])
        is_on = ((first > 0.5) & (first < (grid.width - 0.5, grid.height - 0.5))).all(axis=1)
        is_on &= is_plain & _are_stars(x - x[0], y - y[0], grid.pixel_area)
    wkb = rows[is_on].view(f"V{rows.shape[1]}").ravel().tolist()
    return Placed(index[is_far & is_plain], index[is_on], wkb, bounds[:, is_on].T)


def _are_stars(x: Floats, y: Floats, least_area: float) -> Bools:
    """A ring that goes once round its centroid, and never turns back, cannot cross itself."""
    turns = x[:-1] * y[1:] - x[1:] * y[:-1]
    twice_area = turns.sum(axis=0)
    x, y = (v - ((v[:-1] + v[1:]) * turns).sum(axis=0) / (3 * twice_area) for v in (x, y))
    goes_on = ((x[:-1] * y[1:] - x[1:] * y[:-1]) / twice_area > LEAST_TURN).all(axis=0)
    rounds = ((y[:-1] <= 0) & (y[1:] > 0)).sum(axis=0)
    return np.asarray(goes_on & (rounds == 1) & (np.abs(twice_area) > 2 * least_area))
