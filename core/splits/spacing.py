"""Keeping the splits apart: by pixels, by a gap on the ground, and by the objects they show."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from ..grid import Array, Bools
from .stock import NO_PAIRS, NOWHERE, Stock

GAP_TOLERANCE = 1e-9  # relative; a distance of just the gap is enough


class Spacing:
    def __init__(
        self, stock: Stock, gap: float = 0, *, by_objects: bool = True, inset: float = 0
    ) -> None:
        """`inset` is in pixels, and shrinks the patches for `nearest`."""
        self._stock, self._gap, self._inset = stock, gap * (1 - GAP_TOLERANCE), inset
        self._metres = stock.pixel_metres() if gap and len(stock) else np.ones(2)
        # Anchors that differ by less than this, down and across, may be too near.
        self._reach = stock.size + np.ceil(np.minimum(self._gap / self._metres, 1e9)).astype(int)
        links = stock.links if by_objects else NO_PAIRS
        self._seen_in, self._objects = links.T.copy()
        self.link_count, self.has_objects = len(links), bool(len(links))

    @property
    def margin(self) -> int:
        """About how many pixels of anchors are lost along a border between two splits."""
        manifest = self._stock.manifest
        is_regular = manifest.sampler.get("mode", "grid") == "grid"
        step = (manifest.sampler.get("stride") or self._stock.size) if is_regular else 1
        reach = int(self._reach.max()) + self.has_objects
        return int((reach - 1) // step * step)

    def near(self, patches: Array, others: Array) -> Bools:
        """Return which of `patches` cannot be in another split than all the `others`."""
        is_near = self.share_objects(patches, others)
        return is_near | self.within_gap(patches, others) if self._can_be_close else is_near

    def share_objects(self, patches: Array, others: Array) -> Bools:
        """Return which of `patches` show an object that one of the `others` shows."""
        is_other, shares = np.zeros((2, len(self._stock)), bool)
        is_theirs = np.zeros(self._objects.max(initial=0) + 1, bool)
        is_other[others] = True
        is_theirs[self._objects[is_other[self._seen_in]]] = True
        shares[self._seen_in[is_theirs[self._objects]]] = True
        return np.asarray(shares[patches])

    def linked_groups(self) -> Array:
        """Return for each patch the first patch that a chain of shared objects leads to."""
        groups, before = np.arange(len(self._stock)), np.zeros(0, int)
        while not np.array_equal(groups, before):
            before, firsts = groups.copy(), np.full(self._objects.max(initial=0) + 1, len(groups))
            np.minimum.at(firsts, self._objects, groups[self._seen_in])
            np.minimum.at(groups, self._seen_in, firsts[self._objects])
            groups = groups[groups]
        return groups

    @cached_property
    def _can_be_close(self) -> bool:
        """Patches that tile the ground share no pixel, so without a gap none need be compared."""
        anchors, size = self._stock.anchors, self._stock.size
        return bool(self._gap or ((anchors - anchors[:1]) % size).any()) or (
            len(np.unique(anchors @ (1 << 31, 1))) < len(anchors)
        )

    def within_gap(self, patches: Array, others: Array) -> Bools:
        """Without a gap, that is to share a pixel."""
        anchors = self._stock.anchors
        is_near = _within(anchors[patches], anchors[others], *self._reach.tolist())
        if self._gap and is_near.any():  # the corners of a gap are round
            others = others[_within(anchors[others], anchors[patches], *self._reach.tolist())]
            is_near[is_near] = self.nearest(patches[is_near], others)[1] < self._gap
        return is_near

    def nearest(self, patches: Array, others: Array) -> tuple[Array, Array]:
        """Return the nearest of `others` to each patch, and the distance between their edges."""
        tree = shapely.STRtree(self._squares(others))
        (_, found), distances = tree.query_nearest(
            self._squares(patches), return_distance=True, all_matches=False
        )
        return others[found], distances

    def thinned(
        self, hands: Array, order: Sequence[int], first: Iterable[Bools] = (), fixed: Any = False
    ) -> Array:
        """Drop patches until no two splits are near. None that is dropped could be put back.

        What `fixed` marks stays. Then come the tiers in `first`, each by the splits in `order`.
        """
        kept = np.where(fixed, hands, NOWHERE)
        for tier in (*first, True):
            for hand in order:
                waiting = np.flatnonzero((hands == hand) & (kept == NOWHERE) & tier)
                others = np.flatnonzero((kept != hand) & (kept != NOWHERE))
                kept[waiting[~self.near(waiting, others)]] = hand
        return kept

    def regrouped(self, kept: Array, order: Sequence[int], dropped: Bools) -> Array:
        """Give each dropped patch to the first split that has all the patches it is near to."""
        kept = kept.copy()
        for hand in order:
            waiting = np.flatnonzero(dropped & (kept == NOWHERE))
            others = np.flatnonzero((kept != hand) & (kept != NOWHERE))
            kept[waiting[~self.near(waiting, others)]] = hand
        return kept

    def _squares(self, patches: Array) -> Array:
        top, left = ((self._stock.anchors[patches] + self._inset) * self._metres).T
        height, width = self._metres * (self._stock.size - 2 * self._inset)
        return np.asarray(shapely.box(left, top, left + width, top + height))


def _within(points: Array, others: Array, down: int, across: int) -> Bools:
    """Return which points have another less than `down` rows and `across` columns away.

    The others are sorted into bands of `down` rows, so no pair of points is ever formed.
    """
    found = np.zeros(len(points), bool)
    if not (len(points) and len(others)):
        return found
    span = 2 * (int(max(np.abs(points[:, 1]).max(), np.abs(others[:, 1]).max())) + across)
    keys, own = (p[:, 0] // down * span + p[:, 1] for p in (others, points))
    by_key, order = np.argsort(keys), np.argsort(own)
    keys, rows = keys[by_key], np.append(others[by_key, 0], 0)
    for band, extreme in ((-1, np.maximum), (0, np.maximum), (1, np.minimum)):
        ends = np.searchsorted(keys, own[order, None] + band * span + (1 - across, across))
        closest = extreme.reduceat(rows, ends.ravel())[::2]
        found[order] |= (ends[:, 0] < ends[:, 1]) & (np.abs(closest - points[order, 0]) < down)
    return found
