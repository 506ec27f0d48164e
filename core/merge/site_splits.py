"""Assigning whole sites to splits and folds, each with its share of the patches and classes.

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
from ..dataset.collection_manifest import SiteEntry
from ..dataset.manifest import COLLECTION_NAME
from ..dataset.objects import PatchObjects
from ..dataset.split_lists import FOLD_LISTS, SPLITS
from ..errors import join_names
from ..grid import Array, Floats
from ..splits.balanced import DROP_COST, EMPTY_SPLIT_COST, MISSING_CLASS_COST, MISSING_IN_TRAIN_COST
from ..splits.search import MAX_EXACT_BLOCKS, BalanceProblem, candidate_assignments
from ..splits.settings import SplitSettings
from ..vector.geometry import connected_components

MAX_CANDIDATES, MANY_BLOCKS = 8, 100  # with many blocks, the first candidate is balanced enough
MAX_REGIONS = 32  # a larger group of adjoining sites is cut into this many
UNASSIGNED = -1
# Two sites show the same area if more than this fraction of one's patches overlap the other.
SAME_AREA_FRACTION = 0.5


class SiteOverlap(NamedTuple):
    first: int
    second: int
    loss: float  # roughly the fraction of all patches dropped if the two get different splits
    is_same_area: bool


class _Sites(NamedTuple):
    counts: Floats  # for each site: its patches, and then its count of each class
    groups: Array  # sites with the same number stay together
    overlaps: Sequence[SiteOverlap]


def assign_sites(
    collection: Collection, settings: SplitSettings, warnings: list[str]
) -> list[SiteEntry]:
    """Return the sites, each with its split and fold. A site that has them keeps them."""
    entries, shares = collection.listing.sites, np.array(settings.shares)
    splits = np.array([SPLITS.index(site.split) if site.split else UNASSIGNED for site in entries])
    folds = np.array([UNASSIGNED if site.fold is None else site.fold for site in entries])
    if UNASSIGNED not in splits and not settings.folds:
        return entries

    class_ids = [class_id for class_id in collection.classes if class_id]
    counts = np.array([_site_counts(site, class_ids) for site in collection.sites])
    overlaps = _site_overlaps(collection)
    groups = _group_sites(collection, counts[:, 0], overlaps, shares)
    splits = _assign(_Sites(counts, groups, overlaps), splits, shares, settings.seed)
    has_fold = (splits < len(FOLD_LISTS)) & bool(settings.folds)
    if settings.folds and has_fold.any():
        sites = _Sites(counts[has_fold], groups[has_fold], [])
        known = np.where(folds < settings.folds, folds, UNASSIGNED)[has_fold]
        folds[has_fold] = _assign(
            sites, known, np.full(settings.folds, 1 / settings.folds), settings.seed
        )
        if empty_count := settings.folds - len(np.unique(folds[has_fold])):
            warnings.append(
                f"{empty_count} of the {settings.folds} folds are empty. Use fewer folds."
            )

    not_in_train = counts[:, 1:].any(axis=0) & ~counts[splits == 0, 1:].any(axis=0)
    if names := [collection.classes[class_ids[n]] for n in np.flatnonzero(not_in_train)]:
        warnings.append(
            f"No site in train has {join_names(names, 5)}. Add such sites, or move one in "
            f"{COLLECTION_NAME}."
        )
    return [
        replace(site, split=SPLITS[splits[n]], fold=int(folds[n]) if has_fold[n] else None)
        for n, site in enumerate(entries)
    ]


def _assign(sites: _Sites, known: Array, shares: Floats, seed: int) -> Array:
    """Return an index into `shares` for each site. Those that are `known` keep theirs."""
    is_known = known != UNASSIGNED
    # A new site follows the first assigned site of its group.
    by_group = dict(zip(sites.groups[is_known][::-1], known[is_known][::-1], strict=True))
    parts = np.where(is_known, known, [by_group.get(group, UNASSIGNED) for group in sites.groups])
    for site, part in _parts_of_neighbours(sites.overlaps, known).items():
        parts[site] = part
    if (is_new := parts == UNASSIGNED).any():
        # Make each column sum to 1. Column 0 is the patches, and the others are the classes.
        counts = sites.counts / np.where(sites.counts.any(axis=0), sites.counts.sum(axis=0), 1)
        blocks = np.unique(sites.groups[is_new], return_inverse=True)[1]
        block_of = dict(zip(np.flatnonzero(is_new).tolist(), blocks.tolist(), strict=True))
        problem = _add_border_costs(
            _build_problem(counts, parts, blocks, shares), sites.overlaps, block_of
        )
        parts[is_new] = np.flatnonzero(shares)[_best_assignment(problem, seed)][blocks]
    return parts


def _parts_of_neighbours(overlaps: Sequence[SiteOverlap], known: Array) -> dict[int, int]:
    """Return a split for each new site that overlaps assigned ones, so that those lose no patch.

    Where splits meet, train loses patches first and then val. So a new site takes the first of its
    neighbours' splits, unless it shows the same area as some of them.
    """
    choices = defaultdict(list)
    for first, second, _, is_same_area in overlaps:
        for site, other in ((first, second), (second, first)):
            if known[site] == UNASSIGNED and known[other] != UNASSIGNED:
                choices[site].append((not is_same_area, known[other]))
    return {site: min(options)[1] for site, options in choices.items()}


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


def _site_overlaps(collection: Collection) -> list[SiteOverlap]:
    sizes, overlaps = [len(manifest.entries) for manifest in collection.manifests], []
    total = sum(sizes)
    for pair, overlap in collection.overlaps.by_pair.items():
        loss = sum(len(set(patches)) for patches in overlap.pairs.T.tolist()) / 2 / total
        sides = zip(pair, overlap.ground.T.tolist(), strict=True)
        overlap_share = max(len(set(patches)) / sizes[site] for site, patches in sides)
        overlaps.append(SiteOverlap(*pair, loss, overlap_share > SAME_AREA_FRACTION))
    return overlaps


def _group_sites(
    collection: Collection, sizes: Floats, overlaps: Sequence[SiteOverlap], shares: Floats
) -> Array:
    """Return a group label for each site. `sizes` are the sites' numbers of patches.

    Sites that overlap or share a feature form one group. If a group would leave too little for
    the other splits, it is cut into compact regions, so that few patches are lost on borders.
    Sites that show the same area stay together even then, unless they form one long chain.
    """
    groups = _connected_components(len(sizes), [overlap[:2] for overlap in overlaps])
    limit = sizes.sum() * ((1 + shares.max()) / 2 + 1e-9)
    is_too_large = np.bincount(groups, sizes)[groups] > limit
    if is_too_large.sum() < 2:
        return groups
    regions, footprints = [np.flatnonzero(is_too_large)], collection.overlaps.footprints
    while len(regions) < min(MAX_REGIONS, is_too_large.sum()):
        regions.sort(key=len)
        sites = regions.pop()
        centres = np.array([footprints[site].centre for site in sites])
        order = np.argsort(centres[:, np.ptp(centres, axis=0).argmax()], kind="stable")
        regions += np.array_split(sites[order], 2)
    links = [(region[0], site) for region in regions for site in region]
    same_areas = [overlap[:2] for overlap in overlaps if overlap.is_same_area]
    divided = _connected_components(len(sizes), links + same_areas)
    if is_too_large.sum() > MAX_REGIONS and np.bincount(divided, sizes).max() > limit:
        divided = _connected_components(len(sizes), links)
    return np.where(is_too_large, divided, groups)


def _connected_components(count: int, links: Sequence[tuple[int, int]]) -> Array:
    """Label each site with the index of one site of its component."""
    left, right = np.array(links, int).reshape(-1, 2).T
    return connected_components(left, right, count)


def _build_problem(counts: Floats, splits: Array, blocks: Array, shares: Floats) -> BalanceProblem:
    """Build the solver's input. `blocks` holds each unassigned site's group, numbered from 0."""
    used_splits, count = np.flatnonzero(shares), blocks.max() + 1
    by_block = np.zeros((count, counts.shape[1]))
    np.add.at(by_block, blocks, counts[splits == UNASSIGNED])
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

    limit = MAX_CANDIDATES if MAX_EXACT_BLOCKS < len(problem.blocks) < MANY_BLOCKS else 1
    return min(islice(candidate_assignments(problem, Random(seed)), limit), key=cost)  # nosec B311
