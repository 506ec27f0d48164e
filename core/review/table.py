"""The patches of a dataset or a collection as NumPy columns, to filter, sort and chart.

A "verdict" is the user's decision on a patch in review: REJECTED, or the split it was moved to.
A collection joins several datasets, called its sites. A plain dataset is one site without a name.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import shapely

from ..collection.collection import Collection
from ..collection.sites import Site
from ..cut.publish import read_unreviewed_split
from ..dataset.decisions import REJECTED
from ..dataset.entries import Entry
from ..dataset.objects import PatchObjects
from ..dataset.split_lists import SPLITS
from ..grid import Array, Bools, Floats
from ..host import Host
from ..summaries.tables import content_facts
from ..tasks.base import Overlay
from .locations import common_crs, patch_rings
from .packed_list import PackedList
from .stamps import Stamp, dataset_stamp

NO_SPLIT = ""
STATUSES = (*SPLITS, NO_SPLIT, REJECTED)
NO_CLASS = -1


class SplitColumns(NamedTuple):
    """The columns that review changes, with a value for each patch."""

    verdicts: Array  # "" for none
    splits: Array  # after review; a rejected patch has the split that restoring would give it
    unreviewed: Array  # the split that the patch's own site gave it

    @classmethod
    def read(cls, collection: Collection) -> SplitColumns:
        columns: list[list[str]] = [[], [], []]
        for site in collection.sites:
            names, unreviewed = site.manifest.names(), _unreviewed_splits(site)
            tables = site.decisions.verdicts, {**site.splits, **site.rejected_splits}, unreviewed
            for column, table in zip(columns, tables, strict=True):
                column.extend([table.get(name, "") for name in names])
        return cls(*(np.array(column, f"U{len(REJECTED)}") for column in columns))


def _unreviewed_splits(site: Site) -> dict[str, str]:
    if site.site_split:
        return dict.fromkeys(site.manifest.names(), site.site_split)
    lines = site.decisions.original_lines
    return site.own_splits | {n: next((s for s in SPLITS if s in lines[n]), "") for n in lines}


class PatchTable:
    """One row per patch, site by site in the order of the manifests, with common class IDs.

    The dock keeps a table open, so it avoids per-patch dicts and lists (see PackedList). It never
    writes to the dataset: `apply_verdicts` changes only the table.
    """

    def __init__(self, collection: Collection, crs: str | None = None) -> None:
        """`crs` is that of the footprints. By default it is one that suits all sites."""
        sites, manifests = collection.sites, collection.manifests
        self.folder, self.task, self.is_single = (
            collection.folder,
            sites[0].task,
            collection.is_single,
        )
        self.failed_sites, self.stamp = collection.listing.failed, Stamp()
        self.names = [site.patch_name(name) for site in sites for name in site.manifest.names()]
        self.facts = content_facts(collection, len(self.names))
        starts = list(accumulate((len(manifest.entries) for manifest in manifests), initial=0))
        self.site_rows = [slice(start, stop) for start, stop in pairwise(starts)]
        self.site_indices = np.repeat(np.arange(len(sites)), np.diff(starts))
        self.crs = crs or common_crs(manifests)
        self.rings = patch_rings(manifests, self.crs)
        self.verdicts, self.splits, self._unreviewed_splits = SplitColumns.read(collection)
        is_split = [
            bool(site.site_split or site.own_splits or site.rejected_splits) for site in sites
        ]
        self.is_movable: Bools = np.array(is_split)[self.site_indices]

        entries = list(chain.from_iterable(manifest.entries for manifest in manifests))
        self.missing_shares = np.array([e["summary"].get("empty_ratio", 0) for e in entries], float)
        self.value_range = value_range(entries)
        self.label_shares = np.zeros(len(entries))
        self.main_classes = np.full(len(entries), NO_CLASS)
        self._counts = self._read_counts(sites if collection.has_targets else ())
        # What the class counts are counts of, such as pixels or objects.
        self.unit = next(iter(self.task.class_balance(manifests[0], [])), "patches")
        present_ids = np.unique(self._counts[:, 1]).astype(int).tolist()
        class_ids = sorted({*present_ids, *filter(None, collection.classes)})
        self.classes = {n: collection.classes.get(n, f"class_{n}") for n in class_ids}

        self.sites = list(map(_packed, sites))
        # For what all sites share, such as the patch size. Its classes are the collection's.
        self.manifest = replace(self.sites[0].manifest, data=dict(manifests[0].data))
        self.manifest.target = sites[0].target
        objects = [s.objects[name] for s in sites if s.objects for name in s.manifest.names()]
        self._objects = PackedList(objects)

    @classmethod
    def open(cls, folder: Path, host: Host) -> PatchTable:
        """Open a dataset or a collection for review. Raise if its split lists cannot be edited."""
        stamp, collection = dataset_stamp(folder), Collection.open(folder, host)
        for site in (site for site in collection.sites if not site.site_split):
            with site.named_errors():
                read_unreviewed_split(site.manifest, site.decisions, subsets=False)
        table = cls(collection)
        table.stamp = stamp
        return table

    def __len__(self) -> int:
        return len(self.names)

    @property
    def statuses(self) -> Array:
        """Each patch's split after review, or NO_SPLIT, or REJECTED."""
        return np.where(self.is_rejected, REJECTED, self.splits)

    @property
    def is_rejected(self) -> Bools:
        return np.asarray(self.verdicts == REJECTED)

    @property
    def is_located(self) -> Bools:
        return np.asarray(np.isfinite(self.rings[:, 0, 0]))

    def status(self, patch: int) -> str:
        return REJECTED if self.verdicts[patch] == REJECTED else str(self.splits[patch])

    def site_and_entry(self, patch: int) -> tuple[Site, Entry]:
        index = self.site_indices[patch]
        site = self.sites[index]
        return site, site.manifest.entries[patch - self.site_rows[index].start]

    def apply_verdicts(self, verdicts: Mapping[int, str | None]) -> dict[int, str | None]:
        """Set verdicts, and return the previous ones of the patches that changed, for undo.

        What they mean for other patches is known once they are saved; see `set_splits`.
        """
        previous = {patch: str(self.verdicts[patch]) or None for patch in verdicts}
        changed = {patch: old for patch, old in previous.items() if old != verdicts[patch]}
        for patch in changed:
            self.verdicts[patch] = verdict = verdicts[patch] or ""
            self.splits[patch] = verdict if verdict in SPLITS else self._unreviewed_splits[patch]
        return changed

    def set_splits(self, columns: SplitColumns) -> list[int]:
        """Take the splits as they are saved, and return the patches for which that changes any."""
        has_changed = (columns.splits != self.splits) | (columns.verdicts != self.verdicts)
        self.verdicts, self.splits, self._unreviewed_splits = columns
        return [int(patch) for patch in np.flatnonzero(has_changed)]

    def has_class(self, class_id: int) -> Bools:
        """Return which patches contain a class. NO_CLASS selects those without any."""
        if class_id == NO_CLASS:
            return np.asarray(self.main_classes == NO_CLASS)
        selected = np.zeros(len(self), bool)
        selected[self._counts[self._counts[:, 1] == class_id, 0].astype(int)] = True
        return selected

    def class_counts(self, class_id: int) -> Floats:
        """Return the count of a class in each patch, in `unit`."""
        patches, _, counts = self._counts[self._counts[:, 1] == class_id].T
        return np.bincount(patches.astype(int), counts, len(self)).astype(float)

    def class_names(self, patch: int) -> list[str]:
        start, stop = np.searchsorted(self._counts[:, 0], (patch, patch + 1))
        return [self.classes[int(number)] for number in self._counts[start:stop, 1]]

    def class_balance(self) -> dict[str, dict[int, float]]:
        """Return the total count of each class, by status."""
        patches, classes = self._counts[:, :2].astype(int).T
        statuses, balance = self.statuses, {}
        for status in STATUSES:
            counts = self._counts[:, 2] * (statuses == status)[patches]
            totals = np.bincount(classes, counts, max(self.classes, default=0) + 1)
            balance[status] = {number: float(totals[number]) for number in self.classes}
        return balance

    def intersects(self, area: shapely.Geometry) -> Bools:
        """Return which patches intersect a geometry in `crs`."""
        shapely.prepare(area)
        intersects = self.is_located
        intersects[intersects] = shapely.intersects(area, shapely.polygons(self.rings[intersects]))
        return intersects

    def overlay(self, patch: int) -> Overlay:
        if not self.manifest.target:
            return Overlay()
        site, entry = self.site_and_entry(patch)
        objects = PatchObjects(*self._objects[patch]) if self._objects else PatchObjects()
        with site.named_errors():
            overlay = self.task.overlay(site.manifest, site.renumbered_entry(entry), objects)
        if overlay.mask is not None and site.is_renumbered and self.task.has_class_masks:
            return overlay._replace(mask=site.mask_lookup.take(overlay.mask, mode="clip"))
        return overlay

    def _read_counts(self, sites: Sequence[Site]) -> Floats:
        """Return (patch, class ID, count) rows, and fill `label_shares` and `main_classes`."""
        values, no_objects = array("d"), PatchObjects()
        for site, rows in zip(sites, self.site_rows, strict=False):
            manifest, objects = site.renumbered, site.objects
            patches = zip(manifest.names(), manifest.entries, strict=True)
            for patch, (name, entry) in enumerate(patches, rows.start):
                counts, share = self.task.class_counts(
                    manifest, entry, objects.get(name, no_objects)
                )
                self.label_shares[patch] = min(share, 1)
                if counts:
                    self.main_classes[patch] = max(counts, key=counts.__getitem__)
                    for class_id, count in counts.items():
                        values.fromlist([patch, class_id, count])
        return np.array(values).reshape(-1, 3)


def _packed(site: Site) -> Site:
    """Return a site that keeps nothing of its collection, and decodes its entries on access."""
    entries = cast("list[Entry]", PackedList(site.manifest.entries))
    return replace(site, manifest=replace(site.manifest, entries=entries), joint_splits=None)


def value_range(entries: Iterable[Entry]) -> tuple[float, float]:
    """Return the lowest and highest value of continuous targets, or (0, 1) if there are none."""
    statistics = [entry["summary"]["values"] for entry in entries if "values" in entry["summary"]]
    return (
        min((values["min"] for values in statistics if "min" in values), default=0),
        max((values["max"] for values in statistics if "max" in values), default=1),
    )
