"""Splitting a dataset: gathering the splitter's inputs, and reading a manual split's polygons.

The snapshot is the dataset's copy of its vector labels. The gap is the least distance to keep
between patches of different splits.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Set
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import shapely

from ..dataset.manifest import Manifest
from ..dataset.objects import PatchObjects
from ..dataset.split_lists import SPLIT_RECORD_PATH, SPLITS, Split, read_split_record
from ..errors import DatasetError, InputError, RecipeError, error_subject, join_names
from ..formats.geopackage import to_wkb
from ..formats.json_schema import EXTENSION_KEY
from ..grid import Array
from ..host import Host, VectorRef
from ..labels.classes import normalise
from ..remedies import tool_name
from ..report import Report
from ..settings.blocks import Block, mapcv_values, patchmill_values
from ..settings.kinds import KeyPath
from ..splits import classic
from ..splits.features import SnapshotFeatures, vector_label_keys
from ..splits.inputs import NO_SPLIT, SplitInputs, VisibleObjects, patch_positions
from ..splits.settings import BALANCED, MANUAL, SplitSettings
from ..splits.spacing import Spacing
from ..splits.splitter import Splitter
from ..tasks.registry import task_class
from ..vector.geometry import from_wkb
from ..vector.polygons import PolygonLayer, read_polygons

SPLIT_SYNONYMS = {"training": "train", "validation": "val", "valid": "val", "testing": "test"}
TOUCHING_PIXELS = 0.5  # boxes that are each grown by this much and meet count as touching
TRUNCATED = 6  # the index of that flag in an object row
REGRESSION_CLASS = "measured features"  # stands in for a class when balancing a regression
SPLIT_KEPT_WARNING = (
    "The split's settings have changed, but an update keeps every patch in its split. "
    "To assign them all again, run " + tool_name("split", "Split again") + "."
)


def split_dataset(
    manifest: Manifest, settings: SplitSettings, polygons: PolygonLayer | None, report: Report
) -> Split:
    """Assign all of a dataset's patches to train, val and test."""
    if settings.strategy == BALANCED and not manifest.patch_size:  # so no blocks can be formed
        report.warn("The manifest records no patch size, so the split is stratified.")
        settings = replace(settings, strategy="stratified")
    if settings.strategy != BALANCED and not patchmill_values(settings):
        return classic.split_patches(manifest, settings, report)
    inputs = build_split_inputs(manifest, task_class(manifest.task).load_objects(manifest), report)
    split = Splitter(inputs, settings, report, assign_by_polygons(inputs, polygons)).split()
    if polygons and manifest.grid:  # for the patches that an update adds
        shapes = to_wkb(polygons.to_grid(manifest.grid))
        split.record[EXTENSION_KEY]["polygons"] = [
            [name, wkb.hex()] for name, wkb in zip(polygons.values, shapes, strict=True)
        ]
    return split


def split_again(
    manifest: Manifest,
    settings: SplitSettings,
    keys: Collection[str] | None,
    host: Host,
    report: Report,
) -> Split:
    """Split a finished dataset. With `keys`, only those settings replace the recorded ones."""
    polygons = read_split_polygons(settings, host, report)
    if keys is not None:
        record: dict[str, Any] = {}
        with suppress(DatasetError):  # splitting again is how a damaged record is repaired
            record = read_split_record(manifest.folder)
        changes = {key: getattr(settings, key) for key in keys}
        settings = replace(_recorded_settings(record, manifest), **changes)
        if not (polygons or "strategy" in keys):
            polygons = _recorded_polygons(record, manifest)
    return split_dataset(manifest, settings, polygons, report)


def recorded_splitter(
    split: Split, inputs: SplitInputs, polygons: PolygonLayer | None, report: Report
) -> Splitter:
    """Return a splitter with the settings that made a split, whichever tool made it."""
    settings = _recorded_settings(split.record, inputs.manifest)
    is_manual = split.record.get("strategy_used") == MANUAL
    polygons = polygons or _recorded_polygons(split.record, inputs.manifest)
    manual = assign_by_polygons(inputs, polygons) if is_manual else None
    return Splitter(inputs, settings, report, manual)


