"""A small neural network on features, trained by scikit-learn."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from ..errors import PatchmillError
from ..grid import Array
from ..host import Host
from ..parallel.progress import Progress
from ..remedies import pip_remedy

SEED = 0
HIDDEN_UNITS = (64, 32)
# Few steps on large batches, since BLAS's threads wait for each other at every step, and on a busy
# computer for long.
ROUNDS, BATCHES_PER_ROUND, MIN_BATCH_SIZE, MAX_BATCH_SIZE = 8, 40, 128, 2048
AVERAGED_ROUNDS = 4  # the last ones, whose mean is steadier than any of them
LEARNING_RATE = 0.008
MIN_PENALTY, PRIOR_WEIGHT = 0.0012, 4  # on large weights. Few examples need a higher penalty.
MAX_DEVIATIONS = 6  # features are clipped here, so that strange imagery is not extrapolated
MIN_DEVIATION = 1e-3


def import_networks() -> Any:
    """Return scikit-learn's module of neural networks, or raise if it cannot be imported."""
    try:
        return import_module("sklearn.neural_network")
    except ImportError as error:
        raise PatchmillError(
            f"The baseline needs the Python package scikit-learn ({error}). "
            + pip_remedy("scikit-learn")
        ) from None


@dataclass(frozen=True, eq=False)
class Network:
    """Trained weights. They are plain arrays, so that any thread or worker can apply them."""

    mean: Array  # of each feature
    deviation: Array
    layers: list[tuple[Array, Array]]  # weights and biases

    def outputs(self, features: Array) -> Array:
        """Return (n, outputs) for (n, features), before the last activation."""
        values = _standardise(features, self.mean, self.deviation)
        for weights, biases in self.layers[:-1]:
            values = np.maximum(values @ weights + biases, 0)
        weights, biases = self.layers[-1]
        return np.asarray(values @ weights + biases)


def fit_network(
    features: Array, targets: Array, *, influence: Array, progress: Progress, host: Host
) -> Network:
    """Train on class numbers, on a row of booleans for each example, or on standardised floats.

    Two classes have one output. A feature whose `influence` is under 1 is scaled down, so that
    the penalty on weights holds it back. `progress` advances by `ROUNDS`.
    """
    networks, random = import_networks(), np.random.default_rng(SEED)
    batch_size = int(np.clip(len(targets) // BATCHES_PER_ROUND, MIN_BATCH_SIZE, MAX_BATCH_SIZE))
    penalty = MIN_PENALTY + PRIOR_WEIGHT / (len(targets) + 2 * MIN_BATCH_SIZE)
    is_regression = targets.dtype.kind == "f"
    estimator = (networks.MLPRegressor if is_regression else networks.MLPClassifier)(
        hidden_layer_sizes=HIDDEN_UNITS,
        alpha=penalty * batch_size,  # which scikit-learn divides by
        batch_size=batch_size,
        learning_rate_init=LEARNING_RATE,
        shuffle=False,
        random_state=SEED,
    )
    labels = np.unique(targets) if targets.ndim == 1 else np.arange(targets.shape[1])
    options = {} if is_regression else {"classes": labels}
    mean = features.mean(axis=0, dtype=float).astype(np.float32)
    deviation = np.maximum(features.std(axis=0), MIN_DEVIATION)
    history = []
    for _ in range(ROUNDS):
        host.stop_if_cancelled()
        rows = np.resize(random.permutation(len(targets)), BATCHES_PER_ROUND * batch_size)
        inputs = _standardise(features[rows], mean, deviation) * influence
        estimator.partial_fit(inputs, targets[rows], **options)
        history.append([array.copy() for array in (*estimator.coefs_, *estimator.intercepts_)])
        progress.advance()
    arrays = [np.mean(steps, axis=0) for steps in zip(*history[-AVERAGED_ROUNDS:], strict=True)]
    arrays[0] *= influence[:, None]
    depth = len(estimator.coefs_)
    return Network(mean, deviation, list(zip(arrays[:depth], arrays[depth:], strict=True)))


def _standardise(features: Array, mean: Array, deviation: Array) -> Array:
    values = features - mean
    values /= deviation
    return np.asarray(values.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS, out=values))
