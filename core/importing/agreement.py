"""How well two pieces from neighbouring images agree, from 0 for two objects to 1.

All shapes are in the pixels of the first image. A piece's "contact" is the stretch of the seam that
it touches.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import shapely

REACH = 1.5  # pixels; a piece that ends this near an edge may be cut by it
EXACT_REACH = 0.05  # the same for outlines that were clipped exactly
MIN_IOU = 0.5
MIN_EXACT_IOU = 0.8  # of the contacts of outlines that were clipped exactly
MIN_CONTAINED = 0.9  # the share of a tip that must lie within the rest of its object
TIP_DEPTH = 3  # pixels; a piece that reaches no further from the seam is the tip of an object


class SharedGround:
    """What two images have in common: a seam, or an overlap."""

    def __init__(self, frame: Any, other_frame: Any) -> None:
        self._frames, self._overlap = (frame, other_frame), frame & other_frame
        self.is_seam: bool = self._overlap.buffer(-REACH).is_empty
        # For each reach and each image: the other image, grown by that reach.
        self._strips = {
            reach: shapely.buffer([other_frame, frame], reach, join_style="mitre")
            for reach in (EXACT_REACH, REACH)
        }
        left, top, right, bottom = shapely.intersection(*self._strips[REACH]).bounds
        self._along = int(bottom - top > right - left)  # the axis that a seam follows

    def in_overlap(self, shape: Any, other: Any, *, is_box: bool) -> float:
        first, second = shape & self._overlap, other & self._overlap
        if not (shared := (first & second).area):
            return 0
        iou: float = shared / (first.area + second.area - shared)
        # The box of an object's tip is smaller than the part of the whole box in the overlap.
        smaller = min(first, second, key=lambda part: part.area)
        is_cut = smaller.distance(self._overlap.boundary) <= REACH
        is_tip = is_box and is_cut and shared >= MIN_CONTAINED * smaller.area
        return iou if iou >= MIN_IOU or is_tip else 0

    def on_seam(self, shape: Any, other: Any, *, is_box: bool, is_exact: bool) -> float:
        """`is_exact` says that the pieces were clipped from whole objects, and not predicted."""
        shapes = shapely.intersection([shape, other], self._frames)
        gap: float = shapely.distance(shapes, self._frames[::-1]).sum()
        reaches = (EXACT_REACH,) if is_exact else (EXACT_REACH, REACH)
        min_iou = MIN_EXACT_IOU if is_exact else MIN_IOU
        best = max(self._of_contacts(shapes, reach, min_iou, is_box=is_box) for reach in reaches)
        return best and best / (1 + gap)

    def _of_contacts(self, shapes: Any, reach: float, min_iou: float, *, is_box: bool) -> float:
        near_seam = shapely.intersection(shapes, self._strips[reach])
        contacts = [_projection(part, self._along) for part in near_seam]
        if not (shared := shapely.intersection(*contacts).length):
            return 0
        iou: float = shared / shapely.union(*contacts).length
        shorter = int(contacts[1].length < contacts[0].length)
        contained: float = shared / contacts[shorter].length
        is_tip = _projection(shapes[shorter], 1 - self._along).length <= TIP_DEPTH
        # A box also covers the parts of its object that are away from the seam.
        is_enough = contained >= MIN_IOU if is_box else iou >= min_iou
        return (iou + contained) / 2 if is_enough or (is_tip and contained >= MIN_CONTAINED) else 0


def regions_meet(shape: Any, other: Any) -> bool:
    """Return whether two regions of pixels share an edge or an area, and not only a corner."""
    return bool((shape.buffer(0.25, join_style="mitre") & other).area > 0.2)


def _projection(shape: Any, axis: int) -> Any:
    """Return the ranges that a shape covers on an axis, as lines."""
    parts = shapely.get_parts(shape)
    ranges = shapely.bounds(parts[shapely.area(parts) > 0])[:, axis::2]
    return shapely.union_all(shapely.linestrings(np.stack([ranges, 0 * ranges], axis=-1)))
