"""Assigning whole sites to splits, so that each gets its share of the patches and classes.

A site is one of the datasets that a collection joins. A block, the solver's unit, is here a group
of sites that must get the same split.
"""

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

MAX_CANDIDATES = 8
UNASSIGNED = -1
# Two sites show the same area if more than this fraction of one's patches overlap the other.
SAME_AREA_FRACTION = 0.5


class SiteOverlap(NamedTuple):
    first: int
    second: int
    loss: float  # roughly the fraction of all patches dropped if the two get different splits
    is_same_area: bool


def assign_sites(
    collection: Collection, settings: SplitSettings, host: Host, warnings: list[str]
) -> list[str]:
    """Return each site's split. A site that already has one keeps it."""
    sites, shares = collection.sites, np.array(settings.shares)
    splits = np.array([SPLITS.index(s.site_split) if s.site_split else UNASSIGNED for s in sites])
    if UNASSIGNED not in splits:
        return [SPLITS[index] for index in splits]

    class_ids = [class_id for class_id in collection.classes if class_id]
    counts = np.array([_site_counts(site, class_ids) for site in sites])
    # Make each column sum to 1. Column 0 is the patches, and the others are the classes.
    counts /= np.where(counts.any(axis=0), counts.sum(axis=0), 1)
    overlaps = _site_overlaps(collection, host)
    groups = _group_sites(counts[:, 0], overlaps, shares)
    for group in np.unique(groups):  # a new site follows the assigned sites of its group
        in_group = groups == group
        if len(group_splits := splits[in_group & (splits != UNASSIGNED)]):
            splits[in_group & (splits == UNASSIGNED)] = group_splits[0]
    if (is_new := splits == UNASSIGNED).any():
        blocks = np.unique(groups[is_new], return_inverse=True)[1]
        block_of = dict(zip(np.flatnonzero(is_new).tolist(), blocks.tolist(), strict=True))
        problem = _build_problem(counts, splits, blocks, shares)
        problem = _add_border_costs(problem, overlaps, block_of)
        splits[is_new] = np.flatnonzero(shares)[_best_assignment(problem, settings.seed)][blocks]

    not_in_train = counts[:, 1:].any(axis=0) & ~counts[splits == 0, 1:].any(axis=0)
    if names := [collection.classes[class_ids[n]] for n in np.flatnonzero(not_in_train)]:
        warnings.append(
            f"No site in train has {join_names(names, 5)}. Add such sites, or move one in "
            f"{COLLECTION_NAME}."
        )
    return [SPLITS[index] for index in splits]


def _site_counts(site: Site, class_ids: list[int]) -> list[float]:
    """Return a site's patch count, then its count of each class, without rejected patches."""
    manifest, rejected = site.renumbered, site.decisions.rejected
    entries = [entry for entry in manifest.entries if manifest.name(entry) not in rejected]
    totals = dict.fromkeys(class_ids, 0.0)
    for entry in entries if class_ids else ():
        by_class = site.task.class_counts(manifest, entry, PatchObjects())[0]
        for class_id, count in by_class.items():
            totals[class_id] = totals.get(class_id, 0) + count
    return [float(len(entries)), *(totals[class_id] for class_id in class_ids)]


def _site_overlaps(collection: Collection, host: Host) -> list[SiteOverlap]:
    sizes, overlaps = [len(manifest.entries) for manifest in collection.manifests], []
    for pair in collection.overlaps.nearby:
        host.stop_if_cancelled()
        overlap = collection.overlaps.between(*pair)
        if len(overlap.pairs):
            loss = np.mean([len(np.unique(patches)) for patches in overlap.pairs.T]) / sum(sizes)
            sides = zip(pair, overlap.ground.T, strict=True)
            overlap_share = max(len(np.unique(patches)) / sizes[site] for site, patches in sides)
            overlaps.append(SiteOverlap(*pair, float(loss), overlap_share > SAME_AREA_FRACTION))
    return overlaps


