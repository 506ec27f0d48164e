"""Dealing whole blocks so that each hand gets its share of the patches and of every class."""

from __future__ import annotations

from itertools import islice
from random import Random
from typing import NamedTuple

import numpy as np

from ..grid import Array, Bools, Floats
from .search import Puzzle, good_deals
from .spacing import Spacing
from .stock import NOWHERE, Stock

OPEN = -2  # in place of a hand: still to be dealt
EMPTY_HAND, LACKING_CLASS, LACKING_IN_TRAIN = 1000.0, 50.0, 10.0  # costs
DROP_COST = 0.5  # of dropping every patch, beside a squared error of the shares
GOOD_ENOUGH = 0.02
SEED_NOISE = 0.01  # lets the seed choose among deals that end about as well
MOST_TRIES, PATCHES_TRIED, LONGER_WHILE_LACKING = 24, 50_000, 12
BLOCKS_WANTED, BLOCKS_WANTED_WITH_MARGIN = 20, 9
PATCHES_PER_SIDE, MARGINS_PER_SIDE = 4, 16


class Blocks(NamedTuple):
    of_patch: Array  # numbered from 0
    places: Array | None = None  # (blocks, 2), if they are squares of a lattice
    side: int = 1

    @classmethod
    def square(cls, anchors: Array, side: int) -> Blocks:
        places = anchors // min(side, 1 << 40)
        keys = places[:, 0] * (2 * np.abs(places[:, 1]).max(initial=0) + 1) + places[:, 1]
        _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
        return cls(numbers, places[firsts], side)

    def with_groups(self, groups: Array, which: Bools) -> Blocks:
        """Take some patches out of their squares, and make a block of each of their groups."""
        numbers = np.unique(np.where(which, -1 - groups, self.of_patch), return_inverse=True)[1]
        return Blocks(numbers, None, self.side)


