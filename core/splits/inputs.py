"""The patches to deal, as columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .. import crs
from ..dataset.manifest import Manifest
from ..dataset.split_lists import SPLITS
from ..errors import RecipeError
from ..grid import Array, Bools
from .features import SnapshotFeatures

NO_SPLIT = -1  # in place of a split's position in SPLITS
NO_PAIRS = np.zeros((0, 2), int)


class VisibleObjects(NamedTuple):
    pairs: Array  # (n, 2): a patch, and the number of an object that shows in it
    features: SnapshotFeatures | None = (
        None  # what those numbers stand for, where the dataset keeps it
    )


@dataclass(frozen=True)
class SplitInputs:
    """Patches go by their position in the manifest."""

    manifest: Manifest
    anchors: Array  # (patches, 2), row first
    classes: list[str]
    amounts: Array  # (patches, classes), in pixels, objects or patches
    find_objects: Callable[
        [], VisibleObjects
    ]  # called late, since only some strategies need the features

    @cached_property
    def objects(self) -> VisibleObjects:
        return self.find_objects()

    def __len__(self) -> int:
        return len(self.anchors)

    @property
    def patch_size(self) -> int:
        return self.manifest.patch_size or 1

    @cached_property
    def is_labelled(self) -> Bools:
        return np.asarray(self.amounts.any(axis=1))

    @cached_property
    def links(self) -> Array:
        """The sightings of objects in several patches, and of only one for each set of patches."""
        patches, objects = self.objects.pairs.T
        marks = np.random.default_rng(0).integers(1 << 63, size=len(self), dtype=np.uint64)
        counts = np.bincount(objects)
        digests = np.zeros(len(counts), np.uint64)
        np.add.at(digests, objects, marks[patches])
        is_first = np.zeros(len(counts), bool)
        is_first[np.unique(digests, return_index=True)[1]] = True
        return np.asarray(self.objects.pairs[(is_first & (counts > 1))[objects]])

    def pixel_metres(self) -> Array:
        """Return a pixel's height and width on the ground, where they are least."""
        grid = self.manifest.grid
        if grid is None or not self.manifest.patch_size:
            raise RecipeError("The manifest does not say where its patches lie, so no gap is kept.")
        low, high = self.anchors.min(axis=0), self.anchors.max(axis=0) + self.patch_size
        places = [(c, r) for r in (low[0], high[0]) for c in np.linspace(low[1], high[1], 3)]
        return np.array(np.min([crs.pixel_metres(grid, place) for place in places], axis=0)[::-1])


def patch_anchors(manifest: Manifest) -> Array:
    return np.array([(e["row"], e["col"]) for e in manifest.entries], int).reshape(-1, 2)


def split_indices(names: Sequence[str], part_of: Mapping[str, str]) -> Array:
    """Return each patch's split as its position in SPLITS, or NOWHERE."""
    numbers = {part: hand for hand, part in enumerate(SPLITS)}
    return np.array([numbers.get(part_of.get(name, ""), NO_SPLIT) for name in names], int)
