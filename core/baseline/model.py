"""Training the baseline on a dataset's train split, and applying it to images."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..collection.collection import Collection
from ..collection.sites import Site, SitePatch
from ..dataset.split_lists import ALL_PATCHES
from ..errors import DatasetError, pluralize
from ..grid import Array, Window
from ..host import Host
from ..parallel.progress import Progress
from ..remedies import remedy
from .estimators import Estimator, fit_estimator
from .features import FeatureExtractor
from .mosaic import Mosaics
from .network import ROUNDS, import_networks
from .sample import Sample, Tile, draw_sample, fit_extractor, tile_side
from .scoring import cell_scores, margin_of, part_scores, pixel_scores

TRAIN = "train"
TRAINING_UNIT = "training rounds"
AUDIT = remedy(cli="`patchmill audit --model baseline`", algorithm="the audit")

_latest: dict[str, Baseline] = {}  # by the digest of what it has learned from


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

    def window_scores(self, mosaics: Mosaics, site: Site, window: Window) -> Array:
        """Return (channels, height, width) for a window of a site's patches."""
        scores = np.empty((self.estimator.channel_count, *window.shape), np.float32)
        score = partial(cell_scores, self.estimator)
        for block in Window.from_shape(window.shape).blocks(tile_side(self.extractor.cell)):
            part = Tile(site, block.shifted(window.row, window.col).intersection(window))
            rows, cols = part.window.slices_in(window)
            scores[:, rows, cols] = part_scores(mosaics, part, self.extractor, lambda _: score)
        return scores

    def patch_scores(self, image: Array) -> Array:
        """Return a classification's (channels,) for the image of a patch."""
        return np.asarray(self.estimator.scores(self.extractor.of_patch(image)[None])[0])

    def describe(self) -> str:
        source = "the dataset" if self.split == ALL_PATCHES else self.split
        return f"The baseline has learned from {source}: {pluralize(self.patch_count, 'patch')}."


def train(collection: Collection, host: Host, split: str | None = None) -> Baseline:
    """Train on a split: by default on train or, in a dataset without splits, on all patches.

    The latest model is kept in memory, and used again for as long as its patches stay the same.
    """
    if collection.sites[0].task.has_objects:
        raise DatasetError(
            f"The baseline cannot find objects, and the task of {collection.folder} is "
            f"{collection.task}. For a map of their pixels, make a segmentation dataset from the "
            "same labels. To check the labels, use " + AUDIT + "."
        )
    split = split or (TRAIN if collection.is_split else ALL_PATCHES)
    mosaics = open_mosaics(collection, split)
    digest = _digest(collection, split, mosaics.patches, host)
    baseline = _latest.get(digest) or _fit(mosaics, split, host)
    _latest.clear()
    return _latest.setdefault(digest, baseline)


def _fit(mosaics: Mosaics, split: str, host: Host) -> Baseline:
    extractor = fit_extractor(mosaics, host)
    sample = draw_sample(mosaics, extractor, host, {})
    _require_difference(sample, mosaics, split)
    progress = Progress(host, ROUNDS, TRAINING_UNIT)
    estimator = fit_estimator(sample, mosaics, extractor, progress, host)
    return Baseline(mosaics.classes, split, len(mosaics.patches), extractor, estimator)


def _require_difference(sample: Sample, mosaics: Mosaics, split: str) -> None:
    """Raise if all examples are alike, since the map would then be the same everywhere."""
    first, folder = sample.targets[0], mosaics.collection.folder
    if (sample.targets != first).any():
        return
    if not mosaics.classes:
        shared = f"the value {first:g}"
    elif first.ndim:
        shared = "the same classes"
    else:
        shared = f"the class {mosaics.classes[int(first)]}"
    where = folder if split == ALL_PATCHES else f"the split '{split}' of {folder}"
    raise DatasetError(
        f"All labelled ground in {where} has {shared}, so the baseline has nothing to tell apart. "
        "Label other kinds of ground too, in several places, and update the dataset."
    )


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


def _digest(collection: Collection, split: str, patches: Sequence[SitePatch], host: Host) -> str:
    """Return a text that changes with the patches, even if a mask is edited by hand."""
    headers = [manifest.data for manifest in collection.manifests]
    sha256 = hashlib.sha256(ascii([collection.folder, collection.classes, split, headers]).encode())
    for patch in patches:
        host.stop_if_cancelled()
        facts: list[object] = [patch.name, patch.entry]
        with suppress(OSError):  # reading the file says what is wrong
            statuses = [patch.manifest.path(name).stat() for name in patch.entry["files"].values()]
            facts += [(status.st_size, status.st_mtime_ns) for status in statuses]
        sha256.update(ascii(facts).encode())
    return sha256.hexdigest()
