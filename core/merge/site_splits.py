"""Dealing whole sites, so that each split gets its share of the patches and of every class."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from random import Random
from typing import NamedTuple

import numpy as np

from ..collection.collection import Collection
from ..collection.sites import Site
from ..dataset.manifest import COLLECTION_NAME
from ..dataset.objects import PatchObjects
from ..dataset.split_lists import SPLITS
from ..errors import join_names
from ..grid import Array, Floats
from ..host import Host
from ..splits.balanced import DROP_COST, EMPTY_SPLIT_COST, MISSING_CLASS_COST, MISSING_IN_TRAIN_COST
from ..splits.search import MAX_EXACT_BLOCKS, BalanceProblem, candidate_assignments
from ..splits.settings import SplitSettings

TRIES = 8
SAME_PLACE_FRACTION = (
    0.5  # where more of a site's patches than this lie on another, they show one place
)


class SiteOverlap(NamedTuple):
    first: int
    second: int
    loss: (
        float  # about the share of all patches that is in no split if the two are in different ones
    )
    is_same_place: bool


def assign_sites(
    collection: Collection, settings: SplitSettings, host: Host, warnings: list[str]
) -> list[str]:
    """Return each site's split. A site that has one keeps it.

    Sites that overlap or share a feature go together. Where they would leave too little for the
    other splits, only those that show the same place do.
    """
    sites, shares = collection.sites, np.array(settings.shares)
    hands = np.array([SPLITS.index(s.site_split) if s.site_split else -1 for s in sites])
    if (hands < 0).any():
        numbers = [number for number in collection.classes if number]
        amounts = np.array([_amounts(site, numbers) for site in sites])
        amounts /= np.where(amounts.any(axis=0), amounts.sum(axis=0), 1)
        contacts = _site_overlaps(collection, host)
        groups = _groups(len(sites), contacts)
        is_too_large = np.bincount(groups, amounts[:, 0])[groups] > (1 + shares.max()) / 2 + 1e-9
        same_places = [contact for contact in contacts if contact.is_same_place]
        groups = np.where(is_too_large, _groups(len(sites), same_places), groups)
        for group in np.unique(groups):
            members = np.flatnonzero(groups == group)
            if len(placed := members[hands[members] >= 0]):
                hands[members[hands[members] < 0]] = hands[placed[0]]
        if (is_open := hands < 0).any():
            blocks = np.unique(groups[is_open], return_inverse=True)[1]
            puzzle = _build_problem(amounts, hands, blocks, shares)
            block_of = dict(zip(np.flatnonzero(is_open).tolist(), blocks.tolist(), strict=True))
            puzzle = _add_border_costs(puzzle, contacts, block_of)
            hands[is_open] = np.flatnonzero(shares)[_best_assignment(puzzle, settings.seed)][blocks]
        is_untrained = amounts[:, 1:].any(axis=0) & ~amounts[hands == 0, 1:].any(axis=0)
        if names := [collection.classes[numbers[n]] for n in np.flatnonzero(is_untrained)]:
            warnings.append(
                f"No site in train has {join_names(names, 5)}. Add such sites, or move one in "
                f"{COLLECTION_NAME}."
            )
    return [SPLITS[hand] for hand in hands]


def _amounts(site: Site, numbers: list[int]) -> list[float]:
    """Return the patches that review has left, and then their amount of each class."""
    manifest, rejected = site.renumbered, site.decisions.rejected
    kept = [entry for entry in manifest.entries if manifest.name(entry) not in rejected]
    totals = dict.fromkeys(numbers, 0.0)
    for entry in kept if numbers else ():
        for number, amount in site.task.class_amounts(manifest, entry, PatchObjects(), 1)[
            0
        ].items():
            totals[number] = totals.get(number, 0) + amount
    return [float(len(kept)), *(totals[number] for number in numbers)]


def _site_overlaps(collection: Collection, host: Host) -> list[SiteOverlap]:
    sizes, found = [len(manifest.entries) for manifest in collection.manifests], []
    for pair in collection.overlaps.nearby:
        host.stop_if_cancelled()
        contact = collection.overlaps.between(*pair)
        if len(contact.pairs):
            loss = np.mean([len(np.unique(side)) for side in contact.pairs.T]) / sum(sizes)
            sides = zip(pair, contact.ground.T, strict=True)
            covered = max(len(np.unique(side)) / sizes[site] for site, side in sides)
            found.append(SiteOverlap(*pair, float(loss), covered > SAME_PLACE_FRACTION))
    return found


def _groups(count: int, contacts: Sequence[SiteOverlap]) -> Array:
    """Return for each site the position of one site that stands for its group."""
    groups = np.arange(count)
    for first, second, *_ in contacts:
        groups[groups == groups[second]] = groups[first]
    return groups


def _build_problem(amounts: Floats, hands: Array, blocks: Array, shares: Floats) -> BalanceProblem:
    """`blocks` numbers the groups of the sites that have no hand yet."""
    taking, count = np.flatnonzero(shares), blocks.max() + 1
    by_block = (blocks == np.arange(count)[:, None]) @ amounts[hands < 0]
    held = (hands == taking[:, None]) @ amounts
    holders = (by_block > 0).sum(axis=0) + (held > 0).sum(axis=0)
    weights = np.append(0.5, (holders[1:] > 0) / max((holders[1:] > 0).sum(), 1) / 2)
    penalties = np.zeros_like(held)
    penalties[:, holders >= len(taking)] = MISSING_CLASS_COST
    penalties[0] += (MISSING_CLASS_COST + MISSING_IN_TRAIN_COST) * (holders > 0)
    penalties[:, 0] += EMPTY_SPLIT_COST
    return BalanceProblem(
        by_block, held, shares[taking], weights, penalties, np.full((count, 4), -1), 0
    )


def _add_border_costs(
    puzzle: BalanceProblem, contacts: Sequence[SiteOverlap], block_of: Mapping[int, int]
) -> BalanceProblem:
    """Make it cost something to part each block from the four with which it shares most."""
    losses = defaultdict[int, defaultdict[int, float]](lambda: defaultdict(float))
    between = [c for c in contacts if c.first in block_of and c.second in block_of]
    between = [c for c in between if block_of[c.first] != block_of[c.second]]
    for contact in between:
        one, other = block_of[contact.first], block_of[contact.second]
        losses[one][other] += contact.loss
        losses[other][one] += contact.loss
    neighbours = puzzle.neighbours.copy()
    for block, its in losses.items():
        nearest = sorted(its, key=its.__getitem__, reverse=True)[: neighbours.shape[1]]
        neighbours[block, : len(nearest)] = nearest
    loss = sum(contact.loss for contact in between) / max(len(between), 1)
    return replace(puzzle, neighbours=neighbours, border_cost=DROP_COST * loss)


def _best_assignment(puzzle: BalanceProblem, seed: int) -> Array:
    order, around = np.arange(len(puzzle.shares)), puzzle.neighbours

    def cost(deal: Array) -> float:
        held = puzzle.initial + (deal == order[:, None]) @ puzzle.blocks
        borders = ((deal[around] != deal[:, None]) & (around >= 0)).sum() / 2
        return float(puzzle.cost(held, order).sum() + borders * puzzle.border_cost)

    tries = TRIES if len(puzzle.blocks) > MAX_EXACT_BLOCKS else 1
    return min(islice(candidate_assignments(puzzle, Random(seed)), tries), key=cost)  # nosec B311
