"""From features to scores, for one class, several classes or a value."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..grid import Array
from ..host import Host
from ..parallel.progress import Progress
from .features import FeatureExtractor
from .mosaic import Mosaics
from .network import Network, fit_network
from .sample import Sample

Fit = Callable[[Array], Network]  # trains on the examples' targets


class Estimator(ABC):
    network: Network
    channel_count: int

    @abstractmethod
    def scores(self, features: Array) -> Array:
        """Return (n, channels) for (n, features): each class's probability, or one value."""


def fit_estimator(
    sample: Sample, mosaics: Mosaics, extractor: FeatureExtractor, progress: Progress, host: Host
) -> Estimator:
    """Train on class IDs, on rows with a column for each class or, without classes, on values."""
    classes = list(mosaics.classes)
    influence: Array = np.ones(sample.features.shape[1], np.float32)
    if not mosaics.task.has_patch_labels:
        influence = sample.influence(extractor, len(np.unique(sample.targets)) if classes else 1)
    fit = partial(fit_network, sample.features, influence=influence, progress=progress, host=host)
    if not classes:
        return Regressor(fit, sample.targets)
    if sample.targets.ndim > 1:
        return MultiLabelClassifier(fit, sample.targets)
    return Classifier(fit, sample.targets, classes)


class Classifier(Estimator):
    """Probabilities that sum to 1. That of a class without an example is 0."""

    def __init__(self, fit: Fit, ids: Array, classes: Sequence[int]) -> None:
        seen, targets = np.unique(ids, return_inverse=True)
        self.channel_count, self._channels = len(classes), np.searchsorted(classes, seen)
        self.network = fit(targets)

    def scores(self, features: Array) -> Array:
        logits = self.network.outputs(features)
        if logits.shape[1] == 1:  # that of the second class, if there is one
            logits = np.hstack([np.zeros_like(logits), logits])[:, : len(self._channels)]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        scores = np.zeros((len(features), self.channel_count), np.float32)
        scores[:, self._channels] = odds / odds.sum(axis=1, keepdims=True)
        return scores


class MultiLabelClassifier(Estimator):
    """A probability for each class on its own."""

    def __init__(self, fit: Fit, labels: Array) -> None:
        self.channel_count = labels.shape[1]
        # With an extra column, scikit-learn takes even a single class for one of several.
        self.network = fit(np.pad(labels > 0, [(0, 0), (0, 1)]))

    def scores(self, features: Array) -> Array:
        return np.asarray((1 + np.tanh(self.network.outputs(features)[:, :-1] / 2)) / 2)


class Regressor(Estimator):
    """A value within the range of the examples."""

    channel_count = 1

    def __init__(self, fit: Fit, values: Array) -> None:
        self._mean, self._deviation = (
            float(values.mean(dtype=float)),
            float(values.std(dtype=float)),
        )
        self._limits = values.min(), values.max()
        targets = (values - self._mean) / (self._deviation or 1)
        self.network = fit(targets)

    def scores(self, features: Array) -> Array:
        return (self.network.outputs(features) * self._deviation + self._mean).clip(*self._limits)
