"""Evaluating: predictions are compared with one split of a dataset or a collection."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..collection.collection import Collection
from ..dataset.split_lists import ALL_PATCHES
from ..errors import CancelledError, InputError, join_names, pluralize
from ..host import Host
from ..labels.classes import BACKGROUND_NAME
from ..remedies import remedy
from .ground import Ground
from .inputs import PredictionInput, open_predictions
from .intervals import CONFIDENCE, MIN_BLOCKS, bootstrap
from .object_scores import score_objects
from .pixel_scores import score_masks, score_patch_classes, score_values
from .predictions import Predictions, ShapePredictions
from .record import PatchRecord, Scores, recording

PREDICTED_ONLY_OPTION = remedy(
    cli="--predicted-only",
    python="`predicted_only=True`",
    algorithm="PREDICTED_ONLY",
    dock="'Score only predicted ground'",
)
TITLES = {
    "mean_iou": "Mean IoU",
    "mean_f1": "Mean F1",
    "accuracy": "Accuracy",
    "ap": "AP",
    "ap50": "AP50",
    "rmse": "RMSE",
    "mae": "MAE",
    "bias": "Bias",
    "r2": "R2",
}


class ScoresText(NamedTuple):
    """An evaluation as text for the dock. See the methods of `Evaluation` of the same names."""

    summary: str
    headline_rows: list[list[str]]
    class_rows: list[list[str]]
    notes: list[str]


class Evaluation:
    """The scores of some predictions.

    `min_score` is the least score of an object that is found. Ground without a prediction counts
    against the model, unless `predicted_only` leaves it out.
    """

    def __init__(
        self,
        folder: Path,
        given: PredictionInput,
        host: Host,
        *,
        split: str | None = None,
        min_score: float = 0,
        predicted_only: bool = False,
    ) -> None:
        self.folder, self.path = folder, given.path
        self.overlays = io.BytesIO()  # a zip file of each patch's predictions
        try:
            self.ground = ground = Ground(Collection.open(folder.absolute(), host), split, host)
            predictions = open_predictions(given, ground, host)
            predictions.predicted_only = predicted_only
            with recording(len(ground), self.overlays) as self.record:
                self.scores = _score(predictions, self.record, host, min_score)
            self.warnings = [*predictions.warnings, *self._coverage_warnings(predictions)]
            self._model_notes, self._details = list(predictions.notes()), predictions.details()
            blocks = np.full(len(ground), -1)
            is_sample = self.scores.is_sample
            blocks[is_sample] = np.unique(ground.blocks[is_sample], return_inverse=True)[1]
            self.block_count = int(blocks.max()) + 1
            self.headline = self.scores.headline(np.ones(len(ground)))
            self.intervals = bootstrap(self.scores.headline, blocks, host)
        except CancelledError:
            raise CancelledError("Cancelled. Nothing was scored.") from None

    @property
    def coverage(self) -> float:
        """The share of the known ground that has a prediction."""
        return float(self.record.predicted_pixels.sum() / max(self.record.known_pixels.sum(), 1))

    @property
    def error_title(self) -> str:
        """What a patch's error measures."""
        task = self.ground.task
        return "1 - F1" if task.has_objects else "Share wrong" if task.has_classes else "RMSE"

    def _coverage_warnings(self, predictions: Predictions) -> Iterator[str]:
        """Yield warnings about ground without a prediction. Raise if that is all of it."""
        ground, record = self.ground, self.record
        skipped = [index for index in range(len(ground)) if predictions.may_have_skipped(index)]
        is_elsewhere = predictions.is_map and len(skipped) == len(ground)
        if is_elsewhere or not record.predicted_pixels.any():
            raise InputError(
                f"{self.path} has no prediction on the known ground of the split '{ground.split}'. "
                "Check that it covers those patches, and that its CRS is right."
            )
        if missing := np.flatnonzero(record.predicted_pixels < record.known_pixels).tolist():
            share = f"{(1 - self.coverage) * 100:.3g}% of the known ground has no prediction"
            place = f"It lies in {self._describe(missing)}."
            if predictions.predicted_only:
                yield f"{share}, and is not scored. {place}"
            else:
                verdict = "wrong" if ground.task.has_classes else "the mean of the labels"
                yield (
                    f"{share}, and counts as {verdict}. {place} If the model was not run there, "
                    "leave it out with " + PREDICTED_ONLY_OPTION + "."
                )
        if missed := [index for index in skipped if record.errors[index] > 0]:
            place = "lie beyond all of the features" if predictions.is_map else "have no entry"
            yield (
                f"Labels count as missed where the model may not have been run, in patches that "
                f"{place}: {self._describe(missed)}."
            )

    def _describe(self, indices: list[int]) -> str:
        names = join_names((self.ground.patches[index].stem for index in indices), 3)
        return f"{len(indices):,} of {pluralize(len(self.ground), 'patch')} ({names})"

    def summary(self) -> str:
        """Return what was scored."""
        text = f"{self.path.name} on {self.ground.split}: {pluralize(len(self.ground), 'patch')}"
        share = f", {math.floor(self.coverage * 1000) / 10:g}% of it predicted"
        return (
            f"{text} in {pluralize(self.block_count, 'block')}{share if self.coverage < 1 else ''}."
        )

    def headline_rows(self) -> list[list[str]]:
        """Return each headline score's title, value and interval, as text."""
        return [
            [
                TITLES[key],
                format_score(value),
                " to ".join(map(format_score, self.intervals[key] or ())),
            ]
            for key, value in self.headline.items()
        ]

    def class_rows(self) -> list[list[str]]:
        """Return the scores by class as text, after a header. Regression has no rows."""
        columns, details = self.scores.class_columns, self.scores.details
        rows = [
            [name, *(format_score(details[key][name]) for key in columns)]
            for name in details.get("classes", ())
        ]
        return rows and [["Class", *columns.values()], *rows]

    def notes(self) -> list[str]:
        note = f"The intervals are {CONFIDENCE:.0%}, from resampling the blocks."
        if self.block_count < MIN_BLOCKS:
            note = f"Under {MIN_BLOCKS} blocks are too few to tell how certain these scores are."
        notes = [*self._model_notes, note, *self.scores.notes]
        if drafted := self.ground.drafted_count:
            notes.append(f"Not scored, for showing accepted drafts: {pluralize(drafted, 'patch')}.")
        support = self.scores.details.get("support", {})
        if absent := [name for name, n in support.items() if not n and name != BACKGROUND_NAME]:
            notes.append(f"Untested classes, which have no label here: {join_names(absent)}.")
        if self.ground.split.rpartition("/")[2] in (ALL_PATCHES, "train") and not self._model_notes:
            notes.append("If the model was trained on these patches, it will do worse elsewhere.")
        return notes

    def text(self) -> ScoresText:
        return ScoresText(self.summary(), self.headline_rows(), self.class_rows(), self.notes())

    def lines(self) -> list[str]:
        headline = [
            [title, value, limits and f"({limits})"]
            for title, value, limits in self.headline_rows()
        ]
        return [self.summary(), *_aligned(headline), *_aligned(self.class_rows()), *self.notes()]

    def to_json(self) -> dict[str, Any]:
        """Return the scores as plain values. One that is undefined is None."""
        ground = self.ground
        errors = zip(
            (patch.name for patch in ground.patches), self.record.errors.tolist(), strict=True
        )
        document = {
            "task": ground.collection.task,
            "split": ground.split,
            "predictions": self.path.name,
            **self._details,
            "patches": len(ground),
            "blocks": self.block_count,
            "coverage": self.coverage,
            **self.headline,
            "intervals": self.intervals,
            **self.scores.details,
            "patch_errors": dict(errors),
            "notes": self.notes(),
            "warnings": self.warnings,
        }
        return dict(_plain(document))


def _score(predictions: Predictions, record: PatchRecord, host: Host, min_score: float) -> Scores:
    task = predictions.ground.task
    if task.has_objects:
        if not isinstance(predictions, ShapePredictions):
            predictions.warnings.append(
                "Each connected region of a class counts as one object, even if it is several."
            )
        return score_objects(predictions, record, host, min_score)
    if isinstance(predictions, ShapePredictions):
        predictions.min_score = min_score
    if task.has_patch_labels:
        return score_patch_classes(predictions, record, host)
    return (score_masks if task.has_classes else score_values)(predictions, record, host)


def format_score(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    if math.isnan(value):
        return "-"
    return f"{value:.3g}" if 0 < abs(value) < 0.001 else f"{value:,.3f}"


def _aligned(rows: list[list[str]]) -> Iterator[str]:
    """Yield a table's lines, with the first column flush left and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        cells = [first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]
        yield f"  {'  '.join(cells)}".rstrip()


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
