"""The baseline's predictions, made from the dataset's own patches as they are scored."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..baseline.model import TRAIN, train
from ..baseline.mosaic import Mosaics, read_image
from ..dataset.split_lists import ALL_PATCHES, FOLD_LISTS, allowed_splits
from ..errors import DatasetError, pluralize
from ..grid import Array, Bools
from ..host import Host
from ..remedies import remedy
from .ground import DEFAULT_SPLIT, Ground
from .predictions import Prediction, Predictions

THRESHOLD = 0.5  # of a class that is judged on its own
TO_BEAT = "the figure that a deep model has to beat"
SPLIT_IT = remedy(cli="`patchmill split`", algorithm="'Split again'")


class BaselinePredictions(Predictions):
    def __init__(self, ground: Ground, host: Host) -> None:
        """Train the baseline: on train or, to score a list of a fold, on that fold's train."""
        super().__init__(ground)
        collection = ground.collection
        if not collection.is_split:
            raise DatasetError(
                f"{collection.folder} has no splits, so the baseline could be scored only on what "
                "it has learned from. Split it first, with " + SPLIT_IT + "."
            )
        is_fold = allowed_splits(ground.split) == FOLD_LISTS
        split = f"{ground.split.partition('/')[0]}/{TRAIN}" if is_fold else TRAIN
        self._baseline = train(collection, host, split)
        self._mosaics = Mosaics(collection, collection.patches(ALL_PATCHES))
        self._ids = np.array(list(self._baseline.classes))
        learned = {patch.name for patch in collection.patches(split)}
        self._seen_count = sum(patch.name in learned for patch in ground.patches)
        if self._seen_count:
            self.warnings.append(
                f"The baseline has learned from {self._seen_count:,} of these "
                f"{pluralize(len(ground), 'patch')}, so its scores here are too high."
            )

    def pixels(self, index: int) -> tuple[Array, Bools]:
        ground = self.ground
        if ground.task.has_patch_labels:  # `patch_classes` has the prediction
            return np.zeros((ground.size,) * 2, np.int32), np.ones((ground.size,) * 2, bool)
        site, window = ground.patches[index].site, ground.windows[index]
        scores = self._baseline.window_scores(self._mosaics, site, window)
        values = self._ids[scores.argmax(axis=0)] if ground.task.has_classes else scores[0]
        return values, np.isfinite(scores[0])

    def patch_classes(self, index: int) -> list[int] | None:
        scores = self._baseline.patch_scores(read_image(self.ground.patches[index]))
        chosen = scores >= THRESHOLD if self.ground.is_multi_label else [scores.argmax()]
        return list(self._ids[chosen].tolist())

    def objects(self, index: int) -> list[Prediction]:
        raise AssertionError("`train` refuses the tasks that have objects.")

    @property
    def _is_to_beat(self) -> bool:
        return self.ground.split == DEFAULT_SPLIT and not self._seen_count

    def notes(self) -> Iterator[str]:
        if self._is_to_beat:
            yield f"This score on {DEFAULT_SPLIT} is {TO_BEAT}."
        else:
            yield f"This is not {TO_BEAT}: for that, score the split {DEFAULT_SPLIT}."
        yield self._baseline.describe()

    def details(self) -> dict[str, Any]:
        return {"baseline": {"trained_on": self._baseline.split, "to_beat": self._is_to_beat}}
