"""Assigning whole blocks so that each split gets its share of the patches and of every class."""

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
EMPTY_SPLIT_COST, MISSING_CLASS_COST, MISSING_IN_TRAIN_COST = 1000.0, 50.0, 10.0
DROP_COST = 0.5  # for dropping all patches; the other cost is a squared error of shares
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
    positions: Array | None = None  # (blocks, 2), if they are squares of a lattice
    size: int = 1

    @classmethod
    def square(cls, anchors: Array, size: int) -> Blocks:
        positions = anchors // min(size, 1 << 40)
        keys = positions[:, 0] * (2 * np.abs(positions[:, 1]).max(initial=0) + 1) + positions[:, 1]
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        return cls(numbers, positions[firsts], size)

    def with_groups(self, groups: Array, which: Bools) -> Blocks:
        """Return blocks in which the selected patches form one block per group instead."""
        numbers = np.unique(np.where(which, -1 - groups, self.of_patch), return_inverse=True)[1]
        return Blocks(numbers, None, self.size)


def candidate_block_sizes(inputs: SplitInputs, spacing: Spacing) -> list[int]:
    """Return the block sizes to try, in pixels, largest first.

    If patches are dropped along every border, large blocks drop the fewest. But they may be too few
    to balance, so smaller sizes follow, down to the default.
    """
    default = _patches_across(inputs, PATCHES_PER_SIDE, MIN_BLOCKS)
    largest = max(
        PATCHES_PER_SIDE, math.ceil(MARGINS_PER_SIDE * spacing.margin / inputs.patch_size)
    )
    first = _patches_across(inputs, largest, MIN_BLOCKS_WITH_MARGIN) if spacing.margin else default
    counts = [first]
    while counts[-1] > default and len(inputs) <= PATCH_BUDGET:
        counts.append(max(counts[-1] * 2 // 3, default))
    return [count * inputs.patch_size for count in counts]


def _patches_across(inputs: SplitInputs, largest: int, min_blocks: int) -> int:
    """Return the largest block side, in patches, that still gives `min_blocks` blocks."""
    if not len(inputs):
        return 1
    anchors, patch_size = inputs.anchors, inputs.patch_size
    side = min(largest, int(np.ptp(anchors, axis=0).max()) // patch_size)
    while side > 1 and Blocks.square(anchors, side * patch_size).of_patch.max() + 1 < min_blocks:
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
        self._open_splits = np.flatnonzero(shares)  # the splits that can receive patches
        self._shares = shares[self._open_splits] / shares.sum()
        self._amounts = np.column_stack([np.ones(len(inputs), np.float32), inputs.amounts])
        self._amounts *= np.isin(splits, [UNASSIGNED, *self._open_splits])[:, None]
        self._is_unassigned = splits == UNASSIGNED
        # The blocks to assign, and each unassigned patch's index among them.
        numbers = blocks.of_patch[self._is_unassigned]
        self._open_blocks, self._block_of = np.unique(numbers, return_inverse=True)

    def assign(self, spacing: Spacing, random: Random, *, has_train: bool = True) -> Assignment:
        """Try several assignments, and return the best one after conflicts are dropped."""
        problem, is_unassigned = self._problem(spacing, has_train=has_train), self._is_unassigned
        work_per_try = max(len(is_unassigned) + spacing.link_count, 1)
        tries = min(max(PATCH_BUDGET // work_per_try, 1), MAX_TRIES)
        best, best_cost = self._splits, np.inf
        # In a conflict, manually assigned patches win, and among them test wins first.
        manual = np.setdiff1d(self._splits[self._splits >= 0], self._open_splits)[::-1].tolist()
        candidates = islice(candidate_assignments(problem, random), tries * EXTRA_TRIES_FACTOR)
        for tried, assignment in enumerate(candidates, 1):
            splits = self._splits.copy()
            splits[is_unassigned] = self._open_splits[assignment[self._block_of]]
            sizes = [np.count_nonzero(splits == split) for split in self._open_splits]
            smallest_first = self._open_splits[np.argsort(sizes, kind="stable")].tolist()
            for order in (smallest_first, smallest_first[::-1]):
                kept = self._drop_conflicts(splits, manual + order, spacing, random)
                none_dropped = np.array_equal(kept, splits)
                if spacing.has_objects:  # an object on a border pulls its patches to one side
                    kept = spacing.reassign_dropped(kept, smallest_first[::-1], is_unassigned)
                cost = self._cost(problem, kept) + SEED_NOISE * random.random()  # nosec B311
                if cost < best_cost:
                    best, best_cost = kept, cost
                if none_dropped:
                    break
            has_all_classes = best_cost < MISSING_IN_TRAIN_COST
            if has_all_classes and tried >= (tries if spacing.margin else 1):
                break
        return Assignment(best, best_cost)

    def _problem(self, spacing: Spacing, *, has_train: bool) -> BalanceProblem:
        blocks, count = self._blocks, len(self._open_blocks)
        by_block = _group_sums(self._amounts, blocks.of_patch, blocks.of_patch.max(initial=0) + 1)
        totals, block_counts = by_block.sum(axis=0), (by_block > 0).sum(axis=0)
        # Half of the weight is on the number of patches, and the classes share the other half.
        weights = (totals > 0) / max((totals[1:] > 0).sum(), 1) / 2
        weights[0] = 0.5

        penalties = np.zeros((len(self._open_splits), len(totals)))
        penalties[:, block_counts >= len(self._open_splits)] = MISSING_CLASS_COST
        if has_train:
            penalties[0, block_counts > 0] += MISSING_IN_TRAIN_COST
        if block_counts[0] >= len(self._open_splits):
            penalties[:, 0] += EMPTY_SPLIT_COST
        scale = 1 / np.where(totals > 0, totals, 1)
        positions = None if blocks.positions is None else blocks.positions[self._open_blocks]
        border_loss = min(spacing.margin / blocks.size, 0.5)  # as a share of one block
        return BalanceProblem(
            blocks=_group_sums(self._amounts[self._is_unassigned], self._block_of, count) * scale,
            initial=self._totals(self._splits) * scale,
            shares=self._shares,
            weights=weights,
            penalties=penalties,
            neighbours=_neighbours(positions, count),
            border_cost=DROP_COST * border_loss / max(block_counts[0], 1),
        )

    def _totals(self, splits: Array) -> Floats:
        """Return the number of patches, and the amount of each class, in each open split."""
        return np.array([self._amounts[splits == s].sum(0, float) for s in self._open_splits])

    def _cost(self, problem: BalanceProblem, kept: Array) -> float:
        totals = self._totals(kept)
        shares = totals / np.where(totals.any(axis=0), totals.sum(axis=0), 1)
        dropped = ((kept == NO_SPLIT) & (self._splits != NO_SPLIT)).sum() / max(len(kept), 1)
        return float(problem.cost(shares, np.arange(len(totals))).sum() + DROP_COST * dropped)

    def _drop_conflicts(
        self, splits: Array, order: list[int], spacing: Spacing, random: Random
    ) -> Array:
        """Drop conflicting patches, but protect one if a split would lose its last of a class."""
        protected = np.zeros(len(splits), bool)
        is_fixed = self._fixed | ~np.isin(splits, self._open_splits)
        while True:
            count = protected.sum()
            kept = spacing.drop_conflicts(splits, order, [protected] if count else [], self._fixed)
            is_lost = (self._totals(kept) == 0) & (self._totals(splits) > 0)
            for position, column in np.argwhere(is_lost):
                in_split = splits == self._open_splits[position]
                candidates = np.flatnonzero(in_split & (self._amounts[:, column] > 0))
                others = np.flatnonzero((protected | is_fixed) & ~in_split & (splits != NO_SPLIT))
                free = candidates[~spacing.conflicts(candidates, others)]
                if len(free) and not protected[candidates].any():
                    protected[random.choice(free.tolist())] = True  # nosec B311
            if protected.sum() == count:
                return kept


def _group_sums(amounts: Array, groups: Array, count: int) -> Floats:
    return np.column_stack([np.bincount(groups, column, count) for column in amounts.T])


def _neighbours(positions: Array | None, count: int) -> Array:
    """Return the four neighbours of each block, with -1 where there is none."""
    if positions is None:
        return np.full((count, 4), -1)
    numbers = {(row, col): number for number, (row, col) in enumerate(positions.tolist())}
    steps = (0, 1), (1, 0), (0, -1), (-1, 0)
    found = [numbers.get((row + y, col + x), -1) for row, col in numbers for y, x in steps]
    return np.array(found, int).reshape(-1, 4)
