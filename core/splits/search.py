"""Finding which blocks go together, so that each hand gets its share of every column."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

import numpy as np

from ..grid import Array, Floats

MAX_EXACT_BLOCKS = 12
MAX_EXACT_ASSIGNMENTS = 3**MAX_EXACT_BLOCKS
SEED_NOISE = 0.003  # lets the seed choose among deals that are about as good
SAMPLE_SIZE, MAX_ROUNDS, PATIENCE = 48, 200, 5


@dataclass(frozen=True)
class BalanceProblem:
    """A column is the patches, or one class. Amounts are shares of a column's total."""

    blocks: Floats  # (blocks, columns)
    initial: Floats  # (hands, columns): what each hand has already
    shares: Floats  # (hands,)
    weights: Floats  # (columns,)
    penalties: Floats  # (hands, columns): for having nothing of a column
    neighbours: Array  # (blocks, 4), with -1 for none
    border_cost: float  # of two neighbours in different hands

    def cost(self, amounts: Floats, hands: Array | int) -> Floats:
        """Return what it costs for each of `hands` to hold `amounts`, whose last axis is summed."""
        share = self.shares[hands][..., None]
        # Too little of a small share weighs more than as much too many.
        off = self.weights * (amounts - share) ** 2 / np.minimum(share, (amounts + share) / 2)
        return np.asarray((off + self.penalties[hands] * (amounts < 1e-12)).sum(axis=-1))


def candidate_assignments(puzzle: BalanceProblem, random: Random) -> Iterator[Array]:
    """Yield a hand for each block, again and again: of few blocks every deal, the best first."""
    count, hands = len(puzzle.blocks), len(puzzle.shares)
    if count <= MAX_EXACT_BLOCKS and hands**count <= MAX_EXACT_ASSIGNMENTS:
        yield from _all_assignments(puzzle, random)
        return
    while True:
        yield _improve_by_swaps(puzzle, _greedy(puzzle, random), random)


def _all_assignments(puzzle: BalanceProblem, random: Random) -> Iterator[Array]:
    """A hand's cost hangs only on its own set of blocks, so each set is costed once."""
    count, hands = len(puzzle.blocks), len(puzzle.shares)
    members = np.arange(1 << count)[:, None] >> np.arange(count) & 1
    is_across = (members[:, :, None] > members[:, puzzle.neighbours]) & (puzzle.neighbours >= 0)
    borders = is_across.sum(axis=(1, 2)) * puzzle.border_cost / 2
    costs = np.zeros(hands**count)
    for hand in range(hands):
        sets = np.zeros(1, int)
        for block in range(count):  # a deal's number has one digit for each block
            sets = np.concatenate([sets | (digit == hand) << block for digit in range(hands)])
        noise = members @ np.array([random.random() * SEED_NOISE for _ in range(count)])  # nosec B311
        own = puzzle.cost(members @ puzzle.blocks + puzzle.initial[hand], hand)
        costs += (own + borders + noise)[sets]
    for number in np.argsort(costs, kind="stable"):
        yield number // hands ** np.arange(count) % hands


def _greedy(puzzle: BalanceProblem, random: Random) -> Array:
    """Blocks with rare classes go first, each to the hand that is furthest short of them."""
    order = list(range(len(puzzle.blocks)))
    random.shuffle(order)
    has = puzzle.blocks > 0
    rarity = np.where(has, has.sum(axis=0), len(order)).min(axis=1).tolist()
    order.sort(key=rarity.__getitem__)
    wants = puzzle.blocks * puzzle.weights
    filled = puzzle.initial / puzzle.shares[:, None]
    lacking, deal = puzzle.penalties * (puzzle.initial == 0), np.zeros(len(order), int)
    is_lacking = lacking.any()
    for block in order:
        costs = filled @ wants[block] - (lacking @ has[block] if is_lacking else 0)
        deal[block] = hand = costs.argmin()
        filled[hand] += puzzle.blocks[block] / puzzle.shares[hand]
        if is_lacking:
            lacking[hand, has[block]] = 0
            is_lacking = lacking.any()
    return deal


def _improve_by_swaps(puzzle: BalanceProblem, deal: Array, random: Random) -> Array:
    """Make the best swap among a sample of blocks, until none helps.

    Each hand also has an empty block, and a swap with that is a plain move.
    """
    count, hands = len(deal), np.arange(len(puzzle.shares))
    blocks = np.vstack([puzzle.blocks, np.zeros_like(puzzle.initial)])
    neighbours = np.vstack([puzzle.neighbours, np.full((len(hands), 4), -1)])
    deal, failures = np.append(deal, hands), 0
    held = puzzle.initial + (deal == hands[:, None]) @ blocks
    for _ in range(MAX_ROUNDS):
        lacked = ((held < 1e-12) * puzzle.penalties).any(axis=0)
        needed = np.flatnonzero(puzzle.blocks[:, lacked].any(axis=1)).tolist()
        pools = needed, range(count)
        picked = {n for pool in pools for n in random.sample(pool, min(SAMPLE_SIZE, len(pool)))}  # nosec B311
        some = np.array([*sorted(picked), *(count + hands)])
        own, amounts = deal[some], blocks[some]

        # Row i and column j: what happens to the hand of i, when i is swapped for j.
        after = (held[own] - amounts)[:, None] + amounts
        change = puzzle.cost(after, own[:, None]) - puzzle.cost(held[own], own)[:, None]
        around = np.where(neighbours[some] < 0, -1, deal[neighbours[some]])
        friends = (around[:, :, None] == own).sum(axis=1)
        is_beside = (neighbours[some][:, :, None] == some).any(axis=1)
        change += puzzle.border_cost * (friends.diagonal()[:, None] - friends + is_beside)
        change = np.where(own[:, None] == own, 0, change + change.T)

        first, second = np.unravel_index(change.argmin(), change.shape)
        if change[first, second] < -1e-9:
            held[own[first]], held[own[second]] = after[first, second], after[second, first]
            deal[some[[first, second]]] = own[[second, first]]
            deal[count:], failures = hands, 0
        elif count <= SAMPLE_SIZE or (failures := failures + 1) == PATIENCE:
            break
    return deal[:count]
