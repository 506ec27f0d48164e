"""The baseline as a model for predictions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..baseline.model import train
from ..baseline.sample import tile_side
from ..errors import DatasetError
from ..grid import Array
from ..host import Host
from .models import Model, Scaling
from .settings import FLOATS, PredictOptions
from .training import Training


class BaselineModel(Model):
    name = "The baseline"
    scaling = Scaling(FLOATS)

    def __init__(self, training: Training, host: Host) -> None:
        """Train it. `training` is a dataset or a collection."""
        assert training.collection  # see `without_export`  # nosec B101
        self._baseline = baseline = train(training.collection, host)
        if training.task.has_pixel_targets:
            self.margin, self.window_size = baseline.margin, tile_side(baseline.extractor.cell)

    def adapt(self, options: PredictOptions) -> PredictOptions:
        # With their margin, windows agree where they meet, so they need not overlap.
        overlap = 0 if self.margin else options.overlap
        return replace(options, normalize=None, logits=False, overlap=overlap, batch_size=1)

    def run(self, batch: Array) -> list[Array]:
        score = self._baseline.pixel_scores if self.margin else self._baseline.patch_scores
        return [np.stack(list(map(score, batch)))]

    def describe(self) -> list[str]:
        return [self._baseline.describe()]


def without_export(training: Training) -> Training:
    """Return the dataset that an export was made from, since the baseline reads its patches."""
    if training.collection is None:
        raise DatasetError(
            f"{training.folder} is an export. Give the baseline the dataset that it was made from."
        )
    return Training.from_collection(training.collection) if training.export else training
