"""Searching for an assignment of blocks to splits that gives each split its share of each class.

A block is a group of patches, usually a square, that goes to one split as a whole.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

import numpy as np

from ..grid import Array, Floats

MAX_EXACT_BLOCKS = 12  # up to this many blocks, the search is exhaustive
MAX_EXACT_ASSIGNMENTS = 3**MAX_EXACT_BLOCKS
SEED_NOISE = 0.003  # lets the seed choose among assignments that are about equally good
SAMPLE_SIZE = 48  # the blocks that are considered for a swap in one round
MAX_ROUNDS = 200
PATIENCE = 5  # the rounds in a row without an improvement that end the search


@dataclass(frozen=True)
class BalanceProblem:
    """The blocks to assign, and the cost of an assignment.

    Column 0 counts patches, and each other column one class. Each count is divided by its
    column's total.
    """

    blocks: Floats  # (blocks, columns)
    initial: Floats  # (splits, columns): what each split already has
    shares: Floats  # (splits,)
    weights: Floats  # (columns,)
    penalties: Floats  # (splits, columns): the cost if a split's count in a column is 0
    neighbours: Array  # (blocks, 4), with -1 for none
    border_cost: float  # for two neighbouring blocks in different splits

    def cost(self, counts: Floats, splits: Array | int) -> Floats:
        """Return the cost for each of `splits` to hold `counts`, summed over the last axis."""
        share = self.shares[splits][..., None]
        # A shortfall costs more than an excess of the same size.
        error = self.weights * (counts - share) ** 2 / np.minimum(share, (counts + share) / 2)
        return np.asarray((error + self.penalties[splits] * (counts < 1e-12)).sum(axis=-1))


def candidate_assignments(problem: BalanceProblem, random: Random) -> Iterator[Array]:
    """Yield assignments, each with a split per block.

    With few blocks, this yields every assignment, best first. Otherwise it never ends.
    """
    count, split_count = len(problem.blocks), len(problem.shares)
    if count <= MAX_EXACT_BLOCKS and split_count**count <= MAX_EXACT_ASSIGNMENTS:
        yield from _all_assignments(problem, random)
        return
    while True:
        yield _improve_by_swaps(problem, _greedy(problem, random), random)


def _all_assignments(problem: BalanceProblem, random: Random) -> Iterator[Array]:
    """Yield every assignment, best first.

    A split's cost depends only on its own set of blocks, so each set is evaluated once.
    """
    count, split_count = len(problem.blocks), len(problem.shares)
    # A set of blocks is a bit mask, with one bit per block.
    members = (np.arange(1 << count)[:, None] >> np.arange(count)) & 1
    is_border = (members[:, :, None] > members[:, problem.neighbours]) & (problem.neighbours >= 0)
    borders = is_border.sum(axis=(1, 2)) * problem.border_cost / 2
    costs = np.zeros(split_count**count)
    for split in range(split_count):
        sets = np.zeros(1, int)
        for block in range(count):  # digit `block` of an assignment's index is that block's split
            with_block = sets | (1 << block)
            sets = np.concatenate([with_block if d == split else sets for d in range(split_count)])
        noise = members @ np.array([random.random() * SEED_NOISE for _ in range(count)])  # nosec B311
        set_costs = problem.cost(members @ problem.blocks + problem.initial[split], split)
        costs += (set_costs + borders + noise)[sets]
    for index in np.argsort(costs, kind="stable"):
        yield index // split_count ** np.arange(count) % split_count


def _greedy(problem: BalanceProblem, random: Random) -> Array:
    """Assign each block to the split that most needs its classes, rarest classes first."""
    order = list(range(len(problem.blocks)))
    random.shuffle(order)
    has_column = problem.blocks > 0
    rarity = np.where(has_column, has_column.sum(axis=0), len(order)).min(axis=1).tolist()
    order.sort(key=rarity.__getitem__)
    weighted = problem.blocks * problem.weights
    fill_levels = problem.initial / problem.shares[:, None]
    missing, assignment = problem.penalties * (problem.initial == 0), np.zeros(len(order), int)
    any_missing = missing.any()
    for block in order:
        costs = fill_levels @ weighted[block] - (missing @ has_column[block] if any_missing else 0)
        assignment[block] = split = costs.argmin()
        fill_levels[split] += problem.blocks[block] / problem.shares[split]
        if any_missing:
            missing[split, has_column[block]] = 0
            any_missing = missing.any()
    return assignment


def _improve_by_swaps(problem: BalanceProblem, assignment: Array, random: Random) -> Array:
    """Apply the best swap among a sample of blocks, until no swap lowers the cost.

    Each split gets an empty dummy block, so that moving a block is a swap with that dummy.
    """
    count, splits = len(assignment), np.arange(len(problem.shares))
    blocks = np.vstack([problem.blocks, np.zeros_like(problem.initial)])
    neighbours = np.vstack([problem.neighbours, np.full((len(splits), 4), -1)])
    assignment, failures = np.append(assignment, splits), 0
    totals = problem.initial + (assignment == splits[:, None]) @ blocks
    for _ in range(MAX_ROUNDS):
        missing_columns = ((totals < 1e-12) * problem.penalties).any(axis=0)
        useful_blocks = np.flatnonzero(problem.blocks[:, missing_columns].any(axis=1)).tolist()
        pools = useful_blocks, range(count)
        sampled = {n for pool in pools for n in random.sample(pool, min(SAMPLE_SIZE, len(pool)))}  # nosec B311
        sample = np.array([*sorted(sampled), *(count + splits)])
        current, counts = assignment[sample], blocks[sample]

        # Row i, column j: the effect on the split of block i of swapping i with j.
        swapped = (totals[current] - counts)[:, None] + counts
        cost_before = problem.cost(totals[current], current)
        change = problem.cost(swapped, current[:, None]) - cost_before[:, None]
        neighbour_splits = np.where(neighbours[sample] < 0, -1, assignment[neighbours[sample]])
        neighbour_counts = (neighbour_splits[:, :, None] == current).sum(axis=1)
        are_adjacent = (neighbours[sample][:, :, None] == sample).any(axis=1)
        new_borders = neighbour_counts.diagonal()[:, None] - neighbour_counts + are_adjacent
        change += problem.border_cost * new_borders
        change = np.where(current[:, None] == current, 0, change + change.T)

        first, second = np.unravel_index(change.argmin(), change.shape)
        if change[first, second] < -1e-9:
            totals[current[first]] = swapped[first, second]
            totals[current[second]] = swapped[second, first]
            assignment[sample[[first, second]]] = current[[second, first]]
            assignment[count:], failures = splits, 0
        else:
            failures += 1
            if count <= SAMPLE_SIZE or failures == PATIENCE:
                break
    return assignment[:count]
