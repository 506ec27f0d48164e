"""The audit of a collection: each site's own checks, and the checks across sites.

A collection merges several datasets, and each of them is a "site". A patch's "split code" is its
split's index in SPLITS, or NO_SPLIT.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path

import numpy as np
import shapely

from .. import crs
from ..collection.collection import Collection, SilentHost
from ..collection.sites import Site
from ..dataset.collection_manifest import CollectionManifest
from ..dataset.footprints import can_have_footprints, footprint_rings
from ..dataset.manifest import is_collection
from ..dataset.split_lists import FOLD_FOLDER, SPLITS, Split, read_split, sync_subsets
from ..errors import join_names
from ..grid import Array
from ..host import Host
from ..splits.inputs import NO_SPLIT
from .classes import balance_findings, class_findings, constant_target_findings
from .features import label_findings
from .findings import AuditedDataset, Finding, FindingKind, name_with_split
from .images import PatchesByDigest, duplicate_findings, image_findings
from .leaks import leak_findings
from .run import NO_SPLITS, Audit, AuditResult

NOT_GEOREFERENCED = "The dataset is not georeferenced, so overlaps are not checked."


def run_audit(folder: Path, host: Host) -> Audit | CollectionAudit:
    """Audit a dataset or a collection."""
    return CollectionAudit(folder, host) if is_collection(folder) else Audit(folder, host)


class CollectionAudit(AuditResult):
    """The audit of a collection.

    Patches are numbered consecutively through all sites, and geometries are in WGS 84.
    """

    def __init__(self, folder: Path, host: Host) -> None:
        self.collection = collection = Collection.open(folder, host)
        sites = collection.sites
        names = [site.patch_name(name) for site in sites for name in site.manifest.names()]
        super().__init__(folder, names, crs.WGS84)
        self._offsets = list(accumulate((len(m.entries) for m in collection.manifests), initial=0))
        self._split_codes = np.full(len(names), NO_SPLIT)
        self._in_use = np.zeros(len(names), bool)
        self._class_ids = [number for number in collection.classes if number]
        self._class_counts = np.zeros((len(names), len(self._class_ids)), np.float32)
        self._footprints = np.full((len(names), 5, 2), np.nan)
        self.record(self._check(host))

    def footprints(self, patches: Sequence[int]) -> Array:
        rings = self._footprints[list(patches)]
        return np.asarray(shapely.polygons(rings[np.isfinite(rings).all(axis=(1, 2))]))

    def _describe(self, patch: int) -> str:
        return name_with_split(self.names[patch], self._split_codes[patch])

    def _check(self, host: Host) -> Iterator[Finding]:
        by_digest: PatchesByDigest = {}
        skipped: dict[str, list[str]] = {}
        for index, site in enumerate(self.collection.sites):
            offset, notes = self._offsets[index], list[str]()
            with site.named_errors():
                yield from self._check_site(site, offset, by_digest, notes, SilentHost(host))
            for note in notes:
                skipped.setdefault(note, []).append(site.name)
            host.progress(index + 1, len(self.collection.sites), None, "sites")
        self.skipped_checks += [f"{join_names(s, 5)}: {note}" for note, s in skipped.items()]
        yield from self._leaks_between_sites(host)
        yield from duplicate_findings(by_digest, self._split_codes, self._describe)
        for copies in by_digest.values():
            spans_sites = len(set(np.searchsorted(self._offsets, copies, "right").tolist())) > 1
            spans_splits = len({*self._split_codes[copies].tolist()} - {NO_SPLIT}) > 1
            if spans_sites and not spans_splits:
                message = f"These are the same image: {join_names(map(self._describe, copies), 4)}."
                yield Finding(FindingKind.REPEATED_IMAGE, message, copies)
        yield from constant_target_findings(self.collection, self._in_use)
        yield from self._collection_findings()

    def _check_site(
        self, site: Site, offset: int, by_digest: PatchesByDigest, notes: list[str], host: Host
    ) -> Iterator[Finding]:
        """Yield the findings of one site, whose first patch has the index `offset`."""
        dataset = AuditedDataset(site.manifest.folder, self._split_of(site))
        self.count_features(dataset)
        rows, grid = slice(offset, offset + len(site.manifest.entries)), site.manifest.grid
        self._split_codes[rows], self._in_use[rows] = dataset.split_codes, dataset.in_use
        for column, class_id in enumerate(self._class_ids):
            for site_class_id in (
                n for n, common_id in site.class_ids.items() if common_id == class_id
            ):
                self._class_counts[rows, column] += dataset.table.class_counts(site_class_id)
        if is_georeferenced := can_have_footprints(site.manifest):
            self._footprints[rows] = footprint_rings(site.manifest)
        else:
            notes.append(NOT_GEOREFERENCED)
        if dataset.split is None:
            notes.append(NO_SPLITS)
        site_digests: PatchesByDigest = {}
        # An empty split is a finding only for the collection as a whole.
        leaks = (f for f in leak_findings(dataset) if f.kind is not FindingKind.EMPTY_SPLIT)
        labels = label_findings(dataset, host, notes)
        for finding in chain(leaks, labels, image_findings(dataset, host, site_digests)):
            shape = None
            if finding.shape is not None and grid and is_georeferenced:
                shape = shapely.transform(
                    finding.shape, lambda xy: crs.project(xy, grid.crs, crs.WGS84)
                )
            patches = [offset + patch for patch in finding.patches]
            message = f"{site.name}: {finding.message}"
            yield replace(finding, message=message, patches=patches, shape=shape)
        for digest, patches in site_digests.items():
            by_digest.setdefault(digest, []).extend(offset + patch for patch in patches)

    def _split_of(self, site: Site) -> Split | None:
        """Return a site's split as the collection overrides it, or None if its own lists apply."""
        joint_splits = self.collection.joint_splits
        if not (site.site_split or site.changed_splits):
            return None
        lists = {key: [n for n, split in site.splits.items() if split == key] for key in SPLITS}
        stored_split = None if site.site_split else read_split(site.manifest.folder)
        if not (stored_split and joint_splits):
            return Split(lists)
        split = sync_subsets(replace(stored_split, lists=lists))
        for list_name in filter(FOLD_FOLDER.match, stored_split.subsets):
            folder, _, fold_split = list_name.partition("/")
            fold = joint_splits.fold(site, folder)
            split.subsets[list_name] = [name for name in fold if fold[name] == fold_split]
        return split

    def _leaks_between_sites(self, host: Host) -> Iterator[Finding]:
        """Yield leaks between sites.

        A patch is reported once for each earlier split (train, val, test) that it leaks into.
        """
        split_codes, offsets = self._split_codes, self._offsets
        reported_kinds = defaultdict[tuple[int, int], set[FindingKind]](set)
        site_splits = [{*c.tolist()} - {NO_SPLIT} for c in np.split(split_codes, offsets[1:-1])]
        for a, b in self.collection.overlaps.nearby:
            host.stop_if_cancelled()
            if len(site_splits[a] | site_splits[b]) < 2:
                continue
            overlap = self.collection.overlaps.between(a, b)
            for kind, shared_item, site_pairs in (
                (FindingKind.SHARED_PIXELS, "ground", overlap.ground),
                (FindingKind.SHARED_OBJECT, "a feature", overlap.features),
            ):
                pairs = site_pairs + np.array([offsets[a], offsets[b]])
                codes_a, codes_b = split_codes[pairs].T
                is_leak = (codes_a != NO_SPLIT) & (codes_b != NO_SPLIT) & (codes_a != codes_b)
                for pair in pairs[is_leak].tolist():
                    earlier, later = sorted(pair, key=split_codes.__getitem__)
                    reported = reported_kinds[later, split_codes[earlier]]
                    if not reported & {FindingKind.SHARED_PIXELS, kind}:
                        reported.add(kind)
                        one, other = self._describe(later), self._describe(earlier)
                        yield Finding(
                            kind, f"{one} shares {shared_item} with {other}.", [later, earlier]
                        )

    def _collection_findings(self) -> Iterator[Finding]:
        """Yield the findings about splits and classes over the whole collection."""
        settings = CollectionManifest.load(self.folder).split_options or {}
        for code, split_name in enumerate(SPLITS if self.collection.is_split else ()):
            if code not in self._split_codes and settings.get(f"{split_name}_ratio", True):
                yield Finding(FindingKind.EMPTY_SPLIT, f"The {split_name} split has no patch.")
        classes = self.collection.classes
        class_map = {classes[number]: number for number in self._class_ids}
        has_class = dict(zip(self._class_ids, self._class_counts.T > 0, strict=True))
        yield from class_findings(class_map, classes, has_class.__getitem__)
        yield from balance_findings(
            [*class_map], self._class_counts, self._split_codes, self._in_use
        )
