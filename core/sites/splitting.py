"""Splitting a job's collection: by whole site or, if there are too few, within each site.

`listing` is the content of collection.json. A site's own split lists apply if its entry there has
no split.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import files
from ..collection.collection import Collection
from ..cut.publish import republish
from ..cut.splitting import (
    SPLIT_KEPT_WARNING,
    assign_by_polygons,
    build_split_inputs,
    split_dataset,
    split_request,
)
from ..dataset.collection_manifest import SITE_SPLIT_KEYS, CollectionManifest
from ..dataset.decisions import Decisions
from ..dataset.manifest import Manifest
from ..dataset.split_lists import SPLIT_RECORD_PATH, SPLITS
from ..errors import InputError, pluralize
from ..merge.run import join_sites
from ..recipe import UPDATES
from ..report import Report
from ..splits.inputs import NO_SPLIT
from ..splits.settings import BALANCED, SplitSettings
from ..summaries.refresh import refresh_summaries
from .plan import CollectionPlan
from .summary import merge_site_reports

WHOLE_SITE_STRATEGIES = BALANCED, "region"
# Whole sites are too coarse if train, val or test gets less than this part of its share.
MIN_PARTS = (0.6, 0.1, 0.25)
MIN_DIVISIBLE_PATCHES = 8  # if no site has this many, dividing them would do no better


class CollectionSplitter:
    """Gives the new sites of `listing` their splits. The others keep theirs."""

    def __init__(
        self, plan: CollectionPlan, listing: CollectionManifest, manifests: Sequence[Manifest]
    ) -> None:
        self._plan, self._listing, self._manifests = plan, listing, manifests
        self._settings = plan.recipe.split or SplitSettings()
        self.request = plan.job.split  # the settings that the split follows

    def split(self) -> Collection:
        """Split the sites, record that in the listing, and return the collection."""
        plan, listing = self._plan, self._listing
        request = split_request(plan.recipe.split, plan.split_polygons)
        new = list(filter(self._is_new, range(len(listing.sites))))
        is_split = bool(listing.split_options) or len(new) < len(listing.sites)
        was_split = is_split and bool(plan.old and plan.old.complete)
        if request and not (was_split and (request == self.request or plan.if_exists in UPDATES)):
            self.request, listing.split_options = request, None
            listing.clear_splits()
            return self._split_all()
        if request not in (None, self.request):
            plan.report.warn(SPLIT_KEPT_WARNING)
        if is_split and not listing.split_options:
            self._split_each(new)
        return self._join(listing, self._manifests)

    def _is_new(self, index: int) -> bool:
        has_lists = self._manifests[index].path(SPLIT_RECORD_PATH).exists()
        return not (self._listing.sites[index].split or has_lists)

    def _split_all(self) -> Collection:
        plan, listing, settings = self._plan, self._listing, self._settings
        if settings.strategy in WHOLE_SITE_STRATEGIES and not plan.split_polygons:
            warnings: list[str] = []
            unassigned, listing.split_options = listing.sites, _whole_site_options(settings)
            collection = join_sites(
                plan.recipe.folder, listing, self._manifests, plan.host, warnings
            )
            if settings.strategy != BALANCED or not self._is_too_coarse(collection):
                plan.report.warnings += warnings
                return collection
            listing.sites, listing.split_options = unassigned, None
            plan.report.warn(
                f"{pluralize(len(listing.sites), 'site')} cannot fill train, val and test whole, "
                "so each site is divided. Test then shows no new place; for that, add more sites."
            )
        self._split_each(range(len(self._manifests)))
        return self._join(listing, self._manifests)

    def _is_too_coarse(self, collection: Collection) -> bool:
        if max(len(manifest.entries) for manifest in self._manifests) < MIN_DIVISIBLE_PATCHES:
            return False
        counts = Counter(split for site in collection.sites for split in site.splits.values())
        targets = zip(SPLITS, self._settings.shares, MIN_PARTS, strict=True)
        return any(counts[name] < part * share * counts.total() for name, share, part in targets)

    def _split_each(self, indexes: Sequence[int]) -> None:
        """Give these sites split lists of their own, unless the polygons leave them whole."""
        plan, reports = self._plan, []
        if plan.split_polygons:
            indexes = self._assign_by_polygons(indexes)
        for index in indexes:
            manifest, report = self._manifests[index], Report()
            with files.lock_folder(manifest.folder):
                split = split_dataset(manifest, self._settings, plan.split_polygons, report)
                republish(manifest, split, Decisions.load(manifest), plan.host, report)
                refresh_summaries(manifest, report, collections=False)
            reports.append((self._listing.sites[index].name, report))
        merge_site_reports(reports, plan.report)

    def _assign_by_polygons(self, indexes: Sequence[int]) -> list[int]:
        """Assign the sites that lie wholly in or outside the polygons, and return the others."""
        polygons, sites = self._plan.split_polygons, self._listing.sites
        divided, outside = [], []
        for index in indexes:
            try:
                manual = assign_by_polygons(
                    build_split_inputs(self._manifests[index], {}), polygons
                )
            except InputError:  # no patch lies in a polygon
                outside.append(index)
                continue
            first, *others = np.unique(manual[0] if manual else NO_SPLIT).tolist()
            if others:
                divided.append(index)
            else:
                sites[index] = replace(sites[index], split=SPLITS[first])
        if polygons and len(outside) == len(sites):
            raise InputError(f"No patch has its centre in a polygon of {polygons.name}.")
        self._assign_remaining(outside, set(polygons.values if polygons else ()))
        return divided

    def _assign_remaining(self, indexes: Sequence[int], named: set[str]) -> None:
        """Assign whole sites to the splits that no polygon names."""
        settings, sites = self._settings, self._listing.sites
        train, val, test = np.where(np.isin(SPLITS, list(named)), 0, settings.shares).tolist()
        if not (indexes and train + val + test):
            return
        ratios = {"test_ratio": test / (train + val + test), "val_ratio": val / (train + val or 1)}
        whole = sorted({*indexes, *(n for n, site in enumerate(sites) if site.split)})
        options = _whole_site_options(settings) | ratios
        part = replace(self._listing, sites=[sites[n] for n in whole], split_options=options)
        self._join(part, [self._manifests[n] for n in whole])
        for index, site in zip(whole, part.sites, strict=True):
            sites[index] = site

    def _join(self, listing: CollectionManifest, manifests: Sequence[Manifest]) -> Collection:
        plan = self._plan
        return join_sites(plan.recipe.folder, listing, manifests, plan.host, plan.report.warnings)


def _whole_site_options(settings: SplitSettings) -> dict[str, Any]:
    return {key: getattr(settings, key) for key in SITE_SPLIT_KEYS}


def warn_of_split_problems(
    collection: Collection, counts: Mapping[str, int], plan: CollectionPlan
) -> None:
    """Warn about splits that stayed empty, and about patches that are in none."""
    if plan.recipe.split and not plan.split_polygons:
        shares = zip(SPLITS, plan.recipe.split.shares, strict=True)
        if empty := [name for name, share in shares if share and not counts.get(name)]:
            plan.report.warn(f"There are too few separate sites to fill {' and '.join(empty)}.")
    changes = [split for site in collection.sites for split in site.changed_splits.values()]
    if dropped := changes.count(None):
        plan.report.warn(
            f"Patches in no split, for sharing ground or a feature with another site: {dropped:,}"
        )
