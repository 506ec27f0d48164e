"""Keeping splits apart: no shared pixels, no shared objects, and an optional gap.

The gap is the least distance on the ground between patches of two splits. Patches are passed as
indices, and a patch's position is the (row, col) of its top-left pixel.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from ..grid import Array, Bools
from .inputs import NO_PAIRS, NO_SPLIT, SplitInputs

GAP_TOLERANCE = 1e-9  # relative, so that a distance of exactly the gap is allowed


class Spacing:
    """Finds conflicts: patches that are too close, or share an object, to be in different splits.

    `gap` is in metres. `inset` is in pixels, and shrinks the patches for `nearest`.
    """

    def __init__(
        self, inputs: SplitInputs, gap: float = 0, *, by_objects: bool = True, inset: float = 0
    ) -> None:
        self._inputs, self._gap, self._inset = inputs, gap * (1 - GAP_TOLERANCE), inset
        self._pixel_metres = inputs.pixel_metres() if gap and len(inputs) else np.ones(2)
        gap_pixels = np.ceil(np.minimum(self._gap / self._pixel_metres, 1e9)).astype(int)
        # Positions that differ by less than this, down and across, may conflict.
        self._min_offsets = inputs.patch_size + gap_pixels
        # A link is a pair of a patch and an object that it shares with another patch.
        links = inputs.shared_objects if by_objects else NO_PAIRS
        self._link_patches, self._link_objects = links.T.copy()
        self.link_count, self.has_objects = len(links), bool(len(links))

    @property
    def margin(self) -> int:
        """The approximate width, in pixels, of the border between splits that loses patches."""
        manifest = self._inputs.manifest
        is_regular = manifest.sampler.mode == "grid"
        step = (manifest.sampler.stride or self._inputs.patch_size) if is_regular else 1
        offset = int(self._min_offsets.max()) + self.has_objects
        return int((offset - 1) // step * step)

    def conflicts(self, patches: Array, others: Array) -> Bools:
        """Return which of `patches` conflict with any of `others`."""
        sharing = self.share_objects(patches, others)
        return sharing | self.within_gap(patches, others) if self._can_be_close else sharing

    def share_objects(self, patches: Array, others: Array) -> Bools:
        """Return which of `patches` share an object with any of `others`."""
        is_other, is_sharing = np.zeros((2, len(self._inputs)), bool)
        in_others = np.zeros(self._link_objects.max(initial=0) + 1, bool)
        is_other[others] = True
        in_others[self._link_objects[is_other[self._link_patches]]] = True
        is_sharing[self._link_patches[in_others[self._link_objects]]] = True
        return np.asarray(is_sharing[patches])

    def linked_groups(self) -> Array:
        """Return a group for each patch: the lowest patch linked to it by shared objects."""
        groups, before = np.arange(len(self._inputs)), np.zeros(0, int)
        while not np.array_equal(groups, before):
            before = groups.copy()
            lowest = np.full(self._link_objects.max(initial=0) + 1, len(groups))
            np.minimum.at(lowest, self._link_objects, groups[self._link_patches])
            np.minimum.at(groups, self._link_patches, lowest[self._link_objects])
            groups = groups[groups]
        return groups

    @cached_property
    def _can_be_close(self) -> bool:
        """False if there is no gap and the patches tile the grid, so that none can overlap."""
        positions, size = self._inputs.positions, self._inputs.patch_size
        if self._gap or ((positions - positions[:1]) % size).any():
            return True
        keys = positions @ (1 << 31, 1)  # one integer for each position
        return len(np.unique(keys)) < len(keys)

    def within_gap(self, patches: Array, others: Array) -> Bools:
        """Return which of `patches` lie within the gap of `others`, or overlap them if it is 0."""
        positions, offsets = self._inputs.positions, self._min_offsets.tolist()
        is_near = within(positions[patches], positions[others], *offsets)
        if self._gap and is_near.any():  # `within` tests a rectangle, so check the true distance
            is_candidate = within(positions[others], positions[patches], *offsets)
            others = others[is_candidate]
            is_near[is_near] = self.nearest(patches[is_near], others)[1] < self._gap
        return is_near

    def nearest(self, patches: Array, others: Array) -> tuple[Array, Array]:
        """Return the nearest of `others` to each patch, and the distance between their edges."""
        tree = shapely.STRtree(self._squares(others))
        (_, index), distances = tree.query_nearest(
            self._squares(patches), return_distance=True, all_matches=False
        )
        return others[index], distances

    def drop_conflicts(
        self,
        splits: Array,
        order: Sequence[int],
        preferred: Iterable[Bools] = (),
        fixed: Any = False,
    ) -> Array:
        """Drop patches until no two splits conflict. No more are dropped than necessary.

        `fixed` patches always stay. Next in priority are the patches in each mask of `preferred`,
        and then the rest. Within each of these groups, splits that are earlier in `order` win.
        """
        assigned = np.where(fixed, splits, NO_SPLIT)
        for selected in (*preferred, True):
            for split in order:
                self._add_without_conflict(assigned, split, (splits == split) & selected)
        return assigned

    def reassign_dropped(self, assigned: Array, order: Sequence[int], dropped: Bools) -> Array:
        """Move each dropped patch to the first split in `order` where it causes no conflict."""
        assigned = assigned.copy()
        for split in order:
            self._add_without_conflict(assigned, split, dropped)
        return assigned

    def _add_without_conflict(self, assigned: Array, split: int, selected: Bools) -> None:
        candidates = np.flatnonzero(selected & (assigned == NO_SPLIT))
        others = np.flatnonzero((assigned != split) & (assigned != NO_SPLIT))
        assigned[candidates[~self.conflicts(candidates, others)]] = split

    def _squares(self, patches: Array) -> Array:
        """Return each patch's outline, in metres if there is a gap and otherwise in pixels."""
        top, left = ((self._inputs.positions[patches] + self._inset) * self._pixel_metres).T
        height, width = self._pixel_metres * (self._inputs.patch_size - 2 * self._inset)
        return np.asarray(shapely.box(left, top, left + width, top + height))


def within(points: Array, others: Array, down: int, across: int) -> Bools:
    """Return which points have one of `others` less than `down` rows and `across` columns away.

    `others` is sorted into strips of `down` rows, which avoids comparing all pairs.
    """
    is_near = np.zeros(len(points), bool)
    if not (len(points) and len(others)):
        return is_near
    span = 2 * (int(max(np.abs(points[:, 1]).max(), np.abs(others[:, 1]).max())) + across)
    keys, point_keys = (p[:, 0] // down * span + p[:, 1] for p in (others, points))
    by_key, order = np.argsort(keys), np.argsort(point_keys)
    keys, rows = keys[by_key], np.append(others[by_key, 0], 0)
    for strip, min_or_max in ((-1, np.maximum), (0, np.maximum), (1, np.minimum)):
        ends = np.searchsorted(keys, point_keys[order, None] + strip * span + (1 - across, across))
        closest = min_or_max.reduceat(rows, ends.ravel())[::2]
        is_near[order] |= (ends[:, 0] < ends[:, 1]) & (np.abs(closest - points[order, 0]) < down)
    return is_near
