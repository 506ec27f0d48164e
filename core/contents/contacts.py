"""The patches of different sites that show the same ground or the same feature."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..dataset.manifest import Manifest
from ..errors import DatasetError
from ..grid import Array
from ..labels.scanline import ranges
from ..splits.features import Features
from ..splits.stock import NO_PAIRS, Shown, Stock, anchors_of
from .overlaps import Ground, neighbours


class Contact(NamedTuple):
    """Each array is (n, 2): a patch of one site, and a patch of the other."""

    ground: Array
    features: Array  # a pair may share ground too

    @property
    def pairs(self) -> Array:
        return np.vstack([self.ground, self.features])


class Contacts:
    """Sites go by their position. Nothing is read or compared before it is asked for."""

    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self._manifests = manifests
        self._found: dict[tuple[int, int], Contact] = {}
        self._stocks: dict[int, Stock] = {}

    @cached_property
    def near(self) -> dict[tuple[int, int], tuple[Ground, Ground]]:
        """The pairs of sites that may be in contact, each with the earlier site first."""
        grounds = list(map(Ground.of, self._manifests)) if len(self._manifests) > 1 else []
        return {(first, second): (a, b) for first, second, a, b in neighbours(grounds)}

    def between(self, first: int, second: int) -> Contact:
        if first > second:
            return Contact(*(pairs[:, ::-1] for pairs in self.between(second, first)))
        if (first, second) not in self._found:
            one, other = self.near[first, second]
            shared = self._sharing(first, second), self._sharing(second, first)[:, ::-1]
            features = np.unique(np.vstack(shared), axis=0)
            self._found[first, second] = Contact(one.overlaps(other), features)
        return self._found[first, second]

    def stock(self, site: int) -> Stock:
        """Return where a site's patches lie and which features they show, without its classes."""
        if site not in self._stocks:
            manifest = self._manifests[site]
            anchors = anchors_of(manifest)
            amounts = np.zeros((len(anchors), 0), np.float32)
            look = partial(_shown, manifest, anchors)
            self._stocks[site] = Stock(manifest, anchors, [], amounts, look)
        return self._stocks[site]

    def _sharing(self, owner: int, other: int) -> Array:
        """Return the pairs of patches that show one of the features of `owner`."""
        stock, manifest = self.stock(owner), self._manifests[other]
        sightings, features = stock.shown
        if features is None or manifest.grid is None:
            return NO_PAIRS
        # Whatever shows a feature that lies within one patch shares ground with that patch.
        patches, numbers = sightings.T
        corners = features.bounds[numbers] - stock.anchors[patches][:, [1, 0, 1, 0]]
        crossing = np.unique(numbers[((corners < 0) | (corners > stock.size)).any(axis=1)])
        moved = features.moved_to(manifest.grid, crossing)
        theirs, position = moved.sightings(manifest, self.stock(other).anchors, exact=True).T

        order = np.argsort(numbers)
        first = np.searchsorted(numbers[order], crossing[position])
        counts = np.searchsorted(numbers[order], crossing[position], "right") - first
        return np.column_stack([patches[order[ranges(first, counts)]], np.repeat(theirs, counts)])


def _shown(manifest: Manifest, anchors: Array) -> Shown:
    with suppress(DatasetError):  # the audit names a snapshot that is missing
        if features := Features.of(manifest):
            return Shown(features.sightings(manifest, anchors, exact=True), features)
    return Shown(NO_PAIRS)
