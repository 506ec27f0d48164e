"""The audit: each site's own checks, and then the checks across sites.

A collection joins several datasets, called its sites. A plain dataset is one site without a name.
A patch's "split code" is its split's index in SPLITS, or NO_SPLIT.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import shapely

from .. import crs
from ..collection.collection import Collection, SilentHost
from ..collection.overlaps import SiteOverlaps
from ..collection.sites import Site
from ..dataset.footprints import can_have_footprints
from ..dataset.split_lists import FOLD_FOLDER, SPLITS, Split, read_split, sync_subsets
from ..errors import join_names
from ..evaluation.inputs import PredictionInput
from ..grid import Array
from ..host import Host
from ..review.locations import project_parts
from ..review.table import PatchTable
from ..splits.inputs import NO_SPLIT
from .classes import balance_findings, class_findings, constant_target_findings
from .distances import distances_across_sites, distances_within_site
from .faults.run import LabelCheck
from .features import label_findings
from .findings import AuditedDataset, Finding, FindingKind, name_with_split
from .images import PatchesByDigest, duplicate_findings, image_findings
from .label_fault import LabelFault
from .leaks import leak_findings
from .result import AuditResult


class Audit(AuditResult):
    """The audit of a dataset or a collection, with the splits as training code reads them.

    Patches are numbered through all sites. Geometries are in a dataset's own CRS, and for a
    collection in WGS 84.
    """

    def __init__(self, folder: Path, host: Host, given: PredictionInput | None = None) -> None:
        """With predictions or the baseline, the labels are also compared with those."""
        self.collection = collection = Collection.open(folder, host)
        label_check = LabelCheck(collection, given, host) if given else None
        super().__init__(PatchTable(collection, None if collection.is_single else crs.WGS84))
        count = len(self.names)
        self._split_codes, self._in_use = np.full(count, NO_SPLIT), np.zeros(count, bool)
        self._class_counts = defaultdict[str, Array](lambda: np.zeros(count, np.float32))
        self._expected_splits: set[str] = set()  # those whose share is not 0
        self._by_digest: PatchesByDigest = {}
        self.record(
            chain(
                self._site_findings(host), self._overall_findings(host), self._faults(label_check)
            )
        )
        for patch, metres in distances_across_sites(self.table, self._split_codes, host).items():
            self.distances[patch] = min(metres, self.distances.get(patch, metres))

    def _describe(self, patch: int) -> str:
        return name_with_split(self.names[patch], self._split_codes[patch])

    def _site_findings(self, host: Host) -> Iterator[Finding]:
        sites, sites_by_note = self.collection.sites, defaultdict[str, list[str]](list)
        site_host = host if self.collection.is_single else SilentHost(host)
        for done, (site, rows) in enumerate(zip(sites, self.table.site_rows, strict=True), 1):
            notes: list[str] = []
            with site.named_errors():
                for finding in self._check_site(site, rows, notes, site_host):
                    yield self._in_collection(finding, site, rows.start)
            for note in notes:
                sites_by_note[note].append(site.name)
            host.progress(done, len(sites), None, "sites")
        for note, names in sites_by_note.items():
            self.skipped_checks.append(f"{join_names(names, 5)}: {note}" if any(names) else note)

    def _check_site(
        self, site: Site, rows: slice, notes: list[str], host: Host
    ) -> Iterator[Finding]:
        """Yield one site's findings, and collect what the checks across sites need."""
        dataset = AuditedDataset(site, self._split_of(site))
        self.count_features(dataset)
        self._split_codes[rows], self._in_use[rows] = dataset.split_codes, dataset.in_use
        inputs = dataset.split_inputs
        for name, counts in zip(inputs.classes, inputs.class_counts.T, strict=True):
            self._class_counts[name][rows] += counts
        self.distances |= {rows.start + n: m for n, m in distances_within_site(dataset).items()}
        if dataset.split is None:
            notes.append("The dataset has no splits to compare.")
        else:
            settings = dataset.split.record.get("settings", {})
            self._expected_splits |= {s for s in SPLITS if settings.get(f"{s}_ratio", True)}
            if not site.manifest.patch_size:
                notes.append("The manifest records no patch size, so overlaps are not checked.")
        if site.name and not can_have_footprints(site.manifest):
            notes.append("The dataset is not georeferenced, so overlaps are not checked.")
        by_digest: PatchesByDigest = {}
        self.alignment.sample(site, dataset, rows.start, host)
        yield from leak_findings(dataset)
        yield from label_findings(dataset, host, notes)
        yield from image_findings(dataset, host, by_digest)
        for digest, patches in by_digest.items():
            self._by_digest.setdefault(digest, []).extend(rows.start + patch for patch in patches)

    def _faults(self, check: LabelCheck | None) -> Iterator[Finding]:
        """Yield the suspected label faults. The sites' own checks must have found any shift."""
        if check is None:
            return
        rows = dict(zip(self.collection.sites, self.table.site_rows, strict=True))
        for site, fault in check.faults(self.alignment.remaining_shift):
            yield self._in_collection(fault, site, rows[site].start)
        self.skipped_checks += check.notes

    def _in_collection(self, finding: Finding, site: Site, start: int) -> Finding:
        """Return a site's finding with the site's name, and the audit's patch numbers and CRS."""
        if not site.name:
            return finding
        shape, grid = None, site.manifest.grid
        if finding.shape is not None and grid and can_have_footprints(site.manifest):
            shape = shapely.transform(
                finding.shape, lambda xy: project_parts(xy[None], grid.crs, crs.WGS84)[0]
            )
        patches = [start + patch for patch in finding.patches]
        message = f"{site.name}: {finding.message}"
        if isinstance(finding, LabelFault):
            finding = replace(finding, crs=crs.WGS84)
        return replace(finding, message=message, patches=patches, shape=shape)

    def _split_of(self, site: Site) -> Split | None:
        """Return a site's lists as they are on disk, unless the collection overrides them."""
        joint_splits = self.collection.joint_splits
        stored = None if site.site_split else read_split(site.manifest.folder)
        if not (joint_splits and (site.site_split or site.changed_splits)):
            return stored
        lists = {key: [n for n, split in site.splits.items() if split == key] for key in SPLITS}
        if stored is None:
            return Split(lists, {"settings": self.collection.listing.split_options or {}})
        split = sync_subsets(replace(stored, lists=lists))
        for list_name in filter(FOLD_FOLDER.match, stored.subsets):
            folder, _, fold_split = list_name.partition("/")
            fold = joint_splits.fold(site, folder)
            split.subsets[list_name] = [name for name in fold if fold[name] == fold_split]
        return split

    def _overall_findings(self, host: Host) -> Iterator[Finding]:
        """Yield the findings about images, splits and classes over all sites."""
        table, split_codes = self.table, self._split_codes
        yield from self._leaks_between_sites(host)
        yield from self.alignment.findings()
        yield from duplicate_findings(self._by_digest, split_codes, self._describe)
        for copies in (patches for patches in self._by_digest.values() if len(patches) > 1):
            spans_splits = len({*split_codes[copies].tolist()} - {NO_SPLIT}) > 1
            if np.ptp(table.site_indices[copies]) and not spans_splits:
                message = f"These are the same image: {join_names(map(self._describe, copies), 4)}."
                yield Finding(FindingKind.REPEATED_IMAGE, message, copies)
        for code, split in enumerate(SPLITS):
            if split in self._expected_splits and code not in split_codes:
                yield Finding(FindingKind.EMPTY_SPLIT, f"The {split} split has no patch.")
        yield from constant_target_findings(self.collection, self._in_use)
        yield from class_findings(table.manifest.class_map, table.classes, table.has_class)
        yield from balance_findings(self._class_counts, split_codes, self._in_use)

    def _leaks_between_sites(self, host: Host) -> Iterator[Finding]:
        """Yield leaks between sites.

        A patch is reported once for each earlier split (train, val, test) that it leaks into.
        """
        split_codes, rows = self._split_codes, self.table.site_rows
        reported_kinds = defaultdict[tuple[int, int], set[FindingKind]](set)
        # This relies neither on the collection's cache nor on its gap.
        for (a, b), overlap in SiteOverlaps(self.collection.manifests).find(host).items():
            for kind, shared_item, site_pairs in (
                (FindingKind.SHARED_PIXELS, "ground", overlap.ground),
                (FindingKind.SHARED_OBJECT, "a feature", overlap.features),
            ):
                pairs = site_pairs + np.array([rows[a].start, rows[b].start])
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