def _group_sites(sizes: Floats, overlaps: Sequence[SiteOverlap], shares: Floats) -> Array:
    """Return a group label for each site. `sizes` are the sites' fractions of all patches.

    Sites that overlap or share a feature form one group. If a group would leave too little for
    the other splits, only its sites that show the same area stay together.
    """
    groups = _connected_components(len(sizes), overlaps)
    is_too_large = np.bincount(groups, sizes)[groups] > (1 + shares.max()) / 2 + 1e-9
    same_areas = [overlap for overlap in overlaps if overlap.is_same_area]
    return np.where(is_too_large, _connected_components(len(sizes), same_areas), groups)


def _connected_components(count: int, overlaps: Sequence[SiteOverlap]) -> Array:
    """Label each site with the index of one site of its component."""
    labels = np.arange(count)
    for first, second, *_ in overlaps:
        labels[labels == labels[second]] = labels[first]
    return labels


def _build_problem(counts: Floats, splits: Array, blocks: Array, shares: Floats) -> BalanceProblem:
    """Build the solver's input. `blocks` holds each unassigned site's group, numbered from 0."""
    used_splits, count = np.flatnonzero(shares), blocks.max() + 1
    by_block = (blocks == np.arange(count)[:, None]) @ counts[splits == UNASSIGNED]
    initial = (splits == used_splits[:, None]) @ counts
    occurrences = (by_block > 0).sum(axis=0) + (initial > 0).sum(axis=0)
    is_present = occurrences[1:] > 0
    # The patch count weighs as much as all classes together.
    weights = np.append(0.5, is_present / max(is_present.sum(), 1) / 2)
    penalties = np.zeros_like(initial)
    penalties[:, occurrences >= len(used_splits)] = MISSING_CLASS_COST
    penalties[0] += (MISSING_CLASS_COST + MISSING_IN_TRAIN_COST) * (occurrences > 0)
    penalties[:, 0] += EMPTY_SPLIT_COST
    neighbours = np.full((count, 4), -1)
    return BalanceProblem(by_block, initial, shares[used_splits], weights, penalties, neighbours, 0)


def _add_border_costs(
    problem: BalanceProblem, overlaps: Sequence[SiteOverlap], block_of: Mapping[int, int]
) -> BalanceProblem:
    """Add a cost for separating each block from the four blocks that it overlaps most."""
    losses = defaultdict[int, defaultdict[int, float]](lambda: defaultdict(float))
    borders = [o for o in overlaps if o.first in block_of and o.second in block_of]
    borders = [o for o in borders if block_of[o.first] != block_of[o.second]]
    for overlap in borders:
        one, other = block_of[overlap.first], block_of[overlap.second]
        losses[one][other] += overlap.loss
        losses[other][one] += overlap.loss
    neighbours = problem.neighbours.copy()
    for block, loss_by_block in losses.items():
        ranked = sorted(loss_by_block, key=loss_by_block.__getitem__, reverse=True)
        most_overlapping = ranked[: neighbours.shape[1]]
        neighbours[block, : len(most_overlapping)] = most_overlapping
    mean_loss = sum(overlap.loss for overlap in borders) / max(len(borders), 1)
    return replace(problem, neighbours=neighbours, border_cost=DROP_COST * mean_loss)


def _best_assignment(problem: BalanceProblem, seed: int) -> Array:
    """Return the candidate assignment of blocks to splits that has the lowest cost."""
    splits, neighbours = np.arange(len(problem.shares)), problem.neighbours

    def cost(assignment: Array) -> float:
        counts = problem.initial + (assignment == splits[:, None]) @ problem.blocks
        borders = ((assignment[neighbours] != assignment[:, None]) & (neighbours >= 0)).sum() / 2
        return float(problem.cost(counts, splits).sum() + borders * problem.border_cost)

    limit = MAX_CANDIDATES if len(problem.blocks) > MAX_EXACT_BLOCKS else 1
    return min(islice(candidate_assignments(problem, Random(seed)), limit), key=cost)  # nosec B311
