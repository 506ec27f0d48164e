"""Training the baseline on a dataset's train split, and applying it to images."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..collection.collection import Collection
from ..dataset.split_lists import ALL_PATCHES
from ..errors import DatasetError
from ..grid import Array
from ..host import Host
from ..parallel.progress import Progress
from .estimators import Estimator, fit_estimator
from .features import FeatureExtractor
from .mosaic import Mosaics
from .network import ROUNDS, import_networks
from .sample import draw_sample, fit_extractor
from .scoring import cell_scores, margin_of, pixel_scores

TRAIN = "train"
TRAINING_UNIT = "training rounds"


@dataclass(frozen=True, eq=False)
class Baseline:
    """A trained model. Its images are (bands, height, width), with NaN for what is missing."""

    classes: dict[int, str]  # of its channels; empty for a regression, which has one
    split: str  # that it has learned from
    patch_count: int
    extractor: FeatureExtractor
    estimator: Estimator

    @property
    def margin(self) -> int:
        """The pixels around a window on which its scores depend."""
        return margin_of(self.extractor)

    def pixel_scores(self, image: Array) -> Array:
        """Return (channels, height, width) for an image of whole cells, without its `margin`."""
        return pixel_scores(image, self.extractor, partial(cell_scores, self.estimator))

    def patch_scores(self, image: Array) -> Array:
        """Return a classification's (channels,) for the image of a patch."""
        return np.asarray(self.estimator.scores(self.extractor.of_patch(image)[None])[0])


def train(collection: Collection, host: Host, split: str | None = None) -> Baseline:
    """Train on a split: by default on train or, in a dataset without splits, on all patches."""
    split = split or (TRAIN if collection.is_split else ALL_PATCHES)
    mosaics = open_mosaics(collection, split)
    extractor = fit_extractor(mosaics, host)
    sample = draw_sample(mosaics, extractor, host, {})
    progress, classes = Progress(host, ROUNDS, TRAINING_UNIT), mosaics.classes
    estimator = fit_estimator(sample.features, sample.targets, list(classes), progress, host)
    return Baseline(classes, split, len(mosaics.patches), extractor, estimator)


def open_mosaics(collection: Collection, split: str) -> Mosaics:
    """Return the patches to learn from, or raise if the baseline cannot learn."""
    if not collection.has_targets:
        raise DatasetError(f"{collection.folder} has no labels for the baseline to learn from.")
    if not (patches := collection.patches(split)):
        raise DatasetError(
            f"The split '{split}' of {collection.folder} has no patch to learn from."
        )
    import_networks()
    return Mosaics(collection, patches)
