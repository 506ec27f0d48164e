"""Scores of class masks, of patch classes and of regression."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar

import numpy as np
import shapely

from ..errors import DatasetError
from ..grid import Array, Bools, Floats
from ..host import Host
from ..importing.join import frame
from ..labels.classes import BACKGROUND, BACKGROUND_NAME
from ..parallel.threads import map_with_progress
from ..raster import features
from ..tasks.base import Overlay
from ..tasks.classification import Classification
from .ground import Ground
from .predictions import Predictions
from .record import Mistake, PatchRecord, Scores, mean_of_defined, ratio

Result = TypeVar("Result")

MAX_MISTAKES_PER_PATCH = 100  # the largest regions go on the map
MIN_PREDICTED_SHARE = 0.5  # of a patch's known pixels, for its class to be scored
CLASS_COLUMNS = {
    "iou": "IoU",
    "f1": "F1",
    "users_accuracy": "User's accuracy",
    "producers_accuracy": "Producer's accuracy",
}


class _Pair(NamedTuple):
    """A patch's label and prediction."""

    label: Array
    predicted: Array
    known: Bools
    covered: Bools  # by the prediction
    scored: Bools  # the known pixels, without any that are left out for having no prediction
    once: Bools  # the pixels that count here, and not in another patch

    @property
    def counted(self) -> Bools:
        return self.scored & self.once


def _pairs(
    predictions: Predictions, record: PatchRecord, host: Host, work: Callable[[int, _Pair], Result]
) -> Iterator[tuple[int, _Pair, Result]]:
    """Yield each patch's index and pixels, with what `work` makes of them on a thread."""
    ground = predictions.ground

    def read(index: int) -> tuple[int, _Pair, Result]:
        once = ground.belongs(index)
        if predictions.is_map:
            once &= ~ground.in_earlier_site(index)
        (predicted, covered), label = predictions.pixels(index), ground.patches[index].target()
        known = ground.known(index)
        pair = _Pair(label, predicted, known, covered, known & predictions.scored(covered), once)
        return index, pair, work(index, pair)

    for index, pair, result in map_with_progress(read, range(len(ground)), host, batch=2):
        record.count_pixels(index, pair.known & pair.once, pair.covered)
        yield index, pair, result


def score_masks(predictions: Predictions, record: PatchRecord, host: Host) -> Scores:
    ground = predictions.ground
    unpredicted = max(ground.classes) + 1  # stands for the class of a pixel without a prediction
    size = unpredicted + 1
    confusion, totals = np.zeros((size, size), np.int64), np.zeros((len(ground), 3, size))

    def compare(index: int, pair: _Pair) -> tuple[Array, list[Mistake]]:
        with ground.patches[index].site.named_errors():
            if unknown := {*np.unique(pair.label[pair.known]).tolist()} - ground.classes.keys():
                raise DatasetError(
                    f"The mask of {ground.patches[index].name} holds the value {min(unknown)}, "
                    "which is not a class of the dataset."
                )
        rows, counted = pair.label.astype(np.int32) * size, pair.counted
        codes = rows + np.where(pair.covered, pair.predicted, unpredicted)
        counts = np.bincount(codes[counted], minlength=size * size).reshape(size, size)
        found = np.where(pair.covered, pair.predicted, BACKGROUND).astype(np.int32)
        regions = _regions(rows + found, counted & (pair.label != found))
        return counts, [Mistake(index, shape, *divmod(code, size)) for shape, code in regions]

    for index, pair, (counts, mistakes) in _pairs(predictions, record, host, compare):
        confusion += counts
        totals[index] = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
        is_wrong = ((pair.label != pair.predicted) | ~pair.covered)[pair.scored]
        record.errors[index] = ratio(np.count_nonzero(is_wrong), is_wrong.size)
        record.mistakes += mistakes
        shown = np.where(pair.covered, pair.predicted, ground.collection.ignore_index or BACKGROUND)
        record.add_overlay(index, Overlay(shown.astype(np.uint8)))
    ids = list(ground.classes)
    samples = totals[:, 1].sum(axis=1)
    correct = totals[:, 0].sum(axis=1)
    return _class_scores(
        ground.classes, confusion[np.ix_(ids, ids)], totals[..., ids], correct, samples
    )


