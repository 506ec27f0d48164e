"""Finding the patches of a dataset that must be cut again under a new plan.

A position is the row and column of a patch's top-left pixel. A snapshot is a dataset's GeoPackage
copy of a vector input, in `snapshot/`. `manifest.extension` is the part of manifest.json that only
Patchmill writes.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import shapely

from .. import crs
from ..dataset.entries import Entry
from ..dataset.header import Fingerprints
from ..dataset.manifest import Manifest
from ..dataset.objects import PatchObjects, read_available_objects
from ..errors import join_names, pluralize
from ..grid import Array, Bools, Window
from ..labels.snapshot import LabelDifference
from ..raster import lattice
from ..recipe import OVERWRITE
from . import gaps, legacy
from .inputs import previous_snapshot
from .job import StoredImage, StoredImages
from .losses import DataLossError, describe_overwrite_loss
from .plan import DatasetPlan

WINDOW_MARGIN = -0.25  # pixels; a window that only borders on a patch does not affect it
FEATURE_MARGIN = 1  # pixels; a feature just outside a patch may still affect it


def changed_inputs(old: Manifest, plan: DatasetPlan) -> list[str]:
    """Return the names of the input digests that differ, such as "labels" or "sampler"."""
    before, now = old.extension.input_digests, plan.input_digests
    return [name for name in now | before if now.get(name) != before.get(name)]


class Changes:
    """The differences between a dataset and a plan, whose manifest is `new`.

    The arrays and `entries` have one item for each position of the plan. Positions are in pixels of
    the plan's grid. Raises a DataLossError if an update cannot apply the changes.
    """

    def __init__(self, old: Manifest, new: Manifest, plan: DatasetPlan) -> None:
        self._old, self._plan = old, plan
        self._before, self._now = old.extension.fingerprints, new.extension.fingerprints
        self.shift = _grid_shift(old, new, plan)
        old_gaps = [] if plan.is_offline else gaps.recorded(old)
        self.gaps = [window.shifted(*self.shift) for window in old_gaps]  # failed tiles to retry
        by_position = {self.position_of(entry): entry for entry in old.entries}
        self.entries: list[Entry | None] = [
            by_position.get((row, col)) for row, col in plan.positions.tolist()
        ]
        self.has_entry = np.array([entry is not None for entry in self.entries], bool)
        # The differences by label set; None if its snapshot is lost or was edited.
        self.label_changes: dict[str, LabelDifference | None] = {
            key: labels.difference(previous_snapshot(old)) for key, labels in plan.labels.items()
        }

    def position_of(self, entry: Entry) -> tuple[int, int]:
        """Return the row and column of an old entry on the plan's grid."""
        return entry["row"] + self.shift[0], entry["col"] + self.shift[1]

    @cached_property
    def objects(self) -> dict[str, PatchObjects]:
        """The dataset's stored boxes or instances, by patch name."""
        return read_available_objects(self._old, self._plan.task.object_row_length)

    @cached_property
    def needs_image(self) -> Bools:
        """For each position, whether its imagery has changed, failed to load, or is lost."""
        windows = self._changed_imagery_windows()
        if self._old.is_legacy or windows is None:
            return np.ones(len(self.entries), bool)
        roles = [role for role in self._plan.layout.paths(0) if role not in ("mask", "mask_world")]
        is_affected = self._lost_files(roles)
        is_affected |= self._touched_by(_boxes([*self.gaps, *windows]), WINDOW_MARGIN)
        source = self._old.sources[0]
        old_extent = Window.from_shape((source.height, source.width)).shifted(*self.shift)
        for before, now in ((old_extent, self._plan.grid.window), self._covered_windows()):
            is_affected |= (self._clip_patches(before) != self._clip_patches(now)).any(axis=1)
        return is_affected

    @cached_property
    def needs_redo(self) -> Bools:
        """For each position, whether to redo its filters and target, and perhaps its image."""
        has_new_settings = self._now.rules != self._before.rules
        if has_new_settings or self._has_lost_snapshot:
            return np.ones(len(self.entries), bool)
        is_affected = self.needs_image | self._lost_files_or_objects()
        if self._now.anchors != self._before.anchors:  # the digests of the positions
            is_affected |= ~self.has_entry
        for difference in filter(None, self.label_changes.values()):
            shapes = shapely.transform(difference.shapes, self._plan.grid.to_pixels)
            is_invalid = ~shapely.is_valid(shapes)  # GEOS may misjudge what these intersect
            shapes[is_invalid] = shapely.envelope(shapely.boundary(shapes[is_invalid]))
            is_affected |= self._touched_by(shapes, FEATURE_MARGIN)
        return is_affected

    @property
    def has_lost_files(self) -> bool:
        return bool(self._lost_files_or_objects().any()) or self._has_lost_snapshot

    @property
    def has_lost_patch_files(self) -> bool:
        return bool(self._lost_files().any())

    @property
    def removes_most_features(self) -> bool:
        """Whether over half of the features of a label set were removed or changed."""
        new_rows = [d.new_rows for d in self.label_changes.values() if d and d.new_rows is not None]
        return any(2 * (rows < 0).sum() > len(rows) for rows in new_rows)

    def reusable_images(self, indices: Iterable[int]) -> StoredImages:
        """Return the records of the images at these positions that need not be read again."""
        entries = ((index, self.entries[index]) for index in indices if not self.needs_image[index])
        return {index: StoredImage.from_entry(entry) for index, entry in entries if entry}

    def causes(self) -> list[str]:
        """Return what changed in the inputs, as clauses such as "the area grew"."""
        if self._old.is_legacy:
            return [legacy.UPDATE_CAUSE]
        changed = set(changed_inputs(self._old, self._plan))
        is_new_shift = _label_shifts(self._now) != _label_shifts(self._before)
        feature_causes = ["the labels' shift changed"] if is_new_shift else self._feature_causes()
        if _is_renumbered(self._before, self._now):  # which changes every feature of those classes
            feature_causes = ["the class IDs changed"]
        if is_new_shift:  # it is one of the settings
            changed.discard("settings")
        is_new_imagery = _imagery_digests(self._now) != _imagery_digests(self._before)
        is_new_annotated = _annotated_areas(self._now) != _annotated_areas(self._before)
        before, now = self._covered_windows()
        has_moved = "patch positions" in changed and self._plan.recipe.sampler.mode != "features"
        is_new_extent = "imagery" in changed and not is_new_imagery  # it digests the extent too
        # Within the same window, other sampler settings are enough to explain moved patches.
        is_new_area = is_new_extent or (has_moved and (before != now or "sampler" not in changed))
        is_changed = {
            "the imagery": is_new_imagery,
            "the annotated area": is_new_annotated,
            "the labels": "labels" in changed and not (feature_causes or is_new_annotated),
            "the settings": bool(changed & {"task", "sampler", "settings"}),
        }
        other_causes = [f"{name} changed" for name in is_changed if is_changed[name]]
        if is_new_area:  # named first, since it also explains added and removed features
            return [self._area_cause(before, now), *feature_causes, *other_causes]
        return feature_causes + other_causes

    def _area_cause(self, before: Window, now: Window) -> str:
        if before == now:
            return "the area changed"
        overlap = before.intersection(now)
        if overlap == before and self.has_entry.sum() == len(self._old.entries):
            return "the area grew"
        return "the area shrank" if overlap == now else "the area changed"

    def _feature_causes(self) -> list[str]:
        """Return clauses such as "2 features changed". A removal plus an addition is one change."""
        differences = [difference for difference in self.label_changes.values() if difference]
        removed, added = sum(d.removed for d in differences), sum(d.added for d in differences)
        causes = []
        if changed_count := min(removed, added):
            causes.append(f"{pluralize(changed_count, 'feature')} changed")
        if count := abs(added - removed):
            verb = f"{'was' if count == 1 else 'were'} {'added' if added > removed else 'removed'}"
            causes.append(f"{pluralize(count, 'feature')} {verb}")
        return causes

    def _covered_windows(self) -> tuple[Window, Window]:
        """Return the area's part of the grid, before and now."""
        before = Window.from_list(self._before.covered).shifted(*self.shift)
        return before, Window.from_list(self._now.covered)

    def _changed_imagery_windows(self) -> list[Window] | None:
        """Return the windows of the files that were added or removed; None if all may differ."""
        windows = []
        for name, now in self._now.imagery.items():
            before = self._before.imagery[name]
            old_files, new_files = before.parts, now.parts
            # In a mosaic, the order of the files decides which one is on top.
            common = [key for key in new_files if key in old_files]
            is_reordered = common != [key for key in old_files if key in new_files]
            if now.rules != before.rules or is_reordered:
                return None
            removed = (Window.from_list(old_files[key]) for key in old_files.keys() - common)
            windows += [window.shifted(*self.shift) for window in removed]
            windows += [Window.from_list(new_files[key]) for key in new_files.keys() - common]
        return windows

    @property
    def _has_lost_snapshot(self) -> bool:
        return any(difference is None for difference in self.label_changes.values())

    def _lost_files_or_objects(self) -> Bools:
        if not self._plan.task.has_objects:
            return self._lost_files()
        no_objects = (e is not None and self._old.name(e) not in self.objects for e in self.entries)
        return np.asarray(self._lost_files() | np.fromiter(no_objects, bool))

    def _lost_files(self, roles: Iterable[str] = ()) -> Bools:
        """Return which patches have a missing or empty file among `roles` (default: all)."""
        existing = self._existing_files

        def is_lost(files: dict[str, str]) -> bool:
            return not existing.issuperset(map(files.get, roles or files))

        return np.array([e is not None and is_lost(e["files"]) for e in self.entries], bool)

    @cached_property
    def _existing_files(self) -> set[str]:
        folders = [name for name in self._old.extension.folders if self._old.path(name).is_dir()]
        return {
            f"{name}/{file.name}"
            for name in folders
            for file in list(os.scandir(self._old.path(name)))
            if file.stat().st_size
        }

    def _touched_by(self, shapes: Array, margin: float) -> Bools:
        """Return which patches, grown by `margin`, intersect one of the shapes."""
        is_touched, size = np.zeros(len(self.entries), bool), self._plan.recipe.sampler.patch_size
        if len(shapes):
            top, left = self._plan.positions.T - margin
            squares = shapely.box(left, top, left + size + 2 * margin, top + size + 2 * margin)
            is_touched[shapely.STRtree(squares).query(shapes, "intersects")[1]] = True
        return is_touched

    def _clip_patches(self, window: Window) -> Array:
        """Return the top, left, bottom and right edge of each patch's part inside a window."""
        positions, size = self._plan.positions, self._plan.recipe.sampler.patch_size
        corners = (window.row, window.col), (window.bottom, window.right)
        return np.hstack([np.clip(corner, positions, positions + size) for corner in corners])