def pin_blocks(record: dict[str, Any], old: Manifest, shift: tuple[int, int]) -> dict[str, Any]:
    """Return a split's record, adjusted so that its blocks do not move when the grid shifts."""
    extension = record.get(EXTENSION_KEY, {})
    size = extension.get("block_size") or record.get("settings", {}).get("block_size")
    size = size or classic.default_block_size(old.entries, old.patch_size or 1)
    origin = np.add(extension.get("origin", (0, 0)), shift).tolist()
    return record | {EXTENSION_KEY: extension | {"block_size": size, "origin": origin}}


def moved_too_near(
    inputs: SplitInputs, split: Split, moved: Set[str], verdicts: Mapping[str, str]
) -> set[str]:
    """Return the train and val patches that moved patches leave too close to val or test."""
    gap = split.record.get(EXTENSION_KEY, {}).get("gap", 0)
    may_overlap = split.record.get("strategy_used") in classic.PER_PATCH_STRATEGIES and not gap
    if not moved or may_overlap:
        return set()
    names, spacing = inputs.manifest.names(), Spacing(inputs, gap, by_objects=False)
    split_by_name = split.by_name() | dict(verdicts)
    splits = np.array([split_by_name.get(name, "") for name in names])
    has_moved, is_reviewed = np.isin(names, [*moved]), np.isin(names, [*verdicts])
    is_dropped = np.zeros(len(names), bool)
    for name, held_out in (("val", ["test"]), ("train", ["val", "test"])):
        in_split = (splits == name) & ~is_reviewed
        others = np.isin(splits, held_out) & ~is_dropped
        for patches, near in ((in_split & has_moved, others), (in_split, others & has_moved)):
            is_dropped[patches] |= spacing.within_gap(np.flatnonzero(patches), np.flatnonzero(near))
    return {names[index] for index in np.flatnonzero(is_dropped)}


def _recorded_settings(record: Mapping[str, Any], manifest: Manifest) -> SplitSettings:
    extension = record.get(EXTENSION_KEY, {})
    extra = {key: extension[key] for key in ("gap", "folds") if key in extension}
    try:
        settings: SplitSettings = Block(SplitSettings).parse(
            record["settings"] | extra, KeyPath("", manifest.folder)
        )
    except (KeyError, TypeError, RecipeError):  # lists written by hand have no valid settings
        return SplitSettings()
    return settings


def split_request(
    settings: SplitSettings | None, polygons: PolygonLayer | None
) -> dict[str, Any] | None:
    """Return a recipe's split as the manifest records it, to tell later whether it changed."""
    if settings is None:
        return None
    manual = {"polygons": [polygons.digest, polygons.values]} if polygons else {}
    return mapcv_values(settings) | patchmill_values(replace(settings, path=None)) | manual


def read_split_polygons(
    settings: SplitSettings | None, host: Host, report: Report
) -> PolygonLayer | None:
    """Read a manual split's polygons, each with the value train, val or test."""
    if settings is None or settings.path is None:
        return None
    with error_subject("split"):
        polygons = read_polygons(settings.path, host, report, field=settings.field, key=None)
        words = [(normalise(value) or "").lower() for value in polygons.values]
        splits = [SPLIT_SYNONYMS.get(word, word) for word in words]
        if not splits:
            raise InputError(f"The split layer {polygons.name} holds no polygon.")
        if invalid := sorted({f"'{split}'" for split in splits if split not in SPLITS}):
            raise InputError(
                f"In {polygons.name}, the field '{settings.field}' must say train, val or test "
                f"for each polygon, but it also has {join_names(invalid, 5)}."
            )
    return replace(polygons, values=splits)


def build_split_inputs(
    manifest: Manifest, store: Mapping[str, PatchObjects], report: Report | None = None
) -> SplitInputs:
    """Return the patches' positions and class counts, which the splitter works on."""
    task, positions = task_class(manifest.task), patch_positions(manifest)
    rows = [
        (patch, class_id, count)
        for patch, entry in enumerate(manifest.entries if manifest.target else ())
        for class_id, count in task.class_counts(manifest, entry, PatchObjects())[0].items()
    ]
    patches, row_class_ids, counts = np.array(rows, int).reshape(-1, 3).T
    class_ids, column = np.unique(row_class_ids, return_inverse=True)
    class_counts: Array = np.zeros((len(positions), len(class_ids)), np.float32)
    class_counts[patches, column] = counts
    names = task.classes(manifest) if manifest.target else {}
    classes = [names.get(class_id, f"class_{class_id}") for class_id in class_ids.tolist()]
    find_objects = cache(partial(_visible_objects, manifest, store, positions, report or Report()))
    # Regression has no classes, but each split should still get some of the features.
    if not names and vector_label_keys(manifest):
        counts = np.bincount(find_objects().pairs[:, 0], minlength=len(positions))
        classes, class_counts = [REGRESSION_CLASS], counts.astype(np.float32)[:, None]
    return SplitInputs(manifest, positions, classes, class_counts, find_objects)


