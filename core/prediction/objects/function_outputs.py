"""Reading what a function returns: for each window, a dict like a target of `open_dataset`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from ...errors import InputError, join_names
from ...grid import Array, Bounds
from ...importing.values import trace
from ...vector.geometry import object_array
from .detections import Detections, Form, OutputFormat, reach_into

MASK_THRESHOLD = 0.5
EXPECTED = "a list with a dict for each window, of boxes or masks, labels and scores"


@dataclass(frozen=True)
class DictFormat(OutputFormat):
    model_name: str
    class_ids: list[int]
    size: int  # of a window
    min_score: float

    def detections(self, outputs: list[Array], index: int, wanted: Bounds) -> Detections:
        items = [item for output in outputs for item in output.ravel()]
        item = items[index] if index < len(items) else None
        if not (isinstance(item, Mapping) and item.keys() & {"boxes", "masks"}):
            raise InputError(f"{self.model_name} must return {EXPECTED}.")
        if "masks" in item:
            masks = self._values(item, "masks", (self.size, self.size))
            shapes = object_array([trace(mask > MASK_THRESHOLD) for mask in masks])
            boxes, form = shapely.bounds(shapes), Form.OUTLINE
        else:
            boxes, form = self._values(item, "boxes", (4,)), Form.BOX
            if not np.isfinite(boxes).all() or (boxes[:, 2:] < boxes[:, :2]).any():
                raise InputError(
                    f"The boxes of {self.model_name} must be left, top, right and bottom."
                )
            shapes = shapely.box(*boxes.T.astype(float))
        defaults = {"scores": np.ones(len(boxes))}
        if len(self.class_ids) == 1 or not len(boxes):
            defaults["labels"] = np.full(len(boxes), self.class_ids[0])
        labels, scores = (self._values({**defaults, **item}, key) for key in ("labels", "scores"))
        if not len(boxes) == len(labels) == len(scores):
            raise InputError(f"{self.model_name} must return one label and score for each object.")
        if unknown := set(labels.tolist()) - set(self.class_ids):
            raise InputError(
                f"{self.model_name} returns the label {min(unknown)}, but the dataset's class IDs "
                f"are {join_names(self.class_ids)}."
            )
        found = Detections(shapes, labels.astype(int), scores, form)
        return found.take((scores >= self.min_score) & reach_into(boxes, wanted))

    def _values(self, item: Mapping[str, Any], key: str, shape: tuple[int, ...] = ()) -> Array:
        """Return an array with one element of `shape` for each object."""
        if key not in item:
            raise InputError(f"{self.model_name} returns no {key}. It must return {EXPECTED}.")
        values = np.asarray(item[key])
        fits = values.shape[1:] in (shape, (1, *shape)) and values.dtype.kind in "biuf"
        if values.size and not fits:
            raise InputError(
                f"The {key} of {self.model_name} are {values.dtype} of shape {values.shape}, but "
                f"must be numbers of shape ({join_names(['objects', *shape])})."
            )
        return values.reshape(-1, *shape)
