"""Reconciling the splits of a collection's sites, so that no area or feature is in two splits.

A site is one of the datasets that a collection joins. Each may have been split on its own.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from ..dataset.collection_manifest import COLLECTION_FORMAT, CollectionManifest, SiteEntry
from ..dataset.split_lists import (
    FOLD_LISTS,
    SPLITS,
    fold_folder,
    labeled_subsets,
    read_list,
    read_split_record,
)
from ..formats.json_schema import EXTENSION_KEY
from ..grid import Array
from ..splits.inputs import NO_SPLIT, split_indices
from ..splits.review import conflicts_with_moves
from ..splits.settings import MANUAL
from ..splits.spacing import Spacing
from ..splits.splitter import BY_PRIORITY
from .overlaps import SiteOverlaps
from .sites import Site

SplitByName = Mapping[str, str]  # the split of each patch, by its name within the site


class JointSplits:
    """The split of every patch, given the overlaps between sites.

    A patch takes the split of the earlier sites' patches that it overlaps, or no split if those
    disagree. So adding a site changes no other site, and a second date of an area keeps most of its
    patches.

    Sites assigned to a split as a whole are processed first, in the order test, val, train. In
    those sites and in manually split ones, a conflicting patch is dropped rather than moved. A
    patch that was moved in review keeps its split, and those that conflict with it are dropped.
    """

    def __init__(
        self, sites: Sequence[Site], overlaps: SiteOverlaps, listing: CollectionManifest
    ) -> None:
        self._sites, self._overlaps, self._listing = sites, overlaps, listing
        self._folds: dict[str, dict[str, SplitByName]] = {}

    def site_splits(self, site: Site) -> SplitByName:
        return self._splits[site.name]

    def fold(self, site: Site, folder: str) -> SplitByName:
        """Return `train` or `val` for each of a site's patches in one cross-validation fold."""
        if folder not in self._folds:
            whole = [_whole_fold(entry, folder) for entry in self._listing.sites]
            pairs = zip(self._sites, whole, strict=True)
            folds = [self._own_fold(other, folder, split) for other, split in pairs]
            self._folds[folder] = self._reconcile(folds, [()] * len(folds), whole)
        return self._folds[folder][site.name]

    @cached_property
    def labeled_lists(self) -> dict[str, set[str]]:
        """The semi-supervised lists of the sites that are in train as a whole, by list name.

        The order depends only on each patch's name, so adding or rejecting some changes few others.
        """
        options = self._listing.split_options or {}
        train = (s.patch_name(n) for s in self._sites for n, x in s.splits.items() if x == "train")
        seed = options.get("seed")
        shuffled = sorted(
            train, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest()
        )
        lists = labeled_subsets(shuffled, options.get("labeled_ratios", ()))
        return {list_name: set(names) for list_name, names in lists.items()}

    @cached_property
    def _splits(self) -> dict[str, SplitByName]:
        """The splits of all sites, by site name.

        Rejected patches are reconciled too and removed afterwards, so that rejecting a patch does
        not change the split of an overlapping patch in another site.
        """
        unreconciled = [site.own_splits | site.rejected_splits for site in self._sites]
        moved = [site.decisions.moved for site in self._sites]
        reconciled = self._reconcile(unreconciled, moved, [site.site_split for site in self._sites])
        splits = [_without(reconciled[site.name], site.decisions.rejected) for site in self._sites]
        left_out = self._left_out_by_moves(splits)
        return {site.name: _without(splits[n], left_out[n]) for n, site in enumerate(self._sites)}

    @cached_property
    def _neighbours(self) -> Mapping[int, list[int]]:
        """The sites that may overlap each site or share a feature with it, by index."""
        neighbours = defaultdict[int, list[int]](list)
        for first, second in self._overlaps.by_pair:
            neighbours[first].append(second)
            neighbours[second].append(first)
        return dict(neighbours)

    def _left_out_by_moves(self, splits: Sequence[SplitByName]) -> defaultdict[int, set[str]]:
        """Return, by site index, the patches that would leak into the split of a moved patch."""
        sites, left_out = self._sites, defaultdict[int, set[str]](set)

        def columns(index: int) -> tuple[Array, Array, Array]:
            names, moved = sites[index].manifest.names(), sites[index].decisions.moved
            is_moved = np.array([name in moved for name in names], bool)
            return np.array(names, str), split_indices(names, splits[index]), is_moved

        for index in (n for n, site in enumerate(sites) if site.decisions.moved):
            names, current, is_moved = columns(index)
            if sites[index].site_split:  # otherwise, the site's own lists leave them out
                spacing = Spacing(self._overlaps.split_inputs(index), self._overlaps.gap)
                is_left_out = conflicts_with_moves(spacing, current, is_moved)
                left_out[index].update(names[is_left_out].tolist())
                is_moved &= ~is_left_out
            for other in self._neighbours.get(index, ()):
                pairs = self._overlaps.between(index, other).pairs
                patches, others = pairs[(is_moved & (current != NO_SPLIT))[pairs[:, 0]]].T
                other_names, other_splits, is_fixed = (column[others] for column in columns(other))
                # Of two moved patches, the one in test stays, or else the one in val.
                loses = np.where(
                    is_fixed, other_splits < current[patches], other_splits != current[patches]
                )
                left_out[other].update(other_names[loses].tolist())
        return left_out

    def _own_fold(self, site: Site, folder: str, whole: str | None) -> SplitByName:
        """Return one site's fold as it is stored, limited to its patches in train or val."""
        splits, path = self.site_splits(site), site.manifest.folder
        if site.site_split:
            return {name: whole for name, split in splits.items() if whole and split in FOLD_LISTS}
        with site.named_errors():
            lists = {split: read_list(path, f"{folder}/{split}") or [] for split in FOLD_LISTS}
        return {n: split for split, names in lists.items() for n in names if splits.get(n) in lists}

    def _reconcile(
        self,
        splits: Sequence[SplitByName],
        fixed: Sequence[Collection[str]],
        whole: Sequence[str | None],
    ) -> dict[str, SplitByName]:
        """Return the final splits by site name. The patches in `fixed` keep their split.

        `whole` has the split of each site that is assigned as a whole.
        """
        # A collection of Patchmill 0.1 keeps its sites' splits until it is merged again.
        is_needed = any(splits) and self._listing.format == COLLECTION_FORMAT
        sites, neighbours = self._sites, self._neighbours if is_needed else {}
        result = {site.name: by_name for site, by_name in zip(sites, splits, strict=True)}
        reconciled: dict[int, Array] = {}  # each patch's index into SPLITS, by site index
        order = [*reversed(SPLITS), None]
        for index in sorted(neighbours, key=lambda n: (order.index(whole[n]), n)):
            names = sites[index].manifest.names()
            current = split_indices(names, splits[index])
            earlier = {
                other: reconciled[other] for other in neighbours[index] if other in reconciled
            }
            is_fixed = np.array([name in fixed[index] for name in names], bool)
            proposed = np.where(is_fixed, current, self._inherited_splits(index, current, earlier))
            reconciled[index] = current
            if (proposed != current).any():
                reconciled[index] = final = self._drop_conflicts(index, current, proposed)
                pairs = zip(names, final.tolist(), strict=True)
                result[sites[index].name] = {n: SPLITS[i] for n, i in pairs if i != NO_SPLIT}
        return result

    def _inherited_splits(self, index: int, current: Array, earlier: Mapping[int, Array]) -> Array:
        """Return the split index that the earlier sites impose on each patch of a site."""
        overlaps_split = np.zeros((len(current), len(SPLITS)), bool)
        for other, other_splits in earlier.items():
            if (current != NO_SPLIT).any() and (other_splits != NO_SPLIT).any():
                pairs = self._overlaps.between(index, other).pairs
                pairs = pairs[other_splits[pairs[:, 1]] != NO_SPLIT]
                overlaps_split[pairs[:, 0], other_splits[pairs[:, 1]]] = True
        counts = np.where(current == NO_SPLIT, 0, overlaps_split.sum(axis=1))
        return np.select(
            [counts == 0, counts == 1], [current, overlaps_split.argmax(axis=1)], NO_SPLIT
        )

    def _drop_conflicts(self, index: int, current: Array, proposed: Array) -> Array:
        """Return `proposed`, with NO_SPLIT for the patches that cannot move within their site."""
        site = self._sites[index]
        with site.named_errors():
            record = {} if site.site_split else read_split_record(site.manifest.folder)
        if site.site_split or record.get("strategy_used") == MANUAL:
            return np.where(proposed == current, current, NO_SPLIT)
        gap = record.get(EXTENSION_KEY, {}).get("gap", 0)
        spacing = Spacing(self._overlaps.split_inputs(index), gap)
        return spacing.drop_conflicts(proposed, BY_PRIORITY, fixed=proposed == current)


def _whole_fold(site: SiteEntry, folder: str) -> str | None:
    """Return whether a whole site is train or val in a fold. A test site is in no fold."""
    if site.fold is None or site.split not in FOLD_LISTS:
        return None
    return "val" if fold_folder(site.fold) == folder else "train"


def _without(splits: SplitByName, names: Collection[str]) -> SplitByName:
    return {name: split for name, split in splits.items() if name not in names} if names else splits
