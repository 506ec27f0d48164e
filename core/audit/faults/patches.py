"""Suspect classes of whole patches. The patches that one feature labels are judged together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import shapely

from ...collection.sites import Site
from ...evaluation.pixel_scores import predicted_classes
from ...evaluation.predictions import Predictions
from ...grid import Bools, Floats
from ...host import Host
from ...labels.classes import BACKGROUND
from ...parallel.threads import map_with_progress
from .confidence import MIN_SCORE, Confidence
from .coverage import Coverage
from .labels import SiteLabels
from .suspect import Suspect

# Each of several classes can be doubted, so at MIN_SCORE most patches would be suspect.
MIN_SCORE_OF_SEVERAL = 0.9


class PatchFaults:
    def __init__(
        self, predictions: Predictions, labels: Mapping[Site, SiteLabels], host: Host
    ) -> None:
        self._predictions, self._ground, self.labels = predictions, predictions.ground, labels
        self._coverage, self._class_ids = Coverage(predictions), np.array(predictions.class_ids)
        patches = self._ground.patches
        rows = map_with_progress(self._patch_probabilities, range(len(patches)), host)
        self._probabilities = np.array(list(rows))
        self._is_judged = ~np.isnan(self._probabilities[:, 0])
        self.judged_patches = int(self._is_judged.sum())
        self._has_class = np.array(
            [np.isin(self._class_ids, p.summary.get("labels") or [BACKGROUND]) for p in patches]
        )
        has_class = self._has_class & self._is_judged[:, None]
        sums, counts = (
            np.where(has_class, self._probabilities, 0).sum(axis=0),
            has_class.sum(axis=0),
        )
        self.confidence = Confidence(sums / counts.clip(1), counts > 0)

    def suspects(self) -> Iterator[Suspect]:
        return self._of_several_classes() if self._ground.is_multi_label else self._of_one_class()

    def _patch_probabilities(self, index: int) -> Floats:
        """Return a patch's probability of each class, or NaN if the model has not seen enough."""
        predictions = self._predictions
        values, covered = predictions.probabilities(index)
        seen = self._coverage.seen(index, covered)
        ids = predictions.pixels(index)[0]
        found = predicted_classes(predictions, index, ids, self._ground.known(index), seen)
        if not found:
            return np.full(len(values), np.nan)
        if predictions.has_patch_probabilities:
            return np.asarray(values[:, seen].mean(axis=1, dtype=float))
        return np.isin(self._class_ids, found).astype(float)

    def _of_one_class(self) -> Iterator[Suspect]:
        groups = defaultdict[tuple[Site, int | None, int | None], list[int]](list)
        for index in np.flatnonzero(self._is_judged).tolist():
            site, feature = self._ground.patches[index].site, self._main_feature(index)
            groups[site, feature, index if feature is None else None].append(index)
        for (site, feature, _), indices in groups.items():
            present = self._has_class[indices[:1]].argmax(axis=1)
            means = self._probabilities[indices].mean(axis=0, keepdims=True)
            (doubt,), other = self.confidence.doubt(means, present)
            if doubt > MIN_SCORE:
                outline = self._ground.outline(indices[0])
                shape = outline if feature is None else self.labels[site].shapes[feature]
                classes = self._class_ids[present].tolist(), self._class_ids[other].tolist()
                yield Suspect(site, shape, float(doubt), *classes, feature, indices)

    def _of_several_classes(self) -> Iterator[Suspect]:
        """Yield the patches in which the model misses a class, or sees another."""
        is_judged = self.confidence.is_judged & (self._class_ids != BACKGROUND)
        for index in np.flatnonzero(self._is_judged).tolist():
            has_class, site = self._has_class[index], self._ground.patches[index].site
            chances = self.confidence.chances(self._probabilities[index])
            doubts = np.abs(has_class - chances) * is_judged
            if doubts.max() > MIN_SCORE_OF_SEVERAL:
                suggested = has_class ^ (doubts > MIN_SCORE_OF_SEVERAL)
                classes = self._ids_of(has_class), self._ids_of(suggested)
                outline = self._ground.outline(index)
                yield Suspect(site, outline, float(doubts.max()), *classes, None, [index])

    def _ids_of(self, has_class: Bools) -> Sequence[int]:
        return [n for n in self._class_ids[has_class].tolist() if n != BACKGROUND] or [BACKGROUND]

    def _main_feature(self, index: int) -> int | None:
        """Return the feature of a patch's class that covers the most of it."""
        labels, outline = self.labels[self._ground.patches[index].site], self._ground.outline(index)
        near = labels.tree.query(outline, "intersects")
        near = near[np.isin(labels.class_ids[near], self._class_ids[self._has_class[index]])]
        areas = shapely.area(shapely.intersection(labels.shapes[near], outline))
        return int(near[areas.argmax()]) if areas.any() else None