def block_sides(stock: Stock, spacing: Spacing) -> list[int]:
    """Return the sides to try, largest first.

    Where patches are lost along every border, large blocks lose the fewest. But they may be too
    few to share out, so smaller ones follow, down to the usual size.
    """
    usual = _patches_across(stock, PATCHES_PER_SIDE, BLOCKS_WANTED)
    most = max(PATCHES_PER_SIDE, -(-MARGINS_PER_SIDE * spacing.margin // stock.size))
    counts = [_patches_across(stock, most, BLOCKS_WANTED_WITH_MARGIN) if spacing.margin else usual]
    while counts[-1] > usual and len(stock) <= PATCHES_TRIED:
        counts.append(max(counts[-1] * 2 // 3, usual))
    return [count * stock.size for count in counts]


def _patches_across(stock: Stock, most: int, blocks_wanted: int) -> int:
    count = min(most, int(np.ptp(stock.anchors, axis=0).max()) // stock.size) if len(stock) else 1
    while count > 1:
        if Blocks.square(stock.anchors, count * stock.size).of_patch.max() + 1 >= blocks_wanted:
            break
        count -= max(count // 8, 1)
    return max(count, 1)


class Deal(NamedTuple):
    hands: Array
    cost: float = 0


class Balancer:
    """`hands` gives each patch's hand, or OPEN, or NOWHERE. No patch that is `fixed` is dropped."""

    def __init__(
        self, stock: Stock, blocks: Blocks, shares: Floats, hands: Array, fixed: Bools
    ) -> None:
        self._hands, self._fixed, self._blocks = hands, fixed, blocks
        self._taking = np.flatnonzero(shares)  # the hands that OPEN patches can go to
        self._shares = shares[self._taking] / shares.sum()
        self._amounts = np.column_stack([np.ones(len(stock), np.float32), stock.amounts])
        self._amounts *= np.isin(hands, [OPEN, *self._taking])[:, None]
        self._by_block = _sums(self._amounts, blocks.of_patch, blocks.of_patch.max(initial=0) + 1)

    def deal(self, spacing: Spacing, random: Random, *, has_train: bool = True) -> Deal:
        puzzle, is_open = self._puzzle(spacing, has_train=has_train), self._hands == OPEN
        block = np.unique(self._blocks.of_patch[is_open], return_inverse=True)[1]
        tries = min(max(PATCHES_TRIED // max(len(is_open) + spacing.link_count, 1), 1), MOST_TRIES)
        best, least = self._hands, np.inf
        # What polygons gave to a split stays before all that is dealt, and test before the rest.
        given = np.setdiff1d(self._hands[self._hands >= 0], self._taking)[::-1].tolist()
        for tried, deal in enumerate(
            islice(good_deals(puzzle, random), tries * LONGER_WHILE_LACKING), 1
        ):
            hands = self._hands.copy()
            hands[is_open] = self._taking[deal[block]]
            sizes = [np.count_nonzero(hands == hand) for hand in self._taking]
            smallest_first = self._taking[np.argsort(sizes, kind="stable")].tolist()
            for order in (smallest_first, smallest_first[::-1]):
                kept = self._thinned(hands, given + order, spacing, random)
                is_whole = np.array_equal(kept, hands)
                if spacing.has_objects:  # a roof on a border takes its patches to one side
                    kept = spacing.regrouped(kept, smallest_first[::-1], is_open)
                if (cost := self._cost(puzzle, kept) + SEED_NOISE * random.random()) < least:  # nosec B311
                    best, least = kept, cost
                if is_whole:
                    break
            if tried >= (tries if spacing.margin else 1) and least < LACKING_IN_TRAIN:
                break
        return Deal(best, least)

    def _puzzle(self, spacing: Spacing, *, has_train: bool) -> Puzzle:
        blocks, is_open = self._blocks, self._hands == OPEN
        numbers, block = np.unique(blocks.of_patch[is_open], return_inverse=True)
        totals, holders = self._by_block.sum(axis=0), (self._by_block > 0).sum(axis=0)
        weights = (totals > 0) / max((totals[1:] > 0).sum(), 1) / 2
        weights[0] = 0.5

        penalties = np.zeros((len(self._taking), len(totals)))
        penalties[:, holders >= len(self._taking)] = LACKING_CLASS
        penalties[0] += LACKING_IN_TRAIN * (holders > 0) * has_train
        penalties[:, 0] += EMPTY_HAND * (holders[0] >= len(self._taking))
        scale = 1 / np.where(totals > 0, totals, 1)
        return Puzzle(
            _sums(self._amounts[is_open], block, len(numbers)) * scale,
            self._held(self._hands) * scale,
            self._shares,
            weights,
            penalties,
            _neighbours(None if blocks.places is None else blocks.places[numbers], len(numbers)),
            DROP_COST * min(spacing.margin / blocks.side, 0.5) / max(holders[0], 1),
        )

    def _held(self, hands: Array) -> Floats:
        return np.array([self._amounts[hands == hand].sum(0, float) for hand in self._taking])

    def _cost(self, puzzle: Puzzle, kept: Array) -> float:
        held = self._held(kept)
        shares = held / np.where(held.any(axis=0), held.sum(axis=0), 1)
        dropped = ((kept == NOWHERE) & (self._hands != NOWHERE)).sum() / max(len(kept), 1)
        return float(puzzle.cost(shares, np.arange(len(held))).sum() + DROP_COST * dropped)

    def _thinned(self, hands: Array, order: list[int], spacing: Spacing, random: Random) -> Array:
        """Where a hand would lose the last of a class, one such patch is spared first."""
        spared = np.zeros(len(hands), bool)
        is_firm = self._fixed | ~np.isin(hands, self._taking)
        while True:
            kept = spacing.thinned(hands, order, [spared] if spared.any() else [], self._fixed)
            count = spared.sum()
            for position, column in np.argwhere((self._held(kept) == 0) & (self._held(hands) > 0)):
                is_own = hands == self._taking[position]
                holders = np.flatnonzero(is_own & (self._amounts[:, column] > 0))
                others = np.flatnonzero((spared | is_firm) & ~is_own & (hands != NOWHERE))
                free = holders[~spacing.near(holders, others)]
                if len(free) and not spared[holders].any():
                    spared[random.choice(free.tolist())] = True  # nosec B311
            if spared.sum() == count:
                return kept


def _sums(amounts: Array, groups: Array, count: int) -> Floats:
    return np.column_stack([np.bincount(groups, column, count) for column in amounts.T])


def _neighbours(places: Array | None, count: int) -> Array:
    if places is None:
        return np.full((count, 4), -1)
    numbers = {(row, col): number for number, (row, col) in enumerate(places.tolist())}
    steps = (0, 1), (1, 0), (0, -1), (-1, 0)
    found = [numbers.get((row + y, col + x), -1) for row, col in numbers for y, x in steps]
    return np.array(found, int).reshape(-1, 4)
