"""Datasets that Patchmill 0.1 made.

Their digests cannot be compared with a plan's, so the manifests are compared key by key.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import files
from ..dataset.header import SourceRecord
from ..dataset.manifest import SNAPSHOT_FOLDER, Manifest
from ..dataset.split_lists import Split
from ..formats.json_schema import EXTENSION_KEY
from ..recipe import Recipe
from ..remedies import RUN_UPDATE
from ..settings.blocks import values_of
from ..splits.settings import BALANCED
from .inputs import InputFiles, snapshot_label_keys
from .plan import DatasetPlan

RASTER_HASH_KEY = "sha256_head_tail"
UPDATE_CAUSE = "Patchmill 0.2 has new rules"
KEPT_WARNING = (
    "Patchmill 0.1 made this dataset, and it is left as it is. An update would bring it to the "
    "new rules, and keep its names, class IDs and decisions. It keeps the splits too, but takes "
    "out the train patches that share a feature with val or test, and the val patches that share "
    "one with test. Those can be many. To update, " + RUN_UPDATE
)
RESTARTED_WARNING = (
    "Patchmill 0.1 had begun this dataset by other rules, so all of it was cut again."
)
# By key: the default in Patchmill 0.1, and the current default.
CHANGED_DEFAULTS: dict[str, tuple[Any, Any]] = {
    "pad_mode": ("zero", "imagery"),
    "max_empty_ratio": (1.0, 0.5),
    "min_visible": (0.3, 0.0),
    "strategy": ("spatial", "balanced"),
}


def differences(old: Manifest, new: Manifest, plan: DatasetPlan) -> list[str]:
    """Return what differs between a dataset and a plan, such as "area". `new` is the plan's."""
    is_same = {
        "task": old.task == new.task and _same_settings(old.options, new.options),
        "imagery": list(map(_identity, old.sources)) == list(map(_identity, new.sources)),
        "labels": _same_labels(old, new, plan) and old.ignore_index == new.ignore_index,
        "sampler": _same_settings(_sampler_settings(old), _sampler_settings(new)),
        "area": _same_area(old, new, plan),
        "file formats": old.writer.data == new.writer.data,
        "split": not (old.complete and plan.recipe.split) or has_same_split(old, plan),
    }
    return [part for part, same in is_same.items() if not same]


def has_same_files(old: Manifest, recipe: Recipe) -> bool:
    """Return whether a job has the dataset's task, patch size and input files. It needs no plan."""
    from_snapshot = snapshot_label_keys(recipe, old)
    blocks = [block for key, block in recipe.label_blocks.items() if key not in from_snapshot]
    vectors = [layer.path.path for block in blocks for layer in getattr(block, "layers", ())]
    inputs = InputFiles.from_recipe(recipe)
    rasters = map(Path, inputs.imagery | inputs.label_rasters)
    try:
        hashes = [files.vector_sha256(path) for path in vectors]
        hashes += [files.fingerprint(path)[RASTER_HASH_KEY] for path in rasters]
    except OSError:
        return False
    records = [record.data for record in (*old.sources, old.target)]
    recorded_hashes = {*_find_values(records, "sha256"), *_find_values(records, RASTER_HASH_KEY)}
    is_same_kind = (old.task, old.patch_size) == (recipe.task, recipe.sampler.patch_size)
    return is_same_kind and bool(hashes) and recorded_hashes.issuperset(map(repr, hashes))


def has_same_split(old: Manifest, plan: DatasetPlan) -> bool:
    return _same_settings(old.extension.split or {}, plan.split_request or {})


def as_balanced(split: Split) -> Split:
    """Mark a `spatial` split, Patchmill 0.1's default, as `balanced`, for patches added later."""
    if split.record.get("strategy_used") != "spatial":
        return split
    settings = split.record.get("settings", {}) | {"strategy": BALANCED}
    return replace(split, record=split.record | {"settings": settings, "strategy_used": BALANCED})


def old_defaults_warning(recipe: Recipe) -> str | None:
    """Return a warning if a job sets Patchmill 0.1's defaults, as one from QGIS's history does."""
    values = {f"{recipe.task}.min_visible": values_of(recipe.options).get("min_visible")}
    if recipe.task_class.has_patch_labels:
        values["sampler.max_empty_ratio"] = recipe.sampler.max_empty_ratio
    elif recipe.region and recipe.task_class.can_ignore_pixels:
        values["sampler.pad_mode"] = recipe.sampler.pad_mode
    old_defaults = {key: old for key, (old, _) in CHANGED_DEFAULTS.items()}
    lines = [f"{k}: {v}" for k, v in values.items() if v == old_defaults[k.split(".")[1]]]
    blocks = recipe.label_blocks.values()
    if any(getattr(b, "unmapped", "") == "background" and hasattr(b, "layers") for b in blocks):
        lines.append("labels.unmapped: background")
    if not lines:
        return None
    return (
        f"The job sets {' and '.join(lines)}, which was the default in Patchmill 0.1, "
        "so that is used. To get the current default, leave it out and update again."
    )


def _same_settings(before: dict[str, Any], now: dict[str, Any]) -> bool:
    """Compare two blocks. An old default counts as equal to the current default."""
    pairs = ((key, (before.get(key), now.get(key))) for key in before.keys() | now.keys())
    return all(a == b or (a, b) == CHANGED_DEFAULTS.get(key) for key, (a, b) in pairs)


def _sampler_settings(manifest: Manifest) -> dict[str, Any]:
    keys = manifest.sampler.data | manifest.sampler.extension.data
    return {key: value for key, value in keys.items() if key not in (EXTENSION_KEY, "origin")}


def _identity(source: SourceRecord) -> list[Any]:
    """Return the properties that identify a source in both old and new manifests."""
    contents = [sorted(_find_values(source.fingerprint, key)) for key in ("size", RASTER_HASH_KEY)]
    return [source.name, source.source_type, source.bands, source.dtype, contents]


def _same_area(old: Manifest, new: Manifest, plan: DatasetPlan) -> bool:
    polygons, snapshot = plan.area and plan.area.polygons, old.path(SNAPSHOT_FOLDER)
    if old.grid != new.grid or Manifest.region.is_in(old) != bool(polygons):
        return False
    is_from_snapshot = polygons and polygons.ref.path.parent == snapshot
    return bool(is_from_snapshot) or plan.area is None or plan.area.is_saved_in(snapshot)


def _same_labels(old: Manifest, new: Manifest, plan: DatasetPlan) -> bool:
    """Return whether the labels have the same files or the same features.

    The current rules may read other features from a file than Patchmill 0.1 did.
    """
    before, now = old.extension.fingerprints.labels, new.extension.fingerprints.labels
    if before.keys() != now.keys() or old.class_map != new.class_map:
        return False
    if any(before[key].annotated != now[key].annotated for key in now):
        return False
    if snapshot_label_keys(plan.recipe, old):
        return True

    def is_same(key: str) -> bool:
        old_values, new_values = (sorted(_find_values(m.target.data, key)) for m in (old, new))
        return old_values == new_values

    same_features = all(before[key].features == now[key].features for key in now)
    same_files = all(map(is_same, ("sha256", "label_field", "line", "point")))
    return (same_features or same_files) and is_same(RASTER_HASH_KEY) and is_same("all_touched")


def _find_values(value: Any, key: str) -> Iterator[str]:
    """Yield the repr of each value of a key, at any depth of a JSON value."""
    if isinstance(value, dict):
        if key in value:
            yield repr(value[key])
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _find_values(item, key)
