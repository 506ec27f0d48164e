"""Dealing whole blocks so that each hand gets its share of the patches and of every class."""

from __future__ import annotations

from itertools import islice
from random import Random
from typing import NamedTuple

import numpy as np

from ..grid import Array, Bools, Floats
from .inputs import NO_SPLIT, SplitInputs
from .search import BalanceProblem, candidate_assignments
from .spacing import Spacing

UNASSIGNED = -2  # in place of a hand: still to be dealt
EMPTY_SPLIT_COST, MISSING_CLASS_COST, MISSING_IN_TRAIN_COST = 1000.0, 50.0, 10.0  # costs
DROP_COST = 0.5  # of dropping every patch, beside a squared error of the shares
GOOD_ENOUGH = 0.02
SEED_NOISE = 0.01  # lets the seed choose among deals that end about as well
MAX_TRIES, PATCH_BUDGET, EXTRA_TRIES_FACTOR = 24, 50_000, 12
MIN_BLOCKS, MIN_BLOCKS_WITH_MARGIN = 20, 9
PATCHES_PER_SIDE, MARGINS_PER_SIDE = 4, 16


class Blocks(NamedTuple):
    of_patch: Array  # numbered from 0
    positions: Array | None = None  # (blocks, 2), if they are squares of a lattice
    size: int = 1

    @classmethod
    def square(cls, anchors: Array, side: int) -> Blocks:
        places = anchors // min(side, 1 << 40)
        keys = places[:, 0] * (2 * np.abs(places[:, 1]).max(initial=0) + 1) + places[:, 1]
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        return cls(numbers, places[firsts], side)

    def with_groups(self, groups: Array, which: Bools) -> Blocks:
        """Take some patches out of their squares, and make a block of each of their groups."""
        numbers = np.unique(np.where(which, -1 - groups, self.of_patch), return_inverse=True)[1]
        return Blocks(numbers, None, self.size)


