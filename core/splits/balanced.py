"""Assigning whole blocks so that each split gets its share of the patches and of every class.

A block is a group of patches, usually a square. Patches conflict if they are too close, or share an
object, to be in different splits. One of them is then dropped: it goes to no split. The margin
is the width, in pixels, of the strip between two splits in which patches are dropped.
"""

from __future__ import annotations

import math
from itertools import islice
from random import Random
from typing import NamedTuple

import numpy as np

from ..grid import Array, Bools, Floats
from .inputs import NO_SPLIT, SplitInputs
from .search import BalanceProblem, candidate_assignments
from .spacing import Spacing

UNASSIGNED = -2  # used instead of a split index, for a patch that is still to be assigned
# Costs of an assignment. They are added to the squared error of the splits' shares.
EMPTY_SPLIT_COST, MISSING_CLASS_COST, MISSING_IN_TRAIN_COST = 1000.0, 50.0, 10.0
DROP_COST = 0.5  # multiplied by the share of patches that are dropped
GOOD_ENOUGH = 0.02  # a cost below which no smaller block size is tried
SEED_NOISE = 0.01  # lets the seed choose among results that are about equally good
MAX_TRIES = 24
PATCH_BUDGET = 50_000  # patches times tries; a larger dataset gets one try and one block size
EXTRA_TRIES_FACTOR = 12  # how much longer to search while a split lacks a class
MIN_BLOCKS, MIN_BLOCKS_WITH_MARGIN = 20, 9
PATCHES_PER_SIDE = 4  # the default side of a block
MARGINS_PER_SIDE = 16  # the largest side of a block, in multiples of `Spacing.margin`


class Blocks(NamedTuple):
    """Groups of patches that go to the same split."""

    of_patch: Array  # each patch's block, numbered from 0
    positions: Array | None = None  # (blocks, 2), row and column, if they form a square grid
    size: int = 1  # the side of a square block, in pixels

    @classmethod
    def square(cls, positions: Array, size: int) -> Blocks:
        """Group patches into square blocks of `size` pixels, by their top-left pixel."""
        indices = positions // min(size, 1 << 40)
        keys = indices[:, 0] * (2 * np.abs(indices[:, 1]).max(initial=0) + 1) + indices[:, 1]
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        return cls(numbers, indices[firsts], size)

    def with_groups(self, groups: Array, selected: Bools) -> Blocks:
        """Return blocks in which the selected patches form one block per group instead."""
        numbers = np.unique(np.where(selected, -1 - groups, self.of_patch), return_inverse=True)[1]
        return Blocks(numbers, None, self.size)


