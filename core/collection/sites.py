"""One dataset as a part of a collection, and its patches in the collection's terms."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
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

MASK_VALUES = 256
PER_CLASS_KEYS = ("class_pixels", "class_objects", "class_coverage")


@dataclass(eq=False)
class Site:
    name: str  # empty for a plain dataset
    manifest: Manifest  # as stored, with the site's own class IDs
    class_ids: Mapping[int, int]  # the collection's ID for each of its own, the ignore index too
    target: TargetRecord  # the manifest's target block, with the collection's classes
    site_split: str | None = None  # where the site was dealt as a whole
    joint_splits: Callable[[Site], Mapping[str, str]] | None = None  # the collection's say

    @property
    def task(self) -> type[Task]:
        return task_class(self.manifest.task)

    @cached_property
    def is_renumbered(self) -> bool:
        return any(own != shared for own, shared in self.class_ids.items())

    @cached_property
    def renumbered(self) -> Manifest:
        """The manifest with the collection's IDs. Its mask files still hold the site's own."""
        entries = self.manifest.entries
        if self.is_renumbered:
            entries = list(map(self.renumbered_entry, entries))
        header = self.manifest.header.copy()
        header.target = self.target
        return replace(self.manifest, header=header, entries=entries)

    @cached_property
    def decisions(self) -> Decisions:
        with self.named_errors():
            return Decisions.load(self.manifest)

    @property
    def splits(self) -> Mapping[str, str]:
        """The split in the collection, by the site's own patch names."""
        return self.joint_splits(self) if self.joint_splits else self.own_splits

    @cached_property
    def changed_splits(self) -> dict[str, str | None]:
        """The patches to which the collection gives another split, or none, for another site."""
        splits = self.splits
        return {n: splits.get(n) for n, own in self.own_splits.items() if splits.get(n) != own}

    @cached_property
    def own_splits(self) -> dict[str, str]:
        """The split after review, whatever other sites show. A rejected patch has none."""
        if self.site_split:
            dealt = dict.fromkeys(self.manifest.names(), self.site_split) | self.decisions.verdicts
        else:
            with self.named_errors():
                split = read_split(self.manifest.folder, subsets=False)
            dealt = split.by_name() if split else {}
        rejected = self.decisions.rejected
        return {name: part for name, part in dealt.items() if name not in rejected}

    @cached_property
    def rejected_splits(self) -> dict[str, str]:
        """The split that each rejected patch would have."""
        decisions, whole = self.decisions, self.site_split
        seats = {
            name: [whole] if whole else decisions.original_positions[name]
            for name in decisions.rejected
        }
        return {name: part for name, its in seats.items() for part in SPLITS if part in its}

    @cached_property
    def objects(self) -> dict[str, PatchObjects]:
        """The boxes or instances by the site's own patch names, with the collection's IDs."""
        store = self.task.load_objects(self.manifest)
        if not self.is_renumbered:
            return store
        return {
            name: its._replace(rows=[(self.class_id(row[0]), *row[1:]) for row in its.rows])
            for name, its in store.items()
        }

    @cached_property
    def mask_lookup(self) -> Array:
        return np.array([self.class_id(value) for value in range(MASK_VALUES)], np.uint8)

    @contextmanager
    def named_errors(self) -> Iterator[None]:
        """Say which site an error is about, since every site has a patch_0000000."""
        try:
            yield
        except DatasetError as error:
            prefix = f"In the site {self.name}: "
            if not self.name or str(error).startswith(prefix):
                raise
            raise DatasetError(prefix + str(error)) from error

    def class_id(self, own: int) -> int:
        return self.class_ids.get(own, own)

    def patch_name(self, own: str) -> str:
        return f"{self.name}{SITE_SEPARATOR}{own}" if self.name else own

    def renumbered_entry(self, entry: Entry) -> Entry:
        if not self.is_renumbered:
            return entry
        summary = dict(entry["summary"])
        for key in summary.keys() & PER_CLASS_KEYS:
            summary[key] = {str(self.class_id(int(own))): n for own, n in summary[key].items()}
        if "labels" in summary:
            summary["labels"] = list(map(self.class_id, summary["labels"]))
        return cast("Entry", {**entry, "summary": summary})

    def patch(self, entry: Entry) -> SitePatch:
        own = self.manifest.name(entry)
        return SitePatch(self.patch_name(own), self.splits.get(own), self, entry)


@dataclass(frozen=True, eq=False, slots=True)
class SitePatch:
    """A patch. `manifest` and `entry` are as stored; all else has the collection's class IDs."""

    name: str  # unique in the collection, and ending as the image's file does
    split: str | None
    site: Site
    entry: Entry

    @property
    def manifest(self) -> Manifest:
        return self.site.manifest

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0] or self.name

    @property
    def summary(self) -> dict[str, Any]:
        return self.site.renumbered_entry(self.entry)["summary"]

    @property
    def grid(self) -> Grid | None:
        """The patch's own CRS, transform and size."""
        grid = self.manifest.grid
        return grid.crop(self.manifest.window(self.entry)) if grid else None

    def images(self) -> dict[str, Array]:
        """Return (bands, height, width) values by source name."""
        with self.site.named_errors():
            return read_images(self.manifest, self.entry)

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
