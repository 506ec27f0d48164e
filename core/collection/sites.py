"""One dataset as a site of a collection, and its patches with the collection's class IDs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from ..dataset.collection_manifest import SITE_SEPARATOR
from ..dataset.decisions import Decisions
from ..dataset.entries import Entry
from ..dataset.header import TargetRecord
from ..dataset.manifest import Manifest
from ..dataset.objects import PatchObjects
from ..dataset.patch_files import read_images, read_mask
from ..dataset.split_lists import SPLITS, read_split
from ..errors import DatasetError
from ..grid import Array, Grid
from ..tasks.base import Task
from ..tasks.registry import task_class
from .nodata import NoDataBySource, declaring_nodata, with_other_nodata

MASK_VALUES = 256
PER_CLASS_KEYS = ("class_pixels", "class_objects", "class_coverage")


class SiteError(DatasetError):
    """An error whose message already names its site."""


@dataclass(eq=False)
class Site:
    """One dataset of a collection."""

    name: str  # empty for a dataset that is opened on its own
    manifest: Manifest  # as stored, with the site's own class IDs
    class_ids: Mapping[int, int]  # from the site's IDs to the collection's, ignore index included
    target: TargetRecord  # the manifest's target block, with the collection's classes
    site_split: str | None = None  # set if the whole site is assigned to one split
    nodata: NoDataBySource = field(default_factory=dict)  # the collection's, where it differs
    joint_splits: Callable[[Site], Mapping[str, str]] | None = None  # the reconciled splits

    @property
    def task(self) -> type[Task]:
        return task_class(self.manifest.task)

    @cached_property
    def is_renumbered(self) -> bool:
        return any(site_id != common_id for site_id, common_id in self.class_ids.items())

    @cached_property
    def renumbered(self) -> Manifest:
        """The manifest with the collection's IDs. Its mask files still hold the site's own."""
        entries = self.manifest.entries
        if self.is_renumbered:
            entries = list(map(self.renumbered_entry, entries))
        manifest = replace(self.manifest, data=dict(self.manifest.data), entries=entries)
        manifest.target = self.target
        return manifest

    @cached_property
    def with_shared_nodata(self) -> Manifest:
        """The manifest with the collection's NoData. Its image files still hold the site's own."""
        return declaring_nodata(self.manifest, self.nodata) if self.nodata else self.manifest

    @cached_property
    def decisions(self) -> Decisions:
        with self.named_errors():
            return Decisions.load(self.manifest)

    @property
    def splits(self) -> Mapping[str, str]:
        """Each patch's split in the collection, by its name within the site."""
        return self.joint_splits(self) if self.joint_splits else self.own_splits

    @cached_property
    def changed_splits(self) -> dict[str, str | None]:
        """The new split, or None, of each patch that an overlap with another site has moved."""
        splits = self.splits
        return {n: splits.get(n) for n, old in self.own_splits.items() if splits.get(n) != old}

    @cached_property
    def own_splits(self) -> dict[str, str]:
        """Each patch's split after review, ignoring other sites. Rejected patches are left out."""
        if self.site_split:
            splits = dict.fromkeys(self.manifest.names(), self.site_split) | self.decisions.verdicts
        else:
            with self.named_errors():
                split = read_split(self.manifest.folder, subsets=False)
            splits = split.by_name() if split else {}
        rejected = self.decisions.rejected
        return {name: value for name, value in splits.items() if name not in rejected}

    @cached_property
    def rejected_splits(self) -> dict[str, str]:
        """The split that each rejected patch would have."""
        rejected = self.decisions.rejected
        if self.site_split:
            return dict.fromkeys(rejected, self.site_split)
        positions = self.decisions.original_lines
        return {name: split for name in rejected for split in SPLITS if split in positions[name]}

    @cached_property
    def objects(self) -> dict[str, PatchObjects]:
        """The boxes or instances by patch name within the site, with the collection's class IDs."""
        by_name = self.task.load_objects(self.manifest)
        if not self.is_renumbered:
            return by_name
        return {
            name: objects._replace(rows=[(self.class_id(row[0]), *row[1:]) for row in objects.rows])
            for name, objects in by_name.items()
        }

    @cached_property
    def mask_lookup(self) -> Array:
        """A lookup table from the site's mask values to the collection's class IDs."""
        return np.array([self.class_id(value) for value in range(MASK_VALUES)], np.uint8)

    @contextmanager
    def named_errors(self) -> Iterator[None]:
        """Prefix errors with the site's name, since patch names repeat between sites."""
        try:
            yield
        except DatasetError as error:
            if not self.name or isinstance(error, SiteError):
                raise
            raise SiteError(f"In the site {self.name}: " + str(error)) from error

    def class_id(self, site_id: int) -> int:
        return self.class_ids.get(site_id, site_id)

    def patch_name(self, name: str) -> str:
        """Return a patch's name in the collection, which starts with the site's name."""
        return f"{self.name}{SITE_SEPARATOR}{name}" if self.name else name

    def renumbered_entry(self, entry: Entry) -> Entry:
        """Return an entry whose summary uses the collection's class IDs."""
        if not self.is_renumbered:
            return entry
        summary = dict(entry["summary"])
        for key in summary.keys() & PER_CLASS_KEYS:
            summary[key] = {str(self.class_id(int(old))): n for old, n in summary[key].items()}
        if "labels" in summary:
            summary["labels"] = list(map(self.class_id, summary["labels"]))
        return cast("Entry", {**entry, "summary": summary})

    def patch(self, entry: Entry) -> SitePatch:
        name = self.manifest.name(entry)
        return SitePatch(self.patch_name(name), self.splits.get(name), self, entry)