def _visible_objects(
    manifest: Manifest, store: Mapping[str, PatchObjects], positions: Array, report: Report
) -> VisibleObjects:
    """Return which patches show which objects, from the snapshot or else from the boxes."""
    try:
        if features := SnapshotFeatures.from_manifest(manifest):
            return VisibleObjects(features.patch_pairs(manifest, positions), features)
    except DatasetError as error:
        report.warn(
            f"A feature may lie in two splits, since {error}. An update restores that file."
        )
    objects = [store[name] for name in manifest.names()] if store else []
    return VisibleObjects(_match_truncated_boxes(objects, positions))


def _recorded_polygons(record: Mapping[str, Any], manifest: Manifest) -> PolygonLayer | None:
    """Return the polygons of a manual split, as split.json stores them."""
    pairs = record.get(EXTENSION_KEY, {}).get("polygons")
    if not (pairs and manifest.grid):
        return None
    try:
        splits = [SPLITS[SPLITS.index(split)] for split, _ in pairs]
        shapes = from_wkb([bytes.fromhex(text) for _, text in pairs])
    except (TypeError, ValueError, shapely.errors.GEOSException) as error:
        message = f"{SPLIT_RECORD_PATH} is damaged: its polygons are malformed."
        raise DatasetError(message) from error
    ref = VectorRef(manifest.path(SPLIT_RECORD_PATH))
    return PolygonLayer(ref, SPLIT_RECORD_PATH, manifest.grid.crs, shapes, splits, from_file=True)


def _match_truncated_boxes(objects: list[PatchObjects], positions: Array) -> Array:
    """Return (patch, object) pairs for a dataset that has no snapshot of its features.

    Two truncated boxes of one class that touch count as one object.
    """
    rows = [(n, *row[:5]) for n, item in enumerate(objects) for row in item.rows if row[TRUNCATED]]
    patch, class_id, x, y, width, height = np.array(rows, float).reshape(-1, 6).T
    patch = patch.astype(int)
    left, top = x + positions[patch, 1] - TOUCHING_PIXELS, y + positions[patch, 0] - TOUCHING_PIXELS
    padding = 2 * TOUCHING_PIXELS
    boxes = shapely.box(left, top, left + width + padding, top + height + padding)
    first, second = shapely.STRtree(boxes).query(boxes)
    is_pair = (patch[first] < patch[second]) & (class_id[first] == class_id[second])
    pair_patches = np.append(patch[first[is_pair]], patch[second[is_pair]])
    return np.column_stack([pair_patches, np.tile(np.arange(is_pair.sum()), 2)])


def assign_by_polygons(
    inputs: SplitInputs, polygons: PolygonLayer | None
) -> tuple[Array, set[int]] | None:
    """Return the split of each patch, by its centre, and the splits that the polygons name.

    Where polygons overlap, test wins, and then val.
    """
    if polygons is None:
        return None
    grid = inputs.manifest.grid
    if grid is None:
        raise RecipeError("The manifest does not say where its patches lie.")
    centres = shapely.points(grid.to_world(inputs.positions[:, ::-1] + inputs.patch_size / 2))
    polygon, patch = shapely.STRtree(centres).query(polygons.to_grid(grid), "intersects")
    if len(inputs) and not len(patch):
        raise InputError(f"No patch has its centre in a polygon of {polygons.name}.")
    splits = np.array([SPLITS.index(name) for name in polygons.values])
    patch_splits = np.full(len(inputs), NO_SPLIT)
    np.maximum.at(patch_splits, patch, splits[polygon])
    return patch_splits, set(splits.tolist())
