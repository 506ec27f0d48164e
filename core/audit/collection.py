"""The audit of a collection: each site's own checks, and what only all of them together show."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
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
from .classes import balance_findings, constant_target_findings, similar_name_findings
from .findings import AuditedDataset, Finding, FindingKind, name_with_split
from .images import PatchesByDigest, duplicate_findings, image_findings
from .leaks import leak_findings
from .run import Audit, AuditResult, label_findings


def run_audit(folder: Path, host: Host) -> Audit | CollectionAudit:
    return CollectionAudit(folder, host) if is_collection(folder) else Audit(folder, host)


class CollectionAudit(AuditResult):
    """Patches are numbered through all sites, and shapes are in longitude and latitude."""

    def __init__(self, folder: Path, host: Host) -> None:
        self.collection = collection = Collection.open(folder, host)
        sites = collection.sites
        names = [site.patch_name(name) for site in sites for name in site.manifest.names()]
        super().__init__(folder, names, crs.WGS84)
        self._firsts = list(accumulate((len(m.entries) for m in collection.manifests), initial=0))
        self._hands = np.full(len(names), NO_SPLIT)
        self._in_use = np.zeros(len(names), bool)
        self._columns = [number for number in collection.classes if number]
        self._amounts = np.zeros((len(names), len(self._columns)), np.float32)
        self._rings = np.full((len(names), 5, 2), np.nan)
        self.record(self._check(host))

    def footprints(self, patches: Sequence[int]) -> Array:
        rings = self._rings[list(patches)]
        return np.asarray(shapely.polygons(rings[np.isfinite(rings).all(axis=(1, 2))]))

    def _named(self, patch: int) -> str:
        return name_with_split(self.names[patch], self._hands[patch])

    def _check(self, host: Host) -> Iterator[Finding]:
        alike: PatchesByDigest = {}
        unchecked: dict[str, list[str]] = {}
        for done, (site, first) in enumerate(
            zip(self.collection.sites, self._firsts, strict=False)
        ):
            notes: list[str] = []
            with site.named_errors():
                yield from self._check_site(site, first, alike, notes, SilentHost(host))
            for note in notes:
                unchecked.setdefault(note, []).append(site.name)
            host.progress(done + 1, len(self.collection.sites), None, "sites")
        self.skipped_checks += [
            f"{join_names(names, 5)}: {note}" for note, names in unchecked.items()
        ]
        yield from self._shared_ground(host)
        yield from duplicate_findings(alike, self._hands, self._named)
        for copies in alike.values():
            is_spread = len(set(np.searchsorted(self._firsts, copies, "right").tolist())) > 1
            if is_spread and len({*self._hands[copies].tolist()} - {NO_SPLIT}) < 2:
                message = f"These are the same image: {join_names(map(self._named, copies), 4)}."
                yield Finding(FindingKind.REPEATED_IMAGE, message, copies)
        yield from constant_target_findings(self.collection, self._in_use)
        yield from self._whole_findings()

    def _check_site(
        self, site: Site, first: int, alike: PatchesByDigest, notes: list[str], host: Host
    ) -> Iterator[Finding]:
        subject = AuditedDataset(site.manifest.folder, self._split_of(site))
        self.count_features(subject)
        own, grid = slice(first, first + len(site.manifest.entries)), site.manifest.grid
        self._hands[own], self._in_use[own] = subject.split_codes, subject.in_use
        for column, number in enumerate(self._columns):
            for its in (n for n, shared in site.class_ids.items() if shared == number):
                self._amounts[own, column] += subject.table.class_amounts(its)
        if is_placed := can_have_footprints(site.manifest):
            self._rings[own] = footprint_rings(site.manifest)
        else:
            notes.append(
                "The manifest does not say where its patches lie, so overlaps are not checked."
            )
        if subject.split is None:
            notes.append("The dataset has no splits to compare.")
        found: PatchesByDigest = {}
        checks = (
            (
                finding
                for finding in leak_findings(subject)
                if finding.kind is not FindingKind.EMPTY_SPLIT
            ),
            label_findings(subject, host, notes),
            image_findings(subject, host, found),
        )
        for finding in (finding for check in checks for finding in check):
            shape = None
            if finding.shape is not None and grid and is_placed:
                shape = shapely.transform(
                    finding.shape, lambda xy: crs.project(xy, grid.crs, crs.WGS84)
                )
            patches = [first + patch for patch in finding.patches]
            message = f"{site.name}: {finding.message}"
            yield replace(finding, message=message, patches=patches, shape=shape)
        for digest, patches in found.items():
            alike.setdefault(digest, []).extend(first + patch for patch in patches)

    def _split_of(self, site: Site) -> Split | None:
        """Return a site's lists as the collection gives them, if they differ from its own."""
        joint = self.collection.joint_splits
        if not (site.site_split or site.changed_splits):
            return None
        lists = {part: [n for n, its in site.splits.items() if its == part] for part in SPLITS}
        own = None if site.site_split else read_split(site.manifest.folder)
        if not (own and joint):
            return Split(lists)
        split = sync_subsets(replace(own, lists=lists))
        for title in filter(FOLD_FOLDER.match, own.subsets):
            folder, _, kind = title.partition("/")
            split.subsets[title] = [n for n, its in joint.fold(site, folder).items() if its == kind]
        return split

    def _shared_ground(self, host: Host) -> Iterator[Finding]:
        """As within a dataset, the patch of the later split is named once for each other split."""
        hands, firsts = self._hands, self._firsts
        seen = defaultdict[tuple[int, int], set[FindingKind]](set)
        parts = [{*its.tolist()} - {NO_SPLIT} for its in np.split(hands, firsts[1:-1])]
        for a, b in self.collection.overlaps.nearby:
            host.stop_if_cancelled()
            if len(parts[a] | parts[b]) < 2:
                continue
            contact = self.collection.overlaps.between(a, b)
            for kind, what, own in (
                (FindingKind.SHARED_PIXELS, "ground", contact.ground),
                (FindingKind.SHARED_OBJECT, "a feature", contact.features),
            ):
                pairs = own + np.array([firsts[a], firsts[b]])
                sides = hands[pairs]
                is_leak = (sides != NO_SPLIT).all(axis=1) & (sides[:, 0] != sides[:, 1])
                for pair in pairs[is_leak].tolist():
                    earlier, later = sorted(pair, key=hands.__getitem__)
                    named = seen[later, hands[earlier]]
                    if not named & {FindingKind.SHARED_PIXELS, kind}:
                        named.add(kind)
                        message = f"{self._named(later)} shares {what} with {self._named(earlier)}."
                        yield Finding(kind, message, [later, earlier])

    def _whole_findings(self) -> Iterator[Finding]:
        dealing = CollectionManifest.load(self.folder).dealing or {}
        for hand, part in enumerate(SPLITS if self.collection.is_split else ()):
            if hand not in self._hands and dealing.get(f"{part}_ratio", True):
                yield Finding(FindingKind.EMPTY_SPLIT, f"The {part} split has no patch.")
        names = [self.collection.classes[number] for number in self._columns]
        holding = dict(zip(names, self._amounts.T > 0, strict=True))
        yield from similar_name_findings(
            {name: n for n, name in enumerate(names)}, lambda n: holding[names[n]]
        )
        for name in (name for name, its in holding.items() if not its.any()):
            yield Finding(FindingKind.MISSING_CLASS, f"'{name}' is in no patch.")
        yield from balance_findings(names, self._amounts, self._hands, self._in_use)
