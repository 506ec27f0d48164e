"""Judging a probability by what the model usually gives that class.

A model gives a rare class low probabilities, even where it is right. So, as in confident learning,
each is divided by the mean over the places that are labelled with its class.
"""

from __future__ import annotations

import numpy as np

from ...grid import Array, Bools, Floats

MIN_SCORE = 0.5  # from which a label is suspect
MIN_USUAL = 0.1  # a model that gives a class less, where it is labelled, does not know it


class Confidence:
    def __init__(self, usual: Floats, is_labelled: Bools) -> None:
        """`usual` has each class's mean probability where it is labelled."""
        self.agreement = float(usual.sum())
        self.is_judged: Bools = is_labelled & (usual >= MIN_USUAL)
        self.is_unknown_to_model: Bools = is_labelled & ~self.is_judged
        self._weights = np.where(is_labelled, 1 / usual.clip(MIN_USUAL), 1).astype(np.float32)
        self._weights[self.is_unknown_to_model] = 0

    def chances(self, probabilities: Floats) -> Floats:
        """Return the weighted probabilities of classes that do not exclude each other."""
        weighted = probabilities * self._weights
        return np.asarray(weighted / (weighted + 1 - probabilities).clip(1e-9))

    def doubt(self, probabilities: Floats, present: Array) -> tuple[Floats, Array]:
        """Return how far (n, classes) speak against the present classes, and the best others.

        The doubt is from 0 to 1, and over 0.5 if the other class is the likelier.
        """
        weighted, rows = probabilities * self._weights, np.arange(len(present))
        own = weighted[rows, present]
        weighted[rows, present] = -1
        others = weighted.argmax(axis=1)
        best = weighted[rows, others].clip(0)
        return best / (best + own).clip(1e-9) * self.is_judged[present], others