def candidate_block_sizes(stock: SplitInputs, spacing: Spacing) -> list[int]:
    """Return the sides to try, largest first.

    Where patches are lost along every border, large blocks lose the fewest. But they may be too
    few to share out, so smaller ones follow, down to the usual size.
    """
    usual = _patches_across(stock, PATCHES_PER_SIDE, MIN_BLOCKS)
    most = max(PATCHES_PER_SIDE, -(-MARGINS_PER_SIDE * spacing.margin // stock.patch_size))
    counts = [_patches_across(stock, most, MIN_BLOCKS_WITH_MARGIN) if spacing.margin else usual]
    while counts[-1] > usual and len(stock) <= PATCH_BUDGET:
        counts.append(max(counts[-1] * 2 // 3, usual))
    return [count * stock.patch_size for count in counts]


def _patches_across(stock: SplitInputs, most: int, blocks_wanted: int) -> int:
    count = (
        min(most, int(np.ptp(stock.anchors, axis=0).max()) // stock.patch_size) if len(stock) else 1
    )
    while count > 1:
        if (
            Blocks.square(stock.anchors, count * stock.patch_size).of_patch.max() + 1
            >= blocks_wanted
        ):
            break
        count -= max(count // 8, 1)
    return max(count, 1)


class Assignment(NamedTuple):
    splits: Array
    cost: float = 0


class Balancer:
    """`hands` gives each patch's hand, or OPEN, or NOWHERE. No patch that is `fixed` is dropped."""

    def __init__(
        self, stock: SplitInputs, blocks: Blocks, shares: Floats, hands: Array, fixed: Bools
    ) -> None:
        self._splits, self._fixed, self._blocks = hands, fixed, blocks
        self._open_splits = np.flatnonzero(shares)  # the hands that OPEN patches can go to
        self._shares = shares[self._open_splits] / shares.sum()
        self._amounts = np.column_stack([np.ones(len(stock), np.float32), stock.amounts])
        self._amounts *= np.isin(hands, [UNASSIGNED, *self._open_splits])[:, None]
        self._by_block = _group_sums(
            self._amounts, blocks.of_patch, blocks.of_patch.max(initial=0) + 1
        )

    def assign(self, spacing: Spacing, random: Random, *, has_train: bool = True) -> Assignment:
        puzzle, is_open = self._problem(spacing, has_train=has_train), self._splits == UNASSIGNED
        block = np.unique(self._blocks.of_patch[is_open], return_inverse=True)[1]
        tries = min(max(PATCH_BUDGET // max(len(is_open) + spacing.link_count, 1), 1), MAX_TRIES)
        best, least = self._splits, np.inf
        # What polygons gave to a split stays before all that is dealt, and test before the rest.
        given = np.setdiff1d(self._splits[self._splits >= 0], self._open_splits)[::-1].tolist()
        for tried, deal in enumerate(
            islice(candidate_assignments(puzzle, random), tries * EXTRA_TRIES_FACTOR), 1
        ):
            hands = self._splits.copy()
            hands[is_open] = self._open_splits[deal[block]]
            sizes = [np.count_nonzero(hands == hand) for hand in self._open_splits]
            smallest_first = self._open_splits[np.argsort(sizes, kind="stable")].tolist()
            for order in (smallest_first, smallest_first[::-1]):
                kept = self._drop_conflicts(hands, given + order, spacing, random)
                is_whole = np.array_equal(kept, hands)
                if spacing.has_objects:  # a roof on a border takes its patches to one side
                    kept = spacing.reassign_dropped(kept, smallest_first[::-1], is_open)
                if (cost := self._cost(puzzle, kept) + SEED_NOISE * random.random()) < least:  # nosec B311
                    best, least = kept, cost
                if is_whole:
                    break
            if tried >= (tries if spacing.margin else 1) and least < MISSING_IN_TRAIN_COST:
                break
        return Assignment(best, least)

    def _problem(self, spacing: Spacing, *, has_train: bool) -> BalanceProblem:
        blocks, is_open = self._blocks, self._splits == UNASSIGNED
        numbers, block = np.unique(blocks.of_patch[is_open], return_inverse=True)
        totals, holders = self._by_block.sum(axis=0), (self._by_block > 0).sum(axis=0)
        weights = (totals > 0) / max((totals[1:] > 0).sum(), 1) / 2
        weights[0] = 0.5

        penalties = np.zeros((len(self._open_splits), len(totals)))
        penalties[:, holders >= len(self._open_splits)] = MISSING_CLASS_COST
        penalties[0] += MISSING_IN_TRAIN_COST * (holders > 0) * has_train
        penalties[:, 0] += EMPTY_SPLIT_COST * (holders[0] >= len(self._open_splits))
        scale = 1 / np.where(totals > 0, totals, 1)
        return BalanceProblem(
            _group_sums(self._amounts[is_open], block, len(numbers)) * scale,
            self._totals(self._splits) * scale,
            self._shares,
            weights,
            penalties,
            _neighbours(
                None if blocks.positions is None else blocks.positions[numbers], len(numbers)
            ),
            DROP_COST * min(spacing.margin / blocks.size, 0.5) / max(holders[0], 1),
        )

    def _totals(self, hands: Array) -> Floats:
        return np.array([self._amounts[hands == hand].sum(0, float) for hand in self._open_splits])

    def _cost(self, puzzle: BalanceProblem, kept: Array) -> float:
        held = self._totals(kept)
        shares = held / np.where(held.any(axis=0), held.sum(axis=0), 1)
        dropped = ((kept == NO_SPLIT) & (self._splits != NO_SPLIT)).sum() / max(len(kept), 1)
        return float(puzzle.cost(shares, np.arange(len(held))).sum() + DROP_COST * dropped)

    def _drop_conflicts(
        self, hands: Array, order: list[int], spacing: Spacing, random: Random
    ) -> Array:
        """Where a hand would lose the last of a class, one such patch is spared first."""
        spared = np.zeros(len(hands), bool)
        is_firm = self._fixed | ~np.isin(hands, self._open_splits)
        while True:
            kept = spacing.drop_conflicts(
                hands, order, [spared] if spared.any() else [], self._fixed
            )
            count = spared.sum()
            for position, column in np.argwhere(
                (self._totals(kept) == 0) & (self._totals(hands) > 0)
            ):
                is_own = hands == self._open_splits[position]
                holders = np.flatnonzero(is_own & (self._amounts[:, column] > 0))
                others = np.flatnonzero((spared | is_firm) & ~is_own & (hands != NO_SPLIT))
                free = holders[~spacing.conflicts(holders, others)]
                if len(free) and not spared[holders].any():
                    spared[random.choice(free.tolist())] = True  # nosec B311
            if spared.sum() == count:
                return kept


def _group_sums(amounts: Array, groups: Array, count: int) -> Floats:
    return np.column_stack([np.bincount(groups, column, count) for column in amounts.T])


def _neighbours(places: Array | None, count: int) -> Array:
    if places is None:
        return np.full((count, 4), -1)
    numbers = {(row, col): number for number, (row, col) in enumerate(places.tolist())}
    steps = (0, 1), (1, 0), (0, -1), (-1, 0)
    found = [numbers.get((row + y, col + x), -1) for row, col in numbers for y, x in steps]
    return np.array(found, int).reshape(-1, 4)
