"""Pieces: the detections of many windows in a scene's pixels, which may be parts of objects.

A window's "core" is the ground that is nearer to its centre than to any other window's. A detection
counts only if it reaches into the core, since another window has a better view of the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely

from ...grid import Array, Bounds, Window
from ...vector.geometry import object_array
from ..checkpoint import Checkpoint
from ..windows import Tiling
from .detections import Detections

CORE_MARGIN = 1 / 16  # of a window; two windows may place a small object on each other's side


class Pieces(NamedTuple):
    shapes: Array
    class_ids: Array
    scores: Array
    forms: Array
    corners: Array  # the x and y of each one's window

    @classmethod
    def of_window(cls, found: Detections, window: Window) -> Pieces:
        corner, count = (window.col, window.row), len(found.shapes)
        shapes = shapely.transform(found.shapes, lambda xy: xy + corner)
        forms, corners = np.full(count, found.form), np.tile(corner, (count, 1))
        return cls(shapes, found.class_ids, found.scores, forms, corners)

    @classmethod
    def concatenate(cls, parts: Sequence[Pieces]) -> Pieces:
        return cls(*map(np.concatenate, zip(NO_PIECES, *parts, strict=True)))

    def take(self, chosen: Array) -> Pieces:
        return Pieces(*(values[chosen] for values in self))

    def to_arrays(self) -> dict[str, Array]:
        """Return arrays of numbers, with the shapes as their WKB, one after the other."""
        wkb = shapely.to_wkb(self.shapes)
        data, ends = np.frombuffer(b"".join(wkb), np.uint8), np.cumsum([0, *map(len, wkb)])
        return self._asdict() | {"shapes": data, "ends": ends}

    @classmethod
    def load(cls, saved: Checkpoint, part: str) -> Pieces:
        data, *columns, ends = (np.asarray(saved.load(part, key)) for key in (*cls._fields, "ends"))
        wkb = object_array([data[start:end].tobytes() for start, end in pairwise(ends)])
        return cls(shapely.from_wkb(wkb), *columns)


NO_PIECES = Pieces(
    np.zeros(0, object), np.zeros(0, int), np.zeros(0), np.zeros(0, int), np.zeros((0, 2), int)
)


def core_bounds(window: Window, tiling: Tiling) -> Bounds:
    """Return a window's core, with a margin, in its own pixels."""
    left, right = _core_range(tiling.cols, window.col, tiling.size)
    top, bottom = _core_range(tiling.rows, window.row, tiling.size)
    return left, top, right, bottom


def _core_range(starts: Array, start: int, size: int) -> tuple[float, float]:
    index, margin = int(starts.searchsorted(start)), size * CORE_MARGIN
    low = (starts[index - 1] + size - start) / 2 - margin if index else 0
    high = (starts[index + 1] + size - start) / 2 + margin if index + 1 < len(starts) else size
    return low, high
