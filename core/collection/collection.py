"""A dataset, or a collection of many, as one sequence of patches.

A collection joins several datasets, called its sites, without copying them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from ..dataset.collection_manifest import COLLECTION_FORMAT, CollectionManifest, SiteEntry
from ..dataset.manifest import COLLECTION_NAME, Manifest, is_collection
from ..dataset.members import split_entries
from ..dataset.split_lists import (
    ALL_PATCHES,
    FOLD_LISTS,
    RATIO_LISTS,
    SPLITS,
    allowed_splits,
    available_lists,
    fold_folder,
    labeled_subsets,
    read_split_record,
)
from ..errors import DatasetError, did_you_mean, join_names, pluralize
from ..formats.json_schema import EXTENSION_KEY
from ..host import Host
from ..labels.classes import BACKGROUND, MAX_CLASSES, find_id
from ..remedies import join_messages, remedy
from ..tasks.coco import image_ids
from ..tasks.registry import task_class
from .compatibility import (
    MAX_LISTED,
    assign_class_ids,
    require_compatible,
    require_same_values,
    shared_ignore_index,
    site_classes,
)
from .joint_splits import JointSplits
from .nodata import nodata_changes
from .overlaps import SiteOverlaps
from .sites import Site, SitePatch

REMOVE_SITES = remedy(
    cli="`patchmill merge --remove`.", algorithm="REMOVE in the algorithm 'Merge sites'."
)


@dataclass(frozen=True)
class Collection:
    """The sites of a collection. A single dataset is opened as one site without a name.

    All sites have the same task, patch size, source names, band count and data type. They may
    differ in CRS, pixel size and file format.
    """

    folder: Path
    sites: Sequence[Site]
    classes: dict[int, str]  # the name of each ID that a target can hold, in order
    ignore_index: int | None
    overlaps: SiteOverlaps
    listing: CollectionManifest = field(default_factory=CollectionManifest)  # empty if single
    joint_splits: JointSplits | None = None  # None if single

    @classmethod
    def open(cls, folder: Path, host: Host | None = None) -> Collection:
        """Open a finished dataset or a collection."""
        if is_collection(folder):
            listing = CollectionManifest.load(folder)
            listing.require_complete(folder)
            manifests = load_manifests(folder, listing.sites, host or Host())
            return cls.from_sites(folder, listing, manifests)
        manifest = Manifest.load(folder)
        manifest.require_complete()
        return cls.from_manifest(manifest)

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Collection:
        """Wrap a single dataset."""
        classes = task_class(manifest.task).classes(manifest) if manifest.target else {}
        site = Site("", manifest, {number: number for number in classes}, manifest.target)
        return cls(
            manifest.folder, [site], classes, manifest.ignore_index, SiteOverlaps([manifest])
        )

    @classmethod
    def from_sites(
        cls, folder: Path, listing: CollectionManifest, manifests: Sequence[Manifest]
    ) -> Collection:
        """Check that the sites are compatible, and give them common class IDs and splits.

        Classes that `listing` (collection.json) already numbers keep their IDs.
        """
        is_current_format = listing.format == COLLECTION_FORMAT
        by_name = {site.name: m for site, m in zip(listing.sites, manifests, strict=True)}
        require_compatible(by_name)
        if is_current_format:
            require_same_values(by_name)
        ignore_index = listing.ignore_index or shared_ignore_index(listing.classes, manifests)
        class_tables = list(map(site_classes, manifests))
        ids = assign_class_ids(listing.classes, class_tables, ignore_index)
        exceeds_mask = max(ignore_index or 0, *ids.values(), 0) > MAX_CLASSES
        if exceeds_mask and task_class(manifests[0].task).has_class_masks:
            raise DatasetError(
                f"The sites have {len(ids)} classes in all, more than a mask can hold."
            )
        sites = []
        for entry, manifest, table, nodata in zip(
            listing.sites, manifests, class_tables, nodata_changes(manifests), strict=True
        ):
            class_ids = {n: find_id(name, ids) or BACKGROUND for n, name in table.items()}
            if BACKGROUND in class_ids:  # stays 0, even if another site has a class so named
                class_ids[BACKGROUND] = BACKGROUND
            if manifest.ignore_index is not None and ignore_index is not None:
                class_ids[manifest.ignore_index] = ignore_index
            target = manifest.target.copy()
            if target:
                target.class_map, target.ignore_index = ids, ignore_index
            sites.append(Site(entry.name, manifest, class_ids, target, entry.split, nodata))
        backgrounds = [table[BACKGROUND] for table in class_tables if BACKGROUND in table]
        classes = {BACKGROUND: backgrounds[0]} if backgrounds else {}
        classes |= {number: name for name, number in ids.items()}
        overlaps = SiteOverlaps(manifests, _gap(listing, manifests), folder)
        return cls(folder, sites, classes, ignore_index, overlaps, listing).reread()

    def reread(self) -> Collection:
        """Return a collection of the same patches, which reads their splits and decisions anew."""
        sites, joint = [replace(site) for site in self.sites], None
        if not self.is_single:
            joint = JointSplits(sites, self.overlaps, self.listing)
            for site in sites:
                site.joint_splits = joint.site_splits
        return replace(self, sites=sites, joint_splits=joint)

    @property
    def task(self) -> str:
        return self.sites[0].manifest.task

    @property
    def has_targets(self) -> bool:
        return bool(self.sites[0].manifest.target)

    @property
    def model_classes(self) -> dict[int, str]:
        """The classes that a model learns, including IDs that a lone dataset does not name."""
        return site_classes(self.manifests[0]) if self.is_single else self.classes

    @property
    def is_single(self) -> bool:
        """Whether this is one dataset, opened without a collection."""
        return not self.sites[0].name

    @property
    def manifests(self) -> list[Manifest]:
        return [site.manifest for site in self.sites]

    @property
    def is_split(self) -> bool:
        return any(site.site_split or site.own_splits for site in self.sites)

    def splits_by_name(self) -> dict[str, str]:
        """Return the split of each patch that has one, by its name in the collection."""
        return {s.patch_name(name): split for s in self.sites for name, split in s.splits.items()}

    def coco_image_ids(self) -> dict[str, int]:
        """Return each patch's COCO image ID, by name. The IDs continue from site to site."""
        by_name, offset = dict[str, int](), 0
        for site in self.sites:
            names = site.manifest.names()
            numbers = image_ids(names)
            by_name |= {site.patch_name(n): offset + i for n, i in zip(names, numbers, strict=True)}
            offset += max(numbers, default=0)
        return by_name

    def split_counts(self) -> Counter[str]:
        return Counter(split for site in self.sites for split in site.splits.values())

    def patches(self, split: str = ALL_PATCHES) -> list[SitePatch]:
        """Return the patches of a split list, or all, site by site. Rejected ones are left out."""
        if self.is_single:
            site = self.sites[0]
            return list(map(site.patch, split_entries(site.manifest, split)))
        if split == ALL_PATCHES:
            return [patch for site in self.sites for patch in self._site_patches(site, split)]
        lists = self.list_names()
        available = list(dict.fromkeys(chain([ALL_PATCHES], *lists.values())))
        if split not in available:
            raise DatasetError(
                f"{self.folder} has no split '{split}'.{did_you_mean(split, available)} "
                f"It has: {join_names(available)}."
            )
        sites = [site for site in self.sites if split in lists[site]]
        return [patch for site in sites for patch in self._site_patches(site, split)]

    def list_names(self) -> dict[Site, Sequence[str]]:
        """Return the names of the split lists in which each site can have patches."""
        options = self.listing.split_options or {}
        folds = [
            f"{fold_folder(n)}/{kind}"
            for n in range(options.get("folds") or 0)
            for kind in FOLD_LISTS
        ]
        whole = [*SPLITS, *labeled_subsets([], options.get("labeled_ratios", ())), *folds]
        return {
            s: whole if s.site_split else available_lists(s.manifest.folder) for s in self.sites
        }

    def _site_patches(self, site: Site, split: str) -> list[SitePatch]:
        """Return one site's patches in a list such as `train` or `fold_0/val`."""
        manifest, (subfolder, _, list_name) = site.manifest, split.partition("/")
        with site.named_errors():
            listed_entries = split_entries(manifest, ALL_PATCHES if site.site_split else split)
        allowed = allowed_splits(split)
        if allowed == SPLITS:  # all patches, or a list that the user added
            return list(map(site.patch, listed_entries))
        if list_name in RATIO_LISTS and site.site_split and self.joint_splits:
            names = self.joint_splits.labeled_lists[split]
            return [patch for patch in map(site.patch, listed_entries) if patch.name in names]
        if allowed == FOLD_LISTS and self.joint_splits:
            split_by_name, allowed = self.joint_splits.fold(site, subfolder), (list_name,)
        elif site.site_split or site.changed_splits:
            split_by_name = site.splits
        else:
            return list(map(site.patch, listed_entries))
        # Patches moved here from another split come last, and count as unlabelled.
        entries = {manifest.name(entry): entry for entry in listed_entries}
        if list_name == "unlabeled":
            moved_names = site.changed_splits
            entries |= {
                name: e for e in manifest.entries if (name := manifest.name(e)) in moved_names
            }
        elif list_name != "labeled":
            entries |= dict(zip(manifest.names(), manifest.entries, strict=True))
        return [site.patch(e) for name, e in entries.items() if split_by_name.get(name) in allowed]

    def class_balance(self, patches: Sequence[SitePatch]) -> dict[str, dict[str, Any]]:
        """Return the task's per-class tables for some patches. The first table has the counts."""
        if not self.has_targets:
            return {}
        # Only some sites may have a background class, so prefer one that does.
        site = max(self.sites, key=lambda site: BACKGROUND in site.class_ids)
        entries = [patch.site.renumbered_entry(patch.entry) for patch in patches]
        return site.task.class_balance(site.renumbered, entries)