@dataclass(frozen=True, eq=False, slots=True)
class SitePatch:
    """A patch of a site. Only `manifest` and `entry` keep the site's own class IDs."""

    name: str  # unique in the collection; it has the image file's extension
    split: str | None
    site: Site
    entry: Entry

    @property
    def manifest(self) -> Manifest:
        return self.site.with_shared_nodata

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0] or self.name

    @property
    def is_npy_stack(self) -> bool:
        """Whether the image file has an extra first axis, for the sources."""
        return self.manifest.writer.stack_sources and self.name.endswith(".npy")

    @property
    def summary(self) -> dict[str, Any]:
        return self.site.renumbered_entry(self.entry)["summary"]

    @property
    def grid(self) -> Grid | None:
        """The patch's own CRS, transform and size."""
        grid = self.manifest.grid
        return grid.crop(self.manifest.window(self.entry)) if grid else None

    def images(self) -> dict[str, Array]:
        """Return (bands, height, width) values by source name, with the collection's NoData."""
        stored, changes = self.site.manifest, self.site.nodata
        with self.site.named_errors():
            images = read_images(stored, self.entry)
            for source in (source for source in stored.sources if source.name in changes):
                values, nodata = images[source.name], changes[source.name]
                images[source.name] = with_other_nodata(
                    values, stored, self.entry, source, nodata, values.dtype.name
                )
        return images

    def mask(self) -> Array | None:
        """Return the mask file's values: class IDs, instance numbers or a regression's target."""
        if "mask" not in self.entry["files"]:
            return None
        with self.site.named_errors():
            return np.asarray(self._renumber(read_mask(self.manifest, self.entry)))

    def objects(self) -> PatchObjects:
        return self.site.objects.get(self.manifest.name(self.entry), PatchObjects())

    def target(self) -> Any:
        """Return what `open_dataset` gives as `target`; None in a dataset of images only."""
        site = self.site
        if not site.target:
            return None
        entry = site.renumbered_entry(self.entry)
        with site.named_errors():
            return self._renumber(site.task.read_target(site.renumbered, entry, self.objects()))

    def _renumber(self, target: Any) -> Any:
        site = self.site
        if not (site.task.has_class_masks and site.is_renumbered):
            return target
        return site.mask_lookup.take(target, mode="clip")
