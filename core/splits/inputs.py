"""What splitting needs to know about a dataset's patches, as arrays."""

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
from .features import SnapshotFeatures, drafted_patches

NO_SPLIT = -1  # the split index of a patch that is in no split
NO_PAIRS = np.zeros((0, 2), int)


class VisibleObjects(NamedTuple):
    pairs: Array  # (n, 2): a patch, and the index of an object that is visible in it
    features: SnapshotFeatures | None = None  # the objects, if the dataset saved its vector labels


@dataclass(frozen=True)
class SplitInputs:
    """The patches to split, in the order of the manifest."""

    manifest: Manifest
    positions: Array  # (patches, 2): the row and column of each top-left pixel
    classes: list[str]
    class_counts: Array  # (patches, classes), in pixels, objects or patches
    find_objects: Callable[[], VisibleObjects]  # lazy, since only some strategies need it

    @cached_property
    def objects(self) -> VisibleObjects:
        return self.find_objects()

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def patch_size(self) -> int:
        return self.manifest.patch_size or 1

    @cached_property
    def is_labelled(self) -> Bools:
        return np.asarray(self.class_counts.any(axis=1))

    @cached_property
    def is_drafted(self) -> Bools:
        return drafted_patches(self.manifest, self.positions)

    @cached_property
    def shared_objects(self) -> Array:
        """The (patch, object) pairs of objects that are visible in several patches.

        Objects that appear in the same set of patches are redundant, so only the first is listed.
        """
        patches, objects = self.objects.pairs.T
        # A set of patches is identified by the sum of a random number for each patch.
        patch_hashes = np.random.default_rng(0).integers(1 << 63, size=len(self), dtype=np.uint64)
        counts = np.bincount(objects)
        set_hashes = np.zeros(len(counts), np.uint64)
        np.add.at(set_hashes, objects, patch_hashes[patches])
        is_first = np.zeros(len(counts), bool)
        is_first[np.unique(set_hashes, return_index=True)[1]] = True
        return np.asarray(self.objects.pairs[(is_first & (counts > 1))[objects]])

    def pixel_metres(self) -> Array:
        """Return the smallest height and width of a pixel, in metres."""
        grid = self.manifest.grid
        if grid is None or not self.manifest.patch_size:
            raise RecipeError(
                "The manifest does not say where its patches lie, so a gap cannot be set."
            )
        low, high = self.positions.min(axis=0), self.positions.max(axis=0) + self.patch_size
        points = [(c, r) for r in (low[0], high[0]) for c in np.linspace(low[1], high[1], 3)]
        return np.array(np.min([crs.pixel_metres(grid, point) for point in points], axis=0)[::-1])


def patch_positions(manifest: Manifest) -> Array:
    """Return the position of each patch: the (row, col) of its top-left pixel."""
    return np.array([(e["row"], e["col"]) for e in manifest.entries], int).reshape(-1, 2)


def split_indices(names: Sequence[str], split_of: Mapping[str, str]) -> Array:
    """Return each patch's split as an index into SPLITS, or NO_SPLIT."""
    indices = {split: index for index, split in enumerate(SPLITS)}
    return np.array([indices.get(split_of.get(name, ""), NO_SPLIT) for name in names], int)