class SilentHost(Host):
    """A host that can be cancelled but shows no progress, for work on one site of many."""

    def __init__(self, host: Host) -> None:
        self._host = host

    def is_cancelled(self) -> bool:
        return self._host.is_cancelled()


def _gap(listing: CollectionManifest, manifests: Sequence[Manifest]) -> float:
    """Return the metres to keep between the splits of different sites."""
    gaps = [(listing.split_options or {}).get("gap", 0)]
    for manifest in () if listing.split_options else manifests:
        with suppress(DatasetError):  # reading the site's splits reports it
            gaps.append(read_split_record(manifest.folder).get(EXTENSION_KEY, {}).get("gap", 0))
    return float(max(gaps))


def load_manifests(folder: Path, sites: Sequence[SiteEntry], host: Host) -> list[Manifest]:
    """Load the manifest of each site, or raise one error that names all unusable sites."""
    folders = {site.name: site.folder(folder) for site in sites}
    if missing_sites := [f"{s.name} ({s.path})" for s in sites if not folders[s.name].is_dir()]:
        raise DatasetError(
            f"{folder} refers to missing sites: {join_names(missing_sites, 10)}. Move them with "
            f"the collection, correct their paths in {COLLECTION_NAME}, or take them out with "
            + REMOVE_SITES
        )
    manifests, problems = [], []
    for done, site in enumerate(sites, 1):
        host.stop_if_cancelled()
        try:
            manifests.append(Manifest.load(folders[site.name]))
            manifests[-1].require_complete()
        except DatasetError as error:
            problems.append(f"{site.name}: " + str(error))
        host.progress(done, len(sites), None, "sites")
    if problems:
        heading = f"{pluralize(len(problems), 'site')} cannot be used:"
        raise DatasetError(join_messages("\n  ", [heading, *problems[:MAX_LISTED]]))
    return manifests
