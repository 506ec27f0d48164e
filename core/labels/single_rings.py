"""Placing small polygons of one ring, as most labels are, without making an object of each.

This settles only those of which there is nothing to report. GEOS judges the rest.
"""

import struct
from collections.abc import Iterator
from operator import length_hint
from typing import NamedTuple

import numpy as np

from .. import crs
from ..grid import Array, Bools, Floats, Grid

POINT_COUNTS = range(4, 65)  # with more, the object is the least of the cost
ONE_RING, ONE_PART = struct.pack("<BII", 1, 3, 1), struct.pack("<BII", 1, 6, 1)
HEADS = {  # little-endian WKB up to its coordinates, by its whole length
    len(start) + 4 + 16 * points: start + struct.pack("<I", points)
    for points in POINT_COUNTS
    for start in (ONE_RING, ONE_PART + ONE_RING)
}
RINGS_AT_ONCE = 4000
LEAST_TURN = 1e-9  # as a share of the area; far above rounding


class Rings(NamedTuple):
    """Closed rings of equal length."""

    features: Array  # their index
    records: Array  # their WKB, with the fields `head` and `xy`


class Placed(NamedTuple):
    far: Array  # the index of those that miss the grid
    on: Array  # of those that are on it, valid, and larger than a pixel
    wkb: list[bytes]  # of these, in the grid's CRS
    bounds: Floats  # (n, 4)


def single_rings(wkb: Array) -> Iterator[Rings]:
    lengths = np.fromiter(map(length_hint, wkb), int, len(wkb))  # 0 for None
    for length in HEADS.keys() & set(lengths.tolist()):
        head, found = HEADS[length], np.flatnonzero(lengths == length)
        fields = [("head", f"V{len(head)}"), ("xy", "<f8", ((length - len(head)) // 16, 2))]
        for index in np.split(found, range(RINGS_AT_ONCE, len(found), RINGS_AT_ONCE)):
            records = np.frombuffer(bytearray().join(wkb[index].tolist()), fields)
            is_ring = records["head"] == np.void(head)
            is_ring &= (records["xy"][:, 0] == records["xy"][:, -1]).all(axis=1)
            if is_ring.any():
                yield Rings(index[is_ring], records[is_ring])


def place(rings: Rings, own_crs: str, grid: Grid) -> Placed:
    index, records = rings
    if np.abs(records["xy"][..., 1]).max() > 90 and crs.parse(own_crs).is_geographic:
        return Placed(index[:0], index[:0], [], np.zeros((0, 4)))
    corners = records["xy"][:, :-1]
    corners[:] = crs.project(corners.reshape(-1, 2), own_crs, grid.crs).reshape(corners.shape)
    records["xy"][:, -1] = corners[:, 0]

    x, y = records["xy"].T.copy()
    bounds = np.column_stack([x.min(axis=0), y.min(axis=0), x.max(axis=0), y.max(axis=0)])
    is_finite = np.isfinite(bounds).all(axis=1)
    is_far = ((bounds[:, :2] > grid.bounds[2:]) | (bounds[:, 2:] < grid.bounds[:2])).any(axis=1)
    with np.errstate(all="ignore"):
        first = grid.to_pixels(corners[:, 0])
        is_on = ((first > 0.5) & (first < (grid.width - 0.5, grid.height - 0.5))).all(axis=1)
        is_on &= is_finite & _are_stars(x - x[0], y - y[0], grid.pixel_area)
    wkb = records[is_on].view(f"V{records.itemsize}").tolist()
    return Placed(index[is_far & is_finite], index[is_on], wkb, bounds[is_on])


def _are_stars(x: Floats, y: Floats, least_area: float) -> Bools:
    """A ring that goes once round its centroid, and never turns back, cannot cross itself."""
    turns = x[:-1] * y[1:] - x[1:] * y[:-1]
    twice_area = turns.sum(axis=0)
    x, y = (v - ((v[:-1] + v[1:]) * turns).sum(axis=0) / (3 * twice_area) for v in (x, y))
    goes_on = ((x[:-1] * y[1:] - x[1:] * y[:-1]) / twice_area > LEAST_TURN).all(axis=0)
    rounds = ((y[:-1] <= 0) & (y[1:] > 0)).sum(axis=0)
    return np.asarray(goes_on & (rounds == 1) & (np.abs(twice_area) > 2 * least_area))
