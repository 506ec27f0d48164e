"""Which patches of a dataset a plan would make differently."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from .. import crs
from ..dataset.entries import Entry
from ..dataset.header import Header
from ..dataset.manifest import Manifest
from ..dataset.objects import PatchObjects, read_available_objects
from ..errors import join_names, pluralize
from ..formats.json_schema import EXTENSION_KEY
from ..grid import Array, Bools, Window
from ..labels.snapshot import LabelDifference
from ..raster import lattice
from ..recipe import OVERWRITE
from . import gaps
from .job import Known, StoredImage
from .legacy import NEW_RULES
from .losses import DataLossError, describe_overwrite_loss
from .plan import DatasetPlan
from .recorded_imagery import is_recorded
from .snapshot import snapshot_of


class Changes:
    """Arrays go by the plan's anchors. Positions are those of the plan's grid."""

    def __init__(self, old: Manifest, plan: DatasetPlan, head: Mapping[str, Any]) -> None:
        self._old, self._plan = old, plan
        self._before, self._now = old.extension["basis"], head[EXTENSION_KEY]["basis"]
        self.shift = _shift(old, plan, head)
        self.gaps = [] if is_recorded(plan.imagery) else gaps.recorded(old, self.shift)
        by_place = {self.place(entry): entry for entry in old.entries}
        self.entries: list[Entry | None] = [
            by_place.get((row, col)) for row, col in plan.anchors.tolist()
        ]
        self.has_entry = np.array([entry is not None for entry in self.entries], bool)
        self.labels: dict[str, LabelDifference | None] = {
            key: labels.difference(snapshot_of(old)) for key, labels in plan.labels.items()
        }

    def place(self, entry: Entry) -> tuple[int, int]:
        return entry["row"] + self.shift[0], entry["col"] + self.shift[1]

    @cached_property
    def objects(self) -> dict[str, PatchObjects]:
        return read_available_objects(self._old, self._plan.task.object_row_length)

    @cached_property
    def recut(self) -> Bools:
        """Where the imagery must be read, because it may differ, had failed or is lost."""
        plan = self._plan
        if self._old.is_legacy:
            return np.ones(len(self.entries), bool)
        found = self._lost([r for r in plan.layout.paths(0) if r not in ("mask", "mask_world")])
        found |= self._touched(_boxes(self.gaps), -0.25)
        for name, now in self._now["imagery"].items():
            before = self._before["imagery"][name]
            kept = [
                [key for key in a["parts"] if key in b["parts"]]
                for a, b in ((now, before), (before, now))
            ]
            if now["rules"] != before["rules"] or kept[0] != kept[1]:
                return np.ones(len(found), bool)
            gone = (
                Window.from_list(w).shifted(*self.shift)
                for k, w in before["parts"].items()
                if k not in kept[0]
            )
            come = (Window.from_list(w) for key, w in now["parts"].items() if key not in kept[0])
            found |= self._touched(_boxes([*gone, *come]), -0.25)
        old_grid = Window.from_shape(
            [self._old.sources[0][key] for key in ("height", "width")]
        ).shifted(*self.shift)
        old_cover = Window.from_list(self._before["covered"]).shifted(*self.shift)
        for was, is_now in (
            (old_grid, plan.grid.window),
            (old_cover, Window.from_list(self._now["covered"])),
        ):
            found |= (self._clipped(was) != self._clipped(is_now)).any(axis=1)
        return found

    @cached_property
    def redo(self) -> Bools:
        """Where a patch must be made or judged anew."""
        differences = list(self.labels.values())
        if self._now["rules"] != self._before["rules"] or any(d is None for d in differences):
            return np.ones(len(self.entries), bool)
        found = self.recut | self._lost_targets()
        if self._now["anchors"] != self._before["anchors"]:
            found |= ~self.has_entry
        for difference in filter(None, differences):
            shapes = shapely.transform(difference.shapes, self._plan.grid.to_pixels)
            is_valid = shapely.is_valid(shapes)  # of the others, GEOS may misjudge what they touch
            shapes[~is_valid] = shapely.envelope(shapely.boundary(shapes[~is_valid]))
            found |= self._touched(shapes, 1)
        return found

    @property
    def has_lost_files(self) -> bool:
        return bool(self._lost_targets().any()) or any(d is None for d in self.labels.values())

    @property
    def has_lost_patch_files(self) -> bool:
        return bool(self._lost(None).any())

    @property
    def removes_most_features(self) -> bool:
        rows = [d.new_rows for d in self.labels.values() if d and d.new_rows is not None]
        return any(2 * (its < 0).sum() > len(its) for its in rows)

    def known(self, numbers: Iterable[int]) -> Known:
        """Return what is recorded of the images that stay as they are."""
        entries = ((n, self.entries[n]) for n in numbers if not self.recut[n])
        return {n: StoredImage.of(entry) for n, entry in entries if entry}

    def causes(self) -> list[str]:
        """Say what differs in the inputs."""
        if self._old.is_legacy:
            return [NEW_RULES]
        found = [d for d in self.labels.values() if d]
        removed, added = sum(d.removed for d in found), sum(d.added for d in found)
        counts = {
            "changed": min(removed, added),
            "added": added - removed,
            "removed": removed - added,
        }
        causes = [f"{pluralize(n, 'feature')} {how}" for how, n in counts.items() if n > 0]
        inputs, before = self._plan.inputs, self._old.extension["inputs"]
        others = {key for key, value in inputs.items() if before.get(key) != value}
        annotated = [
            [its["annotated"] for its in b["labels"].values()] for b in (self._now, self._before)
        ]
        is_area = "patch positions" in others and self._plan.recipe.sampler.mode != "features"
        is_labels = annotated[0] == annotated[1] and not causes
        parts = {
            "area": is_area or ("imagery" in others and not self._files_differ()),
            "imagery": self._files_differ(),
            "annotated area": annotated[0] != annotated[1],
            "labels": "labels" in others and is_labels,
            "settings": bool(others & {"task", "sampler"}),
        }
        names = [name for name, differs in parts.items() if differs]
        if parts["area"] and causes:  # features come and go with the ground that they lie on
            return [f"other {join_names(names)}, and in it {join_names(causes)}"]
        return causes + [f"other {join_names(names)}"] * bool(names)

    def _files_differ(self) -> bool:
        now, before = self._now["imagery"], self._before["imagery"]
        return any(
            (its["rules"], list(its["parts"]))
            != (before[name]["rules"], list(before[name]["parts"]))
            for name, its in now.items()
        )

    def _lost_targets(self) -> Bools:
        if not self._plan.task.object_row_length:
            return self._lost(None)
        lacking = (e is not None and self._old.name(e) not in self.objects for e in self.entries)
        return np.asarray(self._lost(None) | np.fromiter(lacking, bool))

    def _lost(self, roles: Iterable[str] | None) -> Bools:
        def is_lost(entry: Entry) -> bool:
            paths = (entry["files"][role] for role in roles or entry["files"])
            return not all(map(self._whole_files.__contains__, paths))

        return np.array([entry is not None and is_lost(entry) for entry in self.entries], bool)

    @cached_property
    def _whole_files(self) -> set[str]:
        folders = filter(lambda name: self._old.path(name).is_dir(), self._old.extension["folders"])
        return {
            f"{name}/{file.name}"
            for name in folders
            for file in list(os.scandir(self._old.path(name)))
            if file.stat().st_size
        }

    def _touched(self, shapes: Array, margin: float) -> Bools:
        found, size = np.zeros(len(self.entries), bool), self._plan.recipe.sampler.patch_size
        if len(shapes):
            top, left = self._plan.anchors.T - margin
            squares = shapely.box(left, top, left + size + 2 * margin, top + size + 2 * margin)
            found[shapely.STRtree(squares).query(shapes, "intersects")[1]] = True
        return found

    def _clipped(self, window: Window) -> Array:
        """Return the edges of the part of each patch that lies in a window."""
        anchors, size = self._plan.anchors, self._plan.recipe.sampler.patch_size
        corners = window[:2], (window.bottom, window.right)
        return np.hstack([np.clip(corner, anchors, anchors + size) for corner in corners])


def _boxes(windows: list[Window]) -> Array:
    return np.array(
        [shapely.box(w.col, w.row, w.right, w.bottom) for w in windows if w.area], object
    )


def _shift(old: Manifest, plan: DatasetPlan, head: Mapping[str, Any]) -> tuple[int, int]:
    """Return where the dataset's first pixel lies in the plan's grid, if an update is possible."""
    new = Manifest(old.folder, Header(dict(head)), [])

    def fixed(manifest: Manifest) -> dict[str, Any]:
        return {
            "task": [manifest.task, bool(manifest.target)],
            "patch size": manifest.patch_size,
            "stride or placement": [manifest.sampler.get(key) for key in ("stride", "mode")],
            "bands": [[s["name"], s["bands"], s["dtype"]] for s in manifest.sources],
            "file formats": [manifest.writer, manifest.extension["folders"]],
        }

    differing = [name for name, value in fixed(new).items() if fixed(old)[name] != value]
    grid = old.grid
    fit = (
        lattice.alignment(grid, plan.grid)
        if grid and crs.is_same(grid.crs, plan.grid.crs)
        else None
    )
    if differing or fit is None or fit.factor != 1:
        changed = join_names(differing or ["pixel grid"])
        cause = f"An update cannot change the {changed} of {old.folder}."  # nosec B608
        raise DataLossError(cause, describe_overwrite_loss(old), OVERWRITE)
    return fit.row, fit.col
