"""The objects that a model finds in one window."""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import shapely

from ...grid import Array, Bools, Bounds
from ...importing.values import trace
from ...vector.geometry import keep_polygons

MIN_VALID_SHARE = 0.1  # an object with less of its area on imagery is only the edge of a gap


class Form(IntEnum):
    BOX, ORIENTED_BOX, OUTLINE = range(3)


class Detections(NamedTuple):
    shapes: Array  # in the window's pixels
    class_ids: Array  # the dataset's
    scores: Array
    form: Form
    is_full: bool = False  # the model cannot return more, and may have found more

    def take(self, chosen: Array) -> Detections:
        return Detections(
            self.shapes[chosen], self.class_ids[chosen], self.scores[chosen], *self[3:]
        )

    def on_imagery(self, size: int, valid: Bools | None) -> Detections:
        """Clip the objects to the pixels that have imagery. An oriented box stays whole."""
        parts = in_frame = clip_shapes(
            self.shapes, np.tile((0, 0, size, size), (len(self.shapes), 1))
        )
        if valid is not None and len(parts):
            parts = keep_polygons(shapely.intersection(in_frame, trace(valid)))
        shapes = {Form.BOX: shapely.envelope(parts), Form.OUTLINE: parts}.get(
            self.form, self.shapes
        )
        is_kept = shapely.area(parts) > MIN_VALID_SHARE * shapely.area(in_frame)
        return self._replace(shapes=shapes).take(is_kept)


class OutputFormat(ABC):
    """How a model's outputs for a batch give detections."""

    @abstractmethod
    def detections(self, outputs: list[Array], index: int, wanted: Bounds) -> Detections:
        """Return those of one window whose boxes reach into `wanted`, in the window's pixels."""


def clip_shapes(shapes: Array, frames: Array) -> Array:
    """Clip each shape to its row of left, top, right and bottom."""
    clipped, bounds = shapes.copy(), shapely.bounds(shapes)
    juts = ((bounds[:, :2] < frames[:, :2]) | (bounds[:, 2:] > frames[:, 2:])).any(axis=1)
    clipped[juts] = keep_polygons(shapely.intersection(shapes[juts], shapely.box(*frames[juts].T)))
    return clipped


def reach_into(boxes: Array, bounds: Bounds) -> Bools:
    """Return which rows of left, top, right and bottom overlap some bounds."""
    overlaps = (boxes[:, :2] < bounds[2:]) & (boxes[:, 2:] > bounds[:2])
    return np.asarray(overlaps.all(axis=1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1))
