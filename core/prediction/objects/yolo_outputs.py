"""Reading the outputs of YOLO models.

The first output is either (windows, 4 + classes + extras, anchors), with each box as its centre and
size, or, after NMS or without need of it, (windows, objects, 6 + extras), with the box, the score
and the class. The extras are an angle, or the weights of the second output's prototype masks.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from ...errors import InputError, join_names, pluralize
from ...grid import Array, Bounds
from ...importing.values import trace
from ...vector.geometry import object_array
from ..resize import Letterbox, linear_weights
from .detections import Detections, Form, OutputFormat, reach_into
from .nms import suppress_boxes, suppress_oriented_boxes

BOX_COLUMNS, FINAL_COLUMNS = 4, 6
UNIT_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2


@dataclass(frozen=True)
class YoloFormat(OutputFormat):
    model_name: str
    class_ids: list[int]  # the dataset's, for each of the model's classes
    letterbox: Letterbox
    is_oriented: bool
    min_score: float
    max_iou: float

    def check_shapes(self, outputs: list[Array], window_count: int) -> None:
        shapes = [output.shape for output in outputs]
        extras, classes = self._extra_count(outputs), len(self.class_ids)
        raw, final = BOX_COLUMNS + classes + extras, FINAL_COLUMNS + extras
        first = shapes[0] if shapes else ()
        if len(first) != 3 or first[0] != window_count or (first[1] != raw and first[2] != final):
            raise InputError(
                f"For {pluralize(window_count, 'window')}, {self.model_name} returns "
                f"{join_names(shapes) or 'no array'}. A YOLO model for "
                f"{pluralize(classes, 'class')} returns ({window_count}, {raw}, anchors) or "
                f"({window_count}, objects, {final})."
            )

    def detections(self, outputs: list[Array], index: int, wanted: Bounds) -> Detections:
        table = outputs[0][index].astype(np.float32, copy=False)
        is_final = table.shape[1] == FINAL_COLUMNS + self._extra_count(outputs)
        rows = self._confident(table) if is_final else self._after_nms(table)
        boxes, scores, classes, extras = rows[:, :4], rows[:, 4], rows[:, 5], rows[:, 6:]
        if not np.isin(classes, range(len(self.class_ids))).all():
            raise InputError(
                f"{self.model_name} returns the class number {classes.max():g}, but only "
                f"{pluralize(len(self.class_ids), 'class')} can be named."
            )
        if self.is_oriented:
            form, shapes = Form.ORIENTED_BOX, shapely.polygons(_corners(boxes, extras[:, 0]))
        else:
            form, shapes = Form.BOX, shapely.box(*boxes.T.astype(float))
        shapes = shapely.transform(shapes, self.letterbox.to_window)
        chosen = reach_into(shapely.bounds(shapes), wanted)
        class_ids, is_full = np.take(self.class_ids, classes.astype(int)), len(rows) == len(table)
        found = Detections(shapes, class_ids, scores, form, is_final and is_full).take(chosen)
        if not _has_prototypes(outputs):
            return found
        masks = _MaskTracer(outputs[1][index].astype(np.float32, copy=False), self.letterbox)
        outlines = object_array(list(map(masks.outline, boxes[chosen], extras[chosen])))
        shapes = shapely.transform(outlines, self.letterbox.to_window)
        return found._replace(shapes=shapes, form=Form.OUTLINE)

    def _extra_count(self, outputs: list[Array]) -> int:
        return int(outputs[1].shape[1] if _has_prototypes(outputs) else self.is_oriented)

    def _confident(self, rows: Array) -> Array:
        return np.asarray(rows[(rows[:, 4] > self.min_score) & np.isfinite(rows).all(axis=1)])

    def _after_nms(self, table: Array) -> Array:
        """Turn the columns of all anchors into the rows that a model with NMS returns."""
        end = BOX_COLUMNS + len(self.class_ids)
        table = table[:, table[BOX_COLUMNS:end].max(axis=0) > self.min_score]
        boxes, scores, extras = np.split(table, [BOX_COLUMNS, end])
        if not self.is_oriented:
            boxes = np.vstack([boxes[:2] - boxes[2:] / 2, boxes[:2] + boxes[2:] / 2])
        best = np.vstack([scores.max(axis=0), scores.argmax(axis=0).astype(np.float32)])
        rows = self._confident(np.vstack([boxes, best, extras]).T)
        rows = rows[np.argsort(-rows[:, 4], kind="stable")]
        is_kept = np.zeros(len(rows), bool)
        for number in np.unique(rows[:, 5]):
            own = rows[is_own := rows[:, 5] == number]
            if self.is_oriented:
                is_kept[is_own] = suppress_oriented_boxes(own[:, :4], own[:, 6], self.max_iou)
            else:
                is_kept[is_own] = suppress_boxes(own[:, :4], self.max_iou)
        return np.asarray(rows[is_kept])


@dataclass(frozen=True)
class _MaskTracer:
    """Makes masks from one window's prototypes, at the resolution of the model's input."""

    prototypes: Array  # (prototypes, height, width)
    letterbox: Letterbox

    @cached_property
    def _enlargements(self) -> list[Array]:
        sides = self.letterbox.height, self.letterbox.width
        return list(map(linear_weights, self.prototypes.shape[1:], sides))

    def outline(self, box: Array, weights: Array) -> shapely.Geometry:
        left, top, right, bottom = np.ceil(box.clip(0, max(map(len, self._enlargements)))).astype(
            int
        )
        down, across = self._enlargements
        logits = down[top:bottom] @ np.tensordot(weights, self.prototypes, 1) @ across[left:right].T
        return shapely.transform(trace(logits > 0), lambda xy: np.add(xy, (left, top)))


def _has_prototypes(outputs: list[Array]) -> bool:
    return len(outputs) == 2 and outputs[1].ndim == 4


def _corners(boxes: Array, angles: Array) -> Array:
    """Return (boxes, 4, 2) from centres and sizes. An angle is in radians, clockwise on screen."""
    x, y = (UNIT_CORNERS * boxes[:, None, 2:]).transpose(2, 0, 1)
    cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]
    return np.asarray(np.dstack([x * cos - y * sin, x * sin + y * cos]) + boxes[:, None, :2])