def candidate_block_sizes(inputs: SplitInputs, spacing: Spacing) -> list[int]:
    """Return the block sizes to try, in pixels, largest first.

    If patches are dropped along every border, large blocks drop the fewest. But they may be too few
    to balance, so smaller sizes follow, down to the default.
    """
    default = _block_side(inputs, PATCHES_PER_SIDE, MIN_BLOCKS)
    largest = max(
        PATCHES_PER_SIDE, math.ceil(MARGINS_PER_SIDE * spacing.margin / inputs.patch_size)
    )
    first = _block_side(inputs, largest, MIN_BLOCKS_WITH_MARGIN) if spacing.margin else default
    sides = [first]
    while sides[-1] > default and len(inputs) <= PATCH_BUDGET:
        sides.append(max(sides[-1] * 2 // 3, default))
    return [side * inputs.patch_size for side in sides]


def _block_side(inputs: SplitInputs, largest: int, min_blocks: int) -> int:
    """Return the largest block side, in patches, that still gives `min_blocks` blocks."""
    if not len(inputs):
        return 1
    positions, patch_size = inputs.positions, inputs.patch_size
    side = min(largest, int(np.ptp(positions, axis=0).max()) // patch_size)
    while side > 1 and Blocks.square(positions, side * patch_size).of_patch.max() + 1 < min_blocks:
        side -= max(side // 8, 1)
    return max(side, 1)


class Assignment(NamedTuple):
    splits: Array  # each patch's split index, or NO_SPLIT
    cost: float = 0


class Balancer:
    """Assigns the UNASSIGNED patches, block by block.

    `splits` has each patch's split index, UNASSIGNED or NO_SPLIT. A `fixed` patch is never dropped.
    """

    def __init__(
        self, inputs: SplitInputs, blocks: Blocks, shares: Floats, splits: Array, fixed: Bools
    ) -> None:
        self._splits, self._fixed, self._blocks = splits, fixed, blocks
        self._target_splits = np.flatnonzero(shares)  # the splits that can receive patches
        self._shares = shares[self._target_splits] / shares.sum()
        # One row per patch: a 1 that counts the patch itself, and then its class counts.
        self._counts = np.column_stack([np.ones(len(inputs), np.float32), inputs.class_counts])
        self._counts *= np.isin(splits, [UNASSIGNED, *self._target_splits])[:, None]
        self._is_unassigned = splits == UNASSIGNED
        # The blocks to assign, and each unassigned patch's index among them.
        numbers = blocks.of_patch[self._is_unassigned]
        self._free_blocks, self._block_of = np.unique(numbers, return_inverse=True)

    def assign(self, spacing: Spacing, random: Random, *, has_train: bool = True) -> Assignment:
        """Try several assignments, and return the best one after conflicts are dropped."""
        problem, is_unassigned = self._problem(spacing, has_train=has_train), self._is_unassigned
        work_per_try = max(len(is_unassigned) + spacing.link_count, 1)
        tries = min(max(PATCH_BUDGET // work_per_try, 1), MAX_TRIES)
        best, best_cost = self._splits, np.inf
        # In a conflict, manually assigned patches win, and among them test wins first.
        used_splits = self._splits[self._splits >= 0]
        manual_splits = np.setdiff1d(used_splits, self._target_splits)[::-1].tolist()
        candidates = islice(candidate_assignments(problem, random), tries * EXTRA_TRIES_FACTOR)
        for attempt, assignment in enumerate(candidates, 1):
            splits = self._splits.copy()
            splits[is_unassigned] = self._target_splits[assignment[self._block_of]]
            sizes = [np.count_nonzero(splits == split) for split in self._target_splits]
            smallest_first = self._target_splits[np.argsort(sizes, kind="stable")].tolist()
            for order in (smallest_first, smallest_first[::-1]):
                result = self._drop_conflicts(splits, manual_splits + order, spacing, random)
                none_dropped = np.array_equal(result, splits)
                if spacing.has_objects:  # move all patches of a border object to one split
                    result = spacing.reassign_dropped(result, smallest_first[::-1], is_unassigned)
                cost = self._cost(problem, result) + SEED_NOISE * random.random()  # nosec B311
                if cost < best_cost:
                    best, best_cost = result, cost
                if none_dropped:
                    break
            has_all_classes = best_cost < MISSING_IN_TRAIN_COST
            if has_all_classes and attempt >= (tries if spacing.margin else 1):
                break
        return Assignment(best, best_cost)

    def _problem(self, spacing: Spacing, *, has_train: bool) -> BalanceProblem:
        """Return the search problem: each block's counts, and the weights and penalties."""
        blocks, count = self._blocks, len(self._free_blocks)
        by_block = _group_sums(self._counts, blocks.of_patch, blocks.of_patch.max(initial=0) + 1)
        totals, block_counts = by_block.sum(axis=0), (by_block > 0).sum(axis=0)
        # Half of the weight is on the number of patches, and the classes share the other half.
        weights = (totals > 0) / max((totals[1:] > 0).sum(), 1) / 2
        weights[0] = 0.5

        penalties = np.zeros((len(self._target_splits), len(totals)))
        penalties[:, block_counts >= len(self._target_splits)] = MISSING_CLASS_COST
        if has_train:
            penalties[0, block_counts > 0] += MISSING_IN_TRAIN_COST
        if block_counts[0] >= len(self._target_splits):
            penalties[:, 0] += EMPTY_SPLIT_COST
        scale = 1 / np.where(totals > 0, totals, 1)
        positions = None if blocks.positions is None else blocks.positions[self._free_blocks]
        border_loss = min(spacing.margin / blocks.size, 0.5)  # as a share of one block
        return BalanceProblem(
            blocks=_group_sums(self._counts[self._is_unassigned], self._block_of, count) * scale,
            initial=self._totals(self._splits) * scale,
            shares=self._shares,
            weights=weights,
            penalties=penalties,
            neighbours=_neighbours(positions, count),
            border_cost=DROP_COST * border_loss / max(block_counts[0], 1),
        )

    def _totals(self, splits: Array) -> Floats:
        """Return the number of patches, and the count of each class, in each target split."""
        return np.array([self._counts[splits == s].sum(0, float) for s in self._target_splits])

    def _cost(self, problem: BalanceProblem, splits: Array) -> float:
        totals = self._totals(splits)
        shares = totals / np.where(totals.any(axis=0), totals.sum(axis=0), 1)
        dropped = ((splits == NO_SPLIT) & (self._splits != NO_SPLIT)).sum() / max(len(splits), 1)
        return float(problem.cost(shares, np.arange(len(totals))).sum() + DROP_COST * dropped)

    def _drop_conflicts(
        self, splits: Array, order: list[int], spacing: Spacing, random: Random
    ) -> Array:
        """Drop conflicting patches, but try to keep every class in every split."""
        protected = np.zeros(len(splits), bool)
        is_fixed = self._fixed | ~np.isin(splits, self._target_splits)
        while True:
            protected_count = protected.sum()
            preferred = [protected] if protected_count else []
            result = spacing.drop_conflicts(splits, order, preferred, self._fixed)
            is_lost = (self._totals(result) == 0) & (self._totals(splits) > 0)
            for target, column in np.argwhere(is_lost):
                in_split = splits == self._target_splits[target]
                candidates = np.flatnonzero(in_split & (self._counts[:, column] > 0))
                others = np.flatnonzero((protected | is_fixed) & ~in_split & (splits != NO_SPLIT))
                conflict_free = candidates[~spacing.conflicts(candidates, others)]
                if len(conflict_free) and not protected[candidates].any():
                    protected[random.choice(conflict_free.tolist())] = True  # nosec B311
            if protected.sum() == protected_count:
                return result


def _group_sums(counts: Array, groups: Array, group_count: int) -> Floats:
    return np.column_stack([np.bincount(groups, column, group_count) for column in counts.T])


def _neighbours(positions: Array | None, count: int) -> Array:
    """Return the four neighbours of each block, with -1 where there is none."""
    if positions is None:
        return np.full((count, 4), -1)
    block_at = {(row, col): number for number, (row, col) in enumerate(positions.tolist())}
    steps = (0, 1), (1, 0), (0, -1), (-1, 0)
    neighbours = [block_at.get((row + y, col + x), -1) for row, col in block_at for y, x in steps]
    return np.array(neighbours, int).reshape(-1, 4)