def _regions(codes: Array, is_wrong: Bools) -> list[tuple[Any, int]]:
    """Return the largest wrong regions and their codes, without those only one pixel wide."""
    is_square = is_wrong[1:, 1:] & is_wrong[:-1, 1:] & is_wrong[1:, :-1] & is_wrong[:-1, :-1]
    if not is_square.any():
        return []
    padded = np.pad(is_square, 1)
    is_wide = padded[1:, 1:] | padded[:-1, 1:] | padded[1:, :-1] | padded[:-1, :-1]
    outlines = features.shapes(codes, is_wide)
    regions = [(shapely.geometry.shape(outline), int(code)) for outline, code in outlines]
    return sorted(regions, key=lambda region: -region[0].area)[:MAX_MISTAKES_PER_PATCH]


def score_patch_classes(predictions: Predictions, record: PatchRecord, host: Host) -> Scores:
    """Score whole patches. One that overlaps others weighs only the ground that belongs to it."""
    ground = predictions.ground
    classes = {BACKGROUND: BACKGROUND_NAME} | ground.classes
    ids, weights = list(classes), np.zeros(len(ground))
    is_labelled, is_predicted = np.zeros((2, len(ground), len(ids)), bool)

    def classify(index: int, pair: _Pair) -> list[int]:
        return predicted_classes(predictions, index, pair.predicted, pair.known, pair.covered)

    for index, pair, found in _pairs(predictions, record, host, classify):
        record.predicted_pixels[index] = record.known_pixels[index] if found else 0
        if not pair.known.any() or (predictions.predicted_only and not found):
            continue
        labels = ground.patches[index].summary.get("labels") or [BACKGROUND]
        weights[index] = ratio((pair.known & pair.once).sum(), pair.known.sum())
        is_labelled[index], is_predicted[index] = np.isin(ids, labels), np.isin(ids, found)
        missed, false = sorted({*labels} - {*found}), sorted({*found} - {*labels})
        record.errors[index] = 1 - len({*labels} & {*found}) / len({*labels, *found})
        outline = frame(ground.grid(index))
        record.mistakes += [Mistake(index, outline, *ids_) for ids_ in zip_longest(missed, false)]
        record.add_overlay(index, Classification.frames(found, ground.size))
    # Background is a class only if the dataset has it, or if a prediction chose it as the one.
    has_background = BACKGROUND in ground.classes or (
        is_predicted[:, 0].any() and not ground.is_multi_label
    )
    first = 0 if has_background else 1
    is_labelled, is_predicted = is_labelled[:, first:], is_predicted[:, first:]
    totals = (
        np.stack([is_labelled & is_predicted, is_labelled, is_predicted], 1)
        * weights[:, None, None]
    )
    if ground.is_multi_label:
        hits, labelled, predicted = totals.sum(axis=0)
        neither = weights.sum() - labelled - predicted + hits
        confusion = np.stack([neither, predicted - hits, labelled - hits, hits], 1).reshape(
            -1, 2, 2
        )
    else:
        confusion = (is_labelled * weights[:, None]).T @ is_predicted
    confusion = confusion.astype(int) if (weights % 1 == 0).all() else confusion.round(4)
    correct = (is_labelled == is_predicted).all(axis=1) * weights
    return _class_scores({n: classes[n] for n in ids[first:]}, confusion, totals, correct, weights)


def predicted_classes(
    predictions: Predictions, index: int, ids: Array, known: Bools, covered: Bools
) -> list[int]:
    """Return a patch's classes given its pixels, or none if too little of it has a prediction."""
    seen = known & covered
    if not seen.any() or seen.sum() < MIN_PREDICTED_SHARE * known.sum():
        return []
    found = predictions.patch_classes(index)
    found = _classes_by_share(ids[seen], predictions) if found is None else found
    is_multi_label = predictions.ground.is_multi_label
    found = [n for n in dict.fromkeys(found) if n] if is_multi_label else found[:1]
    return found or [BACKGROUND]


def _classes_by_share(ids: Array, predictions: Predictions) -> list[int]:
    """Return the classes of a patch's pixels, largest first.

    A classifier's map also shows the classes of the windows around the patch, so only the largest
    counts. Any other map is judged by the rule that labelled the patches.
    """
    shares, ground = np.bincount(ids) / len(ids), predictions.ground
    if predictions.classifies_patches and not ground.is_multi_label:
        return [int(shares.argmax())]
    min_fraction = ground.collection.manifests[0].options.get("min_fraction") or 0
    ranked = np.argsort(-shares, kind="stable").tolist()
    return [n for n in ranked if n != BACKGROUND and shares[n] and shares[n] >= min_fraction]


