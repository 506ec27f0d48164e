"""A dataset's patches as NumPy columns, to filter, sort and chart.

A "verdict" is the user's decision on a patch in review: REJECTED, or the split it was moved to.
"""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import shapely

from ..cut.publish import read_unreviewed_split
from ..dataset.decisions import REJECTED, REVIEW_NAME, Decisions
from ..dataset.entries import Entry
from ..dataset.footprints import CORNERS
from ..dataset.manifest import MANIFEST_NAME, Manifest
from ..dataset.objects import PatchObjects
from ..dataset.split_lists import SPLITS, read_split
from ..formats.json_schema import compact_json
from ..grid import Array, Bools, Floats
from ..tasks.base import Overlay
from ..tasks.registry import task_class

BATCH_SIZE = 64

NO_SPLIT = ""
STATUSES = (*SPLITS, NO_SPLIT, REJECTED)
NO_CLASS = -1


class PackedList(Sequence[Any]):
    """Holds JSON values in a few strings, and decodes them on access.

    A full garbage collection visits every dict and list in the process. With the entries of a
    large dataset in memory, each collection would freeze QGIS for a quarter of a second.
    """

    def __init__(self, items: Sequence[Any]) -> None:
        self._length = len(items)
        starts = range(0, len(items), BATCH_SIZE)
        self._batches = [compact_json(items[start : start + BATCH_SIZE]) for start in starts]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        position = range(self._length)[index]
        if isinstance(position, range):
            return [self[n] for n in position]
        batch, offset = divmod(position, BATCH_SIZE)
        return json.loads(self._batches[batch])[offset]

    def __iter__(self) -> Iterator[Any]:
        for batch in self._batches:
            yield from json.loads(batch)


def dataset_stamp(folder: Path) -> list[tuple[int, ...] | None]:
    """Return a value that changes whenever the dataset is made, split or reviewed again."""
    names = MANIFEST_NAME, REVIEW_NAME, *(f"splits/{split}.txt" for split in SPLITS)
    return [_stamp(folder / name) for name in names]


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


class PatchTable:
    """One row per patch, in the order of the manifest.

    The dock keeps a table open, so it avoids per-patch dicts and lists (see PackedList). It never
    writes to the dataset: `apply_verdicts` changes only the table.
    """

    def __init__(self, folder: Path, *, raw_split_lists: bool = False) -> None:
        """With `raw_split_lists`, the split lists are read without validation."""
        self.stamp = dataset_stamp(folder)
        manifest = Manifest.load(folder)
        manifest.require_complete()
        self.task, self.names = task_class(manifest.task), manifest.names()
        objects = self.task.load_objects(manifest)
        decisions = Decisions.load(manifest)
        if raw_split_lists:
            split = read_split(folder)
        else:
            split = read_unreviewed_split(manifest, decisions, subsets=False)
        self.has_split = split is not None
        self._unreviewed_splits = self._text_column(split.by_name() if split else {})
        self.verdicts = self._text_column(decisions.verdicts)

        entries = manifest.entries
        self.offsets = np.array([[e[axis] for e in entries] for axis in ("col", "row")], int).T
        self.missing_shares = np.array([e["summary"].get("empty_ratio", 0) for e in entries], float)
        self.value_range = _value_range(entries)
        self.label_shares = np.zeros(len(entries))
        self.main_classes = np.full(len(entries), NO_CLASS)
        self._counts = self._read_counts(manifest, objects)
        # What the class counts are counts of, such as pixels or objects.
        self.unit = next(iter(self.task.class_balance(manifest, [])), "patches")
        names = self.task.classes(manifest) if manifest.target else {}
        present_ids = np.unique(self._counts[:, 1]).astype(int).tolist()
        class_ids = sorted({*present_ids, *filter(None, names)})
        self.classes = {number: names.get(number, f"class_{number}") for number in class_ids}

        # Packed entries are decoded on each access, so changes to them are lost.
        self.manifest = replace(manifest, entries=cast("list[Entry]", PackedList(entries)))
        self._objects = PackedList([objects[name] for name in self.names] if objects else [])

    def __len__(self) -> int:
        return len(self.names)

    @property
    def statuses(self) -> Array:
        """Each patch's split after review, or NO_SPLIT, or REJECTED."""
        return np.where(self.verdicts == "", self._unreviewed_splits, self.verdicts)

    @property
    def splits(self) -> Array:
        """Like `statuses`, but a rejected patch has the split that restoring would give it."""
        return np.where(
            np.isin(self.verdicts, ("", REJECTED)), self._unreviewed_splits, self.verdicts
        )

    @property
    def is_rejected(self) -> Bools:
        return np.asarray(self.verdicts == REJECTED)

    def status(self, patch: int) -> str:
        return str(self.verdicts[patch] or self._unreviewed_splits[patch])

    def apply_verdicts(self, verdicts: Mapping[int, str | None]) -> dict[int, str | None]:
        """Set verdicts, and return the previous ones of the patches that changed, for undo."""
        previous = {patch: str(self.verdicts[patch]) or None for patch in verdicts}
        self.verdicts[list(verdicts)] = [verdict or "" for verdict in verdicts.values()]
        return {patch: old for patch, old in previous.items() if old != verdicts[patch]}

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
        """Return which patches intersect a geometry in the dataset's CRS."""
        shapely.prepare(area)
        return np.asarray(shapely.intersects(area, shapely.polygons(self.footprints())))

    def footprints(self, patches: Iterable[int] | None = None) -> Floats:
        """Return (n, 5, 2) rings in the dataset's CRS, or none if it is not georeferenced."""
        grid, size = self.manifest.grid, self.manifest.patch_size
        if not (grid and size):
            return np.zeros((0, 5, 2))
        offsets = self.offsets if patches is None else self.offsets[list(patches)]
        return grid.to_world((offsets[:, None] + CORNERS * size).reshape(-1, 2)).reshape(-1, 5, 2)

    def overlay(self, patch: int) -> Overlay:
        if not self.manifest.target:
            return Overlay()
        objects = PatchObjects(*self._objects[patch]) if self._objects else PatchObjects()
        return self.task.overlay(self.manifest, self.manifest.entries[patch], objects)

    def _text_column(self, by_name: Mapping[str, str]) -> Array:
        values = [by_name.get(name, "") for name in self.names] if by_name else [""] * len(self)
        return np.array(values, f"U{len(REJECTED)}")

    def _read_counts(self, manifest: Manifest, objects: Mapping[str, PatchObjects]) -> Floats:
        """Return (patch, class ID, count) rows, and fill `label_shares` and `main_classes`."""
        values, no_objects = array("d"), PatchObjects()
        for patch, entry in enumerate(manifest.entries if manifest.target else ()):
            patch_objects = objects.get(self.names[patch], no_objects)
            counts, share = self.task.class_counts(manifest, entry, patch_objects)
            self.label_shares[patch] = min(share, 1)
            if counts:
                self.main_classes[patch] = max(counts, key=counts.__getitem__)
                for class_id, count in counts.items():
                    values.fromlist([patch, class_id, count])
        return np.array(values).reshape(-1, 3)


def _value_range(entries: Iterable[Entry]) -> tuple[float, float]:
    """Return the lowest and highest value of continuous targets, or (0, 1) if there are none."""
    statistics = [entry["summary"]["values"] for entry in entries if "values" in entry["summary"]]
    return (
        min((values["min"] for values in statistics if "min" in values), default=0),
        max((values["max"] for values in statistics if "max" in values), default=1),
    )
