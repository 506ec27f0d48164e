"""The splits of a collection's sites, changed so that no ground or feature is in two of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

import numpy as np

from ..dataset.split_lists import FOLD_LISTS, SPLITS, read_list, read_split_record
from ..formats.json_schema import EXTENSION_KEY
from ..grid import Array
from ..splits.inputs import NO_SPLIT, split_indices
from ..splits.settings import MANUAL
from ..splits.spacing import Spacing
from .overlaps import SiteOverlaps
from .sites import Site

SplitByName = Mapping[str, str]  # the split by a site's own patch names
TEST_FIRST = (2, 1, 0)


class JointSplits:
    """A patch takes the split that earlier sites have on its ground, or none if they have two.

    So adding a site changes no other, and another date of a place loses few patches. Sites that
    are in one split as a whole come first, test before val and train. They only lose patches, as
    does a site that was split by hand. A patch that was moved in review stays.
    """

    def __init__(self, sites: Sequence[Site], contacts: SiteOverlaps) -> None:
        self._sites, self._overlaps = sites, contacts
        self._folds: dict[str, dict[str, SplitByName]] = {}

    def of_site(self, site: Site) -> SplitByName:
        return self._splits[site.name]

    def fold(self, site: Site, folder: str) -> SplitByName:
        """Return which of a site's patches are in a fold's train, and which in its val."""
        if folder not in self._folds:
            own = [self._own_fold(its, folder) for its in self._sites]
            self._folds[folder] = self._reconcile(own, [()] * len(own))
        return self._folds[folder][site.name]

    @cached_property
    def _splits(self) -> dict[str, SplitByName]:
        """A rejected patch keeps its ground's split, so rejecting one date moves no other."""
        own = [site.own_splits | site.rejected_splits for site in self._sites]
        rejected = {site.name: site.decisions.rejected for site in self._sites}
        moved = [site.decisions.verdicts.keys() - rejected[site.name] for site in self._sites]
        return {
            site: {name: part for name, part in parts.items() if name not in rejected[site]}
            for site, parts in self._reconcile(own, moved).items()
        }

    def _own_fold(self, site: Site, folder: str) -> SplitByName:
        splits, path = self.of_site(site), site.manifest.folder
        with site.named_errors():
            lists = {kind: read_list(path, f"{folder}/{kind}") or [] for kind in FOLD_LISTS}
        return {n: kind for kind, names in lists.items() for n in names if splits.get(n) in lists}

    def _reconcile(
        self, own: Sequence[SplitByName], fixed: Sequence[Collection[str]]
    ) -> dict[str, SplitByName]:
        sites, near = self._sites, defaultdict[int, list[int]](list)
        for first, second in self._overlaps.nearby if any(own) else ():
            near[first].append(second)
            near[second].append(first)
        result = {site.name: parts for site, parts in zip(sites, own, strict=True)}
        settled: dict[int, Array] = {}
        rank = [*reversed(SPLITS), None].index
        for number in sorted(near, key=lambda n: (rank(sites[n].site_split), n)):
            names = sites[number].manifest.names()
            hands = split_indices(names, own[number])
            earlier = {other: settled[other] for other in near[number] if other in settled}
            is_fixed = np.array([name in fixed[number] for name in names], bool)
            wanted = np.where(is_fixed, hands, self._inherited_splits(number, hands, earlier))
            settled[number] = hands
            if (wanted != hands).any():
                settled[number] = kept = self._drop_conflicts(number, hands, wanted)
                parts = zip(names, kept.tolist(), strict=True)
                result[sites[number].name] = {n: SPLITS[h] for n, h in parts if h != NO_SPLIT}
        return result

    def _inherited_splits(self, number: int, hands: Array, earlier: Mapping[int, Array]) -> Array:
        """Return the split that the earlier sites leave to each of a site's patches."""
        meets = np.zeros((len(hands), len(SPLITS)), bool)
        for other, theirs in earlier.items():
            if (hands != NO_SPLIT).any() and (theirs != NO_SPLIT).any():
                pairs = self._overlaps.between(number, other).pairs
                pairs = pairs[theirs[pairs[:, 1]] != NO_SPLIT]
                meets[pairs[:, 0], theirs[pairs[:, 1]]] = True
        count = meets.sum(axis=1) * (hands != NO_SPLIT)
        return np.select([count == 0, count == 1], [hands, meets.argmax(axis=1)], NO_SPLIT)

    def _drop_conflicts(self, number: int, hands: Array, wanted: Array) -> Array:
        """Leave out the patches that cannot change their split, as their own site has it."""
        site = self._sites[number]
        with site.named_errors():
            record = {} if site.site_split else read_split_record(site.manifest.folder)
        if site.site_split or record.get("strategy_used") == MANUAL:
            return np.where(wanted == hands, hands, NO_SPLIT)
        spacing = Spacing(
            self._overlaps.split_inputs(number), record.get(EXTENSION_KEY, {}).get("gap", 0)
        )
        return spacing.drop_conflicts(wanted, TEST_FIRST, fixed=wanted == hands)