def _imagery_digests(fingerprints: Fingerprints) -> dict[str, list[str]]:
    return {name: [source.rules, *source.parts] for name, source in fingerprints.imagery.items()}


def _annotated_areas(fingerprints: Fingerprints) -> list[list[str] | None]:
    return [labels.annotated for labels in fingerprints.labels.values()]


def _is_renumbered(before: Fingerprints, now: Fingerprints) -> bool:
    return any(
        labels.class_map.get(name, class_id) != class_id
        for key, labels in now.labels.items()
        if key in before.labels
        for name, class_id in before.labels[key].class_map.items()
    )


def _label_shifts(fingerprints: Fingerprints) -> dict[str, list[float]]:
    return {key: labels.shift for key, labels in fingerprints.labels.items() if labels.shift}


def _boxes(windows: list[Window]) -> Array:
    boxes = [shapely.box(w.col, w.row, w.right, w.bottom) for w in windows if w.area]
    return np.array(boxes, object)


def fits_update(old: Manifest, new: Manifest, plan: DatasetPlan) -> bool:
    """Return whether an update can apply the plan: its task, grid and formats are unchanged."""
    try:
        _grid_shift(old, new, plan)
    except DataLossError:
        return False
    return True


def _grid_shift(old: Manifest, new: Manifest, plan: DatasetPlan) -> tuple[int, int]:
    """Return the row and column of the dataset's first pixel on the plan's grid.

    Raises a DataLossError if the plan changes something that no update can.
    """
    before, now = _fixed_properties(old), _fixed_properties(new)
    differences = [name for name in now if now[name] != before[name]]
    alignment = None
    if old.grid and crs.is_same(old.grid.crs, plan.grid.crs):
        alignment = lattice.alignment(old.grid, plan.grid)
    if differences or alignment is None or alignment.factor != 1:
        changed = join_names(differences or ["pixel grid"])
        cause = f"An update cannot change the {changed} of {old.folder}."  # nosec B608
        raise DataLossError(cause, describe_overwrite_loss(old), OVERWRITE)
    return alignment.row, alignment.col


def _fixed_properties(manifest: Manifest) -> dict[str, Any]:
    """Return the properties that an update cannot change, by their name in messages."""
    return {
        "task": [manifest.task, bool(manifest.target)],
        "patch size": manifest.patch_size,
        "stride or placement": [manifest.sampler.stride, manifest.sampler.mode],
        "bands": [[source.name, source.bands, source.dtype] for source in manifest.sources],
        "file formats": [manifest.writer.data, manifest.extension.folders],
    }
