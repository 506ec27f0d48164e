"""A dataset's patches as columns, to filter, sort and chart."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import shapely

from ..cut.publish import read_unreviewed_split
from ..dataset.decisions import REJECTED, REVIEW_NAME, Decisions
from ..dataset.footprints import CORNERS
from ..dataset.manifest import MANIFEST_NAME, Manifest
from ..dataset.objects import PatchObjects
from ..dataset.split_lists import SPLITS, read_split
from ..grid import Array, Bools, Floats
from ..tasks.base import Overlay
from ..tasks.registry import task_class

NO_SPLIT = ""
STATUSES = (*SPLITS, NO_SPLIT, REJECTED)
NO_CLASS = -1


def dataset_stamp(folder: Path) -> list[tuple[int, ...] | None]:
    """Return what changes whenever a dataset is made, split or reviewed again."""
    paths = (
        folder / name for name in (MANIFEST_NAME, REVIEW_NAME, *(f"splits/{s}.txt" for s in SPLITS))
    )
    return [_stamp(path) for path in paths]


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class PatchTable:
    """Patches go by their position in the manifest. Only `decide` changes anything, in memory."""

    def __init__(self, folder: Path, *, trust_lists: bool = False) -> None:
        """With `trust_lists`, split lists that are faulty are taken as they stand."""
        self.stamp = dataset_stamp(folder)
        self.manifest = manifest = Manifest.load(folder)
        manifest.require_complete()
        self._task, self.names = task_class(manifest.task), manifest.names()
        self.objects = self._task.load_objects(manifest)
        decisions = Decisions.load(manifest)
        dealt = (
            read_split(folder)
            if trust_lists
            else read_unreviewed_split(manifest, decisions, subsets=False)
        )
        self.has_split = dealt is not None
        self._dealt = self._column(dealt.by_name() if dealt else {})
        self.verdicts = self._column(decisions.verdicts)

        entries = manifest.entries
        self.offsets = np.array([[e[axis] for e in entries] for axis in ("col", "row")], int).T
        self.missing_shares = np.array([e["summary"].get("empty_ratio", 0) for e in entries], float)
        self.label_shares = np.zeros(len(entries))
        self.main_classes = np.full(len(entries), NO_CLASS)
        self.classes = self._task.classes(manifest) if manifest.target else {}
        self.unit = next(iter(self._task.class_balance(manifest, [])), "patches")
        # One row for each class in each patch: the patch, the class ID and its amount.
        self._holdings = self._read_contents()
        present = set(np.unique(self._holdings[:, 1]).astype(int).tolist())
        self.classes = {
            n: self.classes.get(n, f"class_{n}")
            for n in sorted(present | {*filter(None, self.classes)})
        }

    def __len__(self) -> int:
        return len(self.names)

    @property
    def statuses(self) -> Array:
        """Each patch's split after review, or NO_SPLIT, or REJECTED."""
        return np.where(self.verdicts == "", self._dealt, self.verdicts)

    @property
    def splits(self) -> Array:
        """Like `standings`, but a rejected patch is in the split that it would return to."""
        return np.where(np.isin(self.verdicts, ("", REJECTED)), self._dealt, self.verdicts)

    @property
    def is_rejected(self) -> Bools:
        return np.asarray(self.verdicts == REJECTED)

    def status(self, patch: int) -> str:
        return str(self.verdicts[patch] or self._dealt[patch])

    def apply_verdicts(self, verdicts: Mapping[int, str | None]) -> dict[int, str | None]:
        """Return the verdicts that undo these, for the patches that they change."""
        before = {patch: str(self.verdicts[patch]) or None for patch in verdicts}
        self.verdicts[list(verdicts)] = [verdict or "" for verdict in verdicts.values()]
        return {patch: old for patch, old in before.items() if old != verdicts[patch]}

    def has_class(self, class_id: int) -> Bools:
        if class_id == NO_CLASS:
            return np.asarray(self.main_classes == NO_CLASS)
        found = np.zeros(len(self), bool)
        found[self._holdings[self._holdings[:, 1] == class_id, 0].astype(int)] = True
        return found

    def class_amounts(self, class_id: int) -> Floats:
        patches, _, amounts = self._holdings[self._holdings[:, 1] == class_id].T
        return np.bincount(patches.astype(int), amounts, len(self)).astype(float)

    def class_names(self, patch: int) -> list[str]:
        first, last = np.searchsorted(self._holdings[:, 0], (patch, patch + 1))
        return [self.classes[int(number)] for number in self._holdings[first:last, 1]]

    def intersects(self, area: shapely.Geometry) -> Bools:
        """`area` is in the dataset's CRS."""
        shapely.prepare(area)
        return np.asarray(shapely.intersects(area, shapely.polygons(self.footprints())))

    def class_balance(self) -> dict[str, dict[int, float]]:
        """Return the amount of each class in each standing."""
        patches, classes = self._holdings[:, :2].astype(int).T
        standings, result = self.statuses, {}
        for standing in STATUSES:
            amounts = self._holdings[:, 2] * (standings == standing)[patches]
            sums = np.bincount(classes, amounts, max(self.classes, default=0) + 1)
            result[standing] = {number: float(sums[number]) for number in self.classes}
        return result

    def footprints(self, patches: Iterable[int] | None = None) -> Floats:
        """Return (n, 5, 2) outlines in the dataset's CRS; none if it has no grid."""
        grid, size = self.manifest.grid, self.manifest.patch_size
        if not (grid and size):
            return np.zeros((0, 5, 2))
        anchors = self.offsets if patches is None else self.offsets[list(patches)]
        return grid.to_world((anchors[:, None] + CORNERS * size).reshape(-1, 2)).reshape(-1, 5, 2)

    def overlay(self, patch: int) -> Overlay:
        if not self.manifest.target:
            return Overlay()
        objects = self.objects.get(self.names[patch], PatchObjects())
        return self._task.overlay(self.manifest, self.manifest.entries[patch], objects)

    def _column(self, by_name: Mapping[str, str]) -> Array:
        cells = [by_name.get(name, "") for name in self.names] if by_name else [""] * len(self)
        return np.array(cells, f"U{len(REJECTED)}")

    def _read_contents(self) -> Floats:
        manifest, cells, none = self.manifest, array("d"), PatchObjects()
        area = (manifest.patch_size or 1) ** 2
        for patch, entry in enumerate(manifest.entries if manifest.target else ()):
            objects = self.objects.get(self.names[patch], none)
            amounts, share = self._task.class_amounts(manifest, entry, objects, area)
            self.label_shares[patch] = min(share, 1)
            if amounts:
                self.main_classes[patch] = max(amounts, key=amounts.__getitem__)
                for number, amount in amounts.items():
                    cells.fromlist([patch, number, amount])
        return np.array(cells).reshape(-1, 3)
