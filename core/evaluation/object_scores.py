"""COCO's average precision, with precision and recall by class.

pycocotools matches the objects, with no limit on their number. Its `accumulate` prints, and cannot
weigh patches for an interval, so the precision curve is summed here in the same way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from ..errors import PatchmillError
from ..grid import Array, Bools, Floats
from ..host import Host
from ..remedies import pip_remedy
from ..tasks.base import Overlay
from ..vector.geometry import connected_components, object_array
from .ground import Ground
from .objects import Group, Item, Objects
from .predictions import Predictions
from .record import Mistake, PatchRecord, Scores, mean_of_defined, ratio

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
UNMATCHED = -1
CLASS_COLUMNS = {
    "ap_by_class": "AP",
    "ap50_by_class": "AP50",
    "precision": "Precision",
    "recall": "Recall",
    "support": "Labelled",
    "predicted": "Predicted",
}


class _Matches(NamedTuple):
    """All objects, and for each IoU threshold the label that each prediction matches."""

    labels: list[Item]
    predictions: list[Item]
    label_of: Array  # (thresholds, predictions); an index into `labels`, or UNMATCHED


def score_objects(
    predictions: Predictions, record: PatchRecord, host: Host, min_score: float
) -> Scores:
    """`min_score` applies to all but AP, which ranks all predictions."""
    ground, matcher = predictions.ground, _coco_matcher()
    objects = Objects(predictions, record, host)
    matches = _match(objects.groups(), matcher, host)
    curves = {name: _Curve(matches, number) for number, name in ground.classes.items()}

    def headline(weights: Floats) -> dict[str, float]:
        precisions = np.array([curve.average_precisions(weights) for curve in curves.values()])
        return {"ap": mean_of_defined(precisions), "ap50": mean_of_defined(precisions[:, 0])}

    details: dict[str, Any] = {"classes": list(curves), "min_score": min_score}
    details["iou_type"] = "segm" if objects.compares_masks else "bbox"
    rows = {name: curve.row(len(ground), min_score) for name, curve in curves.items()}
    for column, key in enumerate(CLASS_COLUMNS):
        details[key] = {name: row[column] for name, row in rows.items()}
    _record_mistakes(matches, predictions, record, min_score)
    confident = (item for item in matches.predictions if item.score >= min_score)
    for patch, shapes in _shapes_by_patch(confident, ground).items():
        record.add_overlay(patch, Overlay(None, shapes, objects.compares_masks))
    is_sample = np.zeros(len(ground), bool)
    for curve in curves.values():
        is_sample[curve.patches] = is_sample[curve.label_patches] = True
    notes = []
    if ground.task.has_object_masks and not objects.compares_masks:
        notes.append("The predictions are boxes, so they are compared with the labels' boxes.")
    if not predictions.has_scores and matches.predictions:
        notes.append("The predictions have no scores to rank them by, so AP says little.")
    elif best := _best_threshold(list(curves.values())):
        details["best_min_score"] = best[0]
        notes.append(f"F1 is highest, at {best[1]:.3f}, with the scores from {best[0]:.3g} up.")
    return Scores(headline, details, CLASS_COLUMNS, is_sample, tuple(notes))


def _coco_matcher() -> Any:
    try:
        from pycocotools.cocoeval import COCOeval
    except ImportError as error:
        raise PatchmillError(
            f"Scoring objects needs the Python package pycocotools ({error}). "
            + pip_remedy("pycocotools")
        ) from None
    return COCOeval(iouType="bbox")


def _match(groups: Sequence[Group], matcher: Any, host: Host) -> _Matches:
    labels, predictions, columns = list[Item](), list[Item](), []
    for group in groups:
        found = sorted(group.predictions, key=lambda item: -item.score)
        label_of = _match_group(group.labels, found, matcher, host)
        columns.append(np.where(label_of == UNMATCHED, UNMATCHED, label_of + len(labels)))
        labels += group.labels
        predictions += found
    return _Matches(labels, predictions, np.hstack(columns))


def _match_group(labels: list[Item], found: list[Item], matcher: Any, host: Host) -> Array:
    """Return the label that each prediction matches. `found` is sorted by falling score.

    pycocotools tries every pair in an image, so each cluster of overlapping objects is one image.
    """
    label_of = np.full((len(IOU_THRESHOLDS), len(found)), UNMATCHED)
    rows, cols, ious = _overlaps(found, labels)
    cluster_of = connected_components(rows, len(found) + cols, len(found) + len(labels))
    pairs_by_cluster = defaultdict(list)
    for pair, row in enumerate(rows):
        pairs_by_cluster[cluster_of[row]].append(pair)
    for pairs in pairs_by_cluster.values():
        host.stop_if_cancelled()
        own_rows, row_index = np.unique(rows[pairs], return_inverse=True)
        own_cols, col_index = np.unique(cols[pairs], return_inverse=True)
        matrix = np.zeros((len(own_rows), len(own_cols)))
        matrix[row_index, col_index] = ious[pairs]
        # An ID of 0 would mean "unmatched".
        matcher._gts[0, 0] = [
            {"id": n + 1, "ignore": not labels[n].counts, "iscrowd": 0, "area": 0} for n in own_cols
        ]
        matcher._dts[0, 0] = [{"id": n + 1, "score": found[n].score, "area": 0} for n in own_rows]
        matcher.ious[0, 0] = matrix
        label_of[:, own_rows] = matcher.evaluateImg(0, 0, (0, 0), len(own_rows))["dtMatches"] - 1
    return label_of


def _overlaps(found: list[Item], labels: list[Item]) -> tuple[Array, Array, Floats]:
    """Return the index of the prediction and the label of each pair that can match, and its IoU.

    An object that the edge of the scored ground cuts may be predicted whole, or only as far as
    that edge. So the better of the two IoUs counts.
    """
    shapes, label_shapes = (object_array([i.shape for i in items]) for items in (found, labels))
    wholes, label_wholes = (
        object_array([item.whole or item.shape for item in items]) for items in (found, labels)
    )
    rows, cols = shapely.STRtree(label_wholes).query(wholes)
    is_alike = [found[r].class_id == labels[c].class_id for r, c in zip(rows, cols, strict=True)]
    rows, cols = rows[np.array(is_alike, bool)], cols[np.array(is_alike, bool)]
    ious = _iou(shapes[rows], label_shapes[cols])
    is_cut = np.array([labels[col].is_cut for col in cols], bool)
    ious[is_cut] = np.fmax(ious[is_cut], _iou(wholes[rows[is_cut]], label_wholes[cols[is_cut]]))
    can_match = ious >= IOU_THRESHOLDS[0]
    return rows[can_match], cols[can_match], ious[can_match]


def _iou(first: Array, second: Array) -> Floats:
    shared = shapely.area(shapely.intersection(first, second))
    return ratio(shared, shapely.area(first) + shapely.area(second) - shared)


class _Curve:
    """The predictions of one class by falling score, and whether each is right."""

    def __init__(self, matches: _Matches, class_id: int) -> None:
        labels, found = matches.labels, matches.predictions
        own = [n for n, item in enumerate(found) if item.class_id == class_id]
        own.sort(key=lambda n: (-found[n].score, found[n].patches[:1]))
        label_of = matches.label_of[:, own]
        # The last item stands for UNMATCHED.
        label_counts = np.array([*(item.counts for item in labels), False])
        label_patches = np.array([*(next(iter(item.patches), 0) for item in labels), 0])
        self.scores = np.array([found[n].score for n in own])
        self.is_hit: Bools = label_counts[label_of]
        self.is_false: Bools = (label_of == UNMATCHED) & np.array(
            [found[n].counts for n in own], bool
        )
        # A hit is resampled with its label.
        own_patches = np.array([next(iter(found[n].patches), 0) for n in own], int)
        self._patches = np.where(self.is_hit, label_patches[label_of], own_patches)
        self.patches = self._patches[0, self.is_hit[0] | self.is_false[0]]
        is_own_label = np.array([*(item.class_id == class_id for item in labels), False])
        self.label_patches = label_patches[is_own_label & label_counts]

    def average_precisions(self, weights: Floats) -> Floats:
        """Return the AP at each IoU threshold, or NaN if the class has no label."""
        precisions = np.full(len(IOU_THRESHOLDS), np.nan)
        if not (label_count := weights[self.label_patches].sum()):
            return precisions
        for row, (is_hit, is_false) in enumerate(zip(self.is_hit, self.is_false, strict=True)):
            counts = weights[self._patches[row]]
            hits, false = counts[is_hit].cumsum(), (counts * is_false).cumsum()[is_hit]
            best_from_here = np.maximum.accumulate((hits / np.maximum(hits + false, 1))[::-1])[::-1]
            reached = np.searchsorted(hits / label_count, RECALLS)
            precisions[row] = np.append(best_from_here, 0)[reached].mean()
        return precisions

    def row(self, patch_count: int, min_score: float) -> tuple[float, ...]:
        """Return a value for each of CLASS_COLUMNS."""
        precisions, is_kept = (
            self.average_precisions(np.ones(patch_count)),
            self.scores >= min_score,
        )
        hits, false = int(self.is_hit[0, is_kept].sum()), int(self.is_false[0, is_kept].sum())
        labelled, predicted = len(self.label_patches), hits + false
        precision, recall = float(ratio(hits, predicted)), float(ratio(hits, labelled))
        return (
            float(precisions.mean()),
            float(precisions[0]),
            precision,
            recall,
            labelled,
            predicted,
        )


def _best_threshold(curves: Sequence[_Curve]) -> tuple[float, float] | None:
    """Return the least score that gives the highest F1 over all classes, and that F1."""
    scores, groups = np.unique(np.concatenate([-c.scores for c in curves]), return_inverse=True)
    hits = np.bincount(groups, np.concatenate([c.is_hit[0] for c in curves])).cumsum()
    false = np.bincount(groups, np.concatenate([c.is_false[0] for c in curves])).cumsum()
    if not hits.any():
        return None
    f1 = 2 * hits / (hits + false + sum(len(curve.label_patches) for curve in curves))
    return float(-scores[f1.argmax()]), float(f1.max())


def _record_mistakes(
    matches: _Matches, predictions: Predictions, record: PatchRecord, min_score: float
) -> None:
    """Record the misses and false alarms at an IoU of 0.5, and 1 - F1 as each patch's error."""
    pairs = zip(matches.predictions, matches.label_of[0].tolist(), strict=True)
    kept = [(item, label) for item, label in pairs if item.score >= min_score]
    found, windows = {label for _, label in kept}, predictions.ground.windows
    misses = [item for number, item in enumerate(matches.labels) if number not in found]
    false_alarms = [item for item, label in kept if label == UNMATCHED]
    for item in (item for item in misses if item.counts):
        shape = item.in_patch(windows[item.patches[0]])
        record.mistakes.append(Mistake(item.patches[0], shape, item.class_id, None))
    for item in (item for item in false_alarms if item.counts):
        shape, score = (
            item.in_patch(windows[item.patches[0]]),
            item.score if predictions.has_scores else None,
        )
        record.mistakes.append(Mistake(item.patches[0], shape, None, item.class_id, score))

    def count_by_patch(items: list[Item]) -> Array:
        patches = [n for item in items if item.counts or item.is_repeat for n in item.patches]
        return np.bincount(np.array(patches, int), minlength=len(windows))

    hits = count_by_patch([matches.labels[number] for number in found - {UNMATCHED}])
    wrong = count_by_patch([*misses, *false_alarms])
    is_scored = (record.predicted_pixels > 0) | (hits + wrong > 0)
    record.errors[is_scored] = (wrong / np.maximum(2 * hits + wrong, 1))[is_scored]


def _shapes_by_patch(items: Iterable[Item], ground: Ground) -> dict[int, list[tuple[int, Any]]]:
    by_patch = defaultdict(list)
    for item in items:
        for patch in item.patches:
            by_patch[patch].append((item.class_id, item.in_patch(ground.windows[patch])))
    return by_patch