def _class_scores(
    classes: Mapping[int, str], confusion: Array, totals: Floats, correct: Floats, samples: Floats
) -> Scores:
    """Return the scores of classes. All arrays but `confusion` have a row for each patch.

    `totals` holds what is correct, what is labelled and what is predicted, by class.
    """

    def by_class(weights: Floats) -> dict[str, Floats]:
        hits, labelled, predicted = np.tensordot(weights, totals, 1)
        ious, f1s = ratio(hits, labelled + predicted - hits), ratio(2 * hits, labelled + predicted)
        values = ious, f1s, ratio(hits, predicted), ratio(hits, labelled)
        return dict(zip(CLASS_COLUMNS, values, strict=True))

    def headline(weights: Floats) -> dict[str, float]:
        table = by_class(weights)
        return {
            "mean_iou": mean_of_defined(table["iou"]),
            "mean_f1": mean_of_defined(table["f1"]),
            "accuracy": float(ratio(weights @ correct, weights @ samples)),
        }

    names = list(classes.values())
    tables = by_class(np.ones(len(totals))) | {
        "support": totals[:, 1].sum(axis=0).round().astype(int)
    }
    details: dict[str, Any] = {"classes": names, "confusion": confusion.tolist()}
    details |= {
        key: dict(zip(names, column.tolist(), strict=True)) for key, column in tables.items()
    }
    notes = () if confusion.ndim > 2 else (_baseline_note(names, totals[:, 1].sum(axis=0)),)
    return Scores(headline, details, CLASS_COLUMNS | {"support": "Labelled"}, samples > 0, notes)


def _baseline_note(names: Sequence[str], labelled: Floats) -> str:
    """Say what a model scores that has learned nothing, which is much if one class dominates."""
    share = float(ratio(labelled.max(), labelled.sum()))
    return (
        f"Always predicting {names[int(labelled.argmax())]} would give a mean IoU of "
        f"{share / max(np.count_nonzero(labelled), 1):.3f} and an accuracy of {share:.3f}."
    )


def score_values(predictions: Predictions, record: PatchRecord, host: Host) -> Scores:
    """Score a regression. Bias is the prediction minus the label."""
    rows = np.zeros((len(predictions.ground), 6))
    mean_label = cache(lambda: _mean_label(predictions.ground, host))
    for index, pair, _ in _pairs(predictions, record, host, lambda *_: None):
        # A missing number has no error of its own, so it gets that of a model without skill.
        fill = mean_label() if (pair.scored & ~pair.covered).any() else np.nan
        differences = np.where(pair.covered, pair.predicted, fill) - pair.label.astype(float)
        labels, errors = pair.label[pair.counted].astype(float), differences[pair.counted]
        mean = labels.sum() / max(len(labels), 1)
        spread = np.square(labels - mean).sum()  # about the patch's own mean, to keep its digits
        rows[index] = len(labels), errors.sum(), np.abs(errors).sum(), errors @ errors, mean, spread
        errors = differences[pair.scored]
        record.errors[index] = np.sqrt(ratio(errors @ errors, len(errors)))
        shown = np.where(pair.covered, pair.predicted, np.nan)
        record.add_overlay(index, Overlay(shown.astype(np.float32)))
    counts, means = rows[:, 0], rows[:, 4]

    def headline(weights: Floats) -> dict[str, float]:
        count, total, absolute, squared, _, spread = weights @ rows
        mean = ratio((weights * counts) @ means, count)
        spread += (weights * counts) @ np.square(means - mean)
        return {
            "rmse": float(np.sqrt(ratio(squared, count))),
            "mae": float(ratio(absolute, count)),
            "bias": float(ratio(total, count)),
            "r2": float(1 - ratio(squared, spread)),
        }

    return Scores(headline, {}, {}, counts > 0)


def _mean_label(ground: Ground, host: Host) -> float:
    def total_and_count(index: int) -> tuple[float, int]:
        labels = ground.patches[index].target()[ground.known(index) & ground.belongs(index)]
        return labels.sum(dtype=float), labels.size

    total, count = np.sum([*map_with_progress(total_and_count, range(len(ground)), host)], axis=0)
    return float(total / count)
