"""Datasets that Patchmill 0.1 made. Their digests cannot be compared with those of a plan."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import files
from ..dataset.header import Header
from ..dataset.manifest import SNAPSHOT_FOLDER, Manifest
from ..formats.json_schema import EXTENSION_KEY
from ..recipe import Recipe
from ..remedies import RUN_UPDATE
from ..settings.blocks import values_of
from .fingerprints import labels_from_snapshot
from .input_files import InputFiles
from .plan import DatasetPlan
from .splitting import as_asked

HEAD_AND_TAIL = "sha256_head_tail"
NEW_RULES = "the new rules of Patchmill 0.2"
IS_LEFT = (
    "Patchmill 0.1 made this dataset, and it is left as it is. An update would bring it to the "
    "new rules, and keep its names, class IDs and decisions. It keeps the splits too, but train "
    "and val patches that share a feature with a stronger split go to none, and those can be many. "
    "To update, " + RUN_UPDATE
)
IS_RESTARTED = "Patchmill 0.1 had begun this dataset by other rules, so all of it was cut again."
# By key: the default of 0.1, and that of today.
CHANGED_DEFAULTS: dict[str, tuple[Any, Any]] = {
    "pad_mode": ("zero", "imagery"),
    "max_empty_ratio": (1.0, 0.5),
    "min_visible": (0.3, 0.0),
    "strategy": ("spatial", "balanced"),
}


def differences(old: Manifest, plan: DatasetPlan) -> list[str]:
    """Name the parts in which a plan is another job than the one that made a dataset."""
    new = Manifest(old.folder, Header(plan.manifest_head()), [])
    ignore_indexes = old.ignore_index, new.ignore_index
    is_same = {
        "task": old.task == new.task and _same_settings(old.options, new.options),
        "imagery": list(map(_imagery, old.sources)) == list(map(_imagery, new.sources)),
        "labels": _same_labels(old, new, plan) and len(set(ignore_indexes)) == 1,
        "sampler": _same_settings(_sampler(old), _sampler(new)),
        "area": _same_area(old, new, plan),
        "file formats": old.writer == new.writer,
        "split": not (old.complete and plan.recipe.split) or has_same_split(old, plan),
    }
    return [part for part, same in is_same.items() if not same]


def has_same_files(old: Manifest, recipe: Recipe) -> bool:
    """Say, without a plan, whether a job cuts the dataset's kind of patches from its very files."""
    blocks = [
        b for key, b in recipe.label_blocks.items() if key not in labels_from_snapshot(recipe, old)
    ]
    vectors = [layer.path.path for block in blocks for layer in getattr(block, "layers", ())]
    rasters = InputFiles.of(recipe)
    try:
        hashes = [files.vector_sha256(path) for path in vectors]
        hashes += [
            files.fingerprint(Path(path))[HEAD_AND_TAIL]
            for path in rasters.imagery | rasters.label_rasters
        ]
    except OSError:
        return False
    known = {
        value
        for key in ("sha256", HEAD_AND_TAIL)
        for value in _values([old.sources, old.target], key)
    }
    is_alike = (old.task, old.patch_size) == (recipe.task, recipe.sampler.patch_size)
    return is_alike and bool(hashes) and known.issuperset(map(repr, hashes))


def has_same_split(old: Manifest, plan: DatasetPlan) -> bool:
    asked = as_asked(plan.recipe.split, plan.split_polygons)
    return _same_settings(old.extension.get("split") or {}, asked or {})


def stated_old_defaults(recipe: Recipe) -> Iterator[str]:
    """Warn of a job that spells out what 0.1 took by default, as QGIS's history does."""
    stated = {f"{recipe.task}.min_visible": values_of(recipe.options).get("min_visible")}
    if recipe.task_class.has_patch_labels:
        stated["sampler.max_empty_ratio"] = recipe.sampler.max_empty_ratio
    elif recipe.region and recipe.task_class.can_ignore_pixels:
        stated["sampler.pad_mode"] = recipe.sampler.pad_mode
    found = [f"{k}: {v}" for k, v in stated.items() if v == CHANGED_DEFAULTS[k.split(".")[1]][0]]
    blocks = recipe.label_blocks.values()
    if any(getattr(b, "unmapped", "") == "background" and hasattr(b, "layers") for b in blocks):
        found.append("labels.unmapped: background")
    if found:
        yield (
            f"The job states {' and '.join(found)}, as Patchmill 0.1 had it by default, and that "
            "is obeyed. To get today's default, leave it out and update again."
        )


def _same_settings(before: dict[str, Any], now: dict[str, Any]) -> bool:
    pairs = ((key, (before.get(key), now.get(key))) for key in before.keys() | now.keys())
    return all(a == b or (a, b) == CHANGED_DEFAULTS.get(key) for key, (a, b) in pairs)


def _sampler(manifest: Manifest) -> dict[str, Any]:
    keys = manifest.sampler | manifest.sampler.get(EXTENSION_KEY, {})
    return {key: value for key, value in keys.items() if key not in (EXTENSION_KEY, "origin")}


def _imagery(source: dict[str, Any]) -> list[Any]:
    described = [source[key] for key in ("name", "source_type", "bands", "dtype")]
    keys = "size", HEAD_AND_TAIL
    return [described, *(sorted(_values(source.get("fingerprint"), key)) for key in keys)]


def _same_area(old: Manifest, new: Manifest, plan: DatasetPlan) -> bool:
    polygons = plan.area and plan.area.polygons
    is_own_copy = polygons and polygons.ref.path.parent == old.path(SNAPSHOT_FOLDER)
    is_saved = plan.area is None or plan.area.is_saved_in(old.path(SNAPSHOT_FOLDER))
    has_polygons = "region" in old.header
    return old.grid == new.grid and has_polygons == bool(polygons) and bool(is_own_copy or is_saved)


def _same_labels(old: Manifest, new: Manifest, plan: DatasetPlan) -> bool:
    """Today's rules may read other features from the same files, so either may show sameness."""
    before, now = (its.extension["basis"]["labels"] for its in (old, new))
    if before.keys() != now.keys() or old.class_map != new.class_map:
        return False

    def same(key: str) -> bool:
        return sorted(_values(old.target, key)) == sorted(_values(new.target, key))

    if any(before[key]["annotated"] != now[key]["annotated"] for key in now):
        return False
    if labels_from_snapshot(plan.recipe, old):
        return True
    has_same_features = all(before[k].get("features") == now[k].get("features") for k in now)
    has_same_files = all(map(same, ("sha256", "label_field", "line", "point")))
    return (has_same_features or has_same_files) and same(HEAD_AND_TAIL) and same("all_touched")


def _values(block: Any, key: str) -> Iterator[str]:
    """Yield the values of a key, at any depth of a JSON value."""
    block = getattr(block, "data", block)
    if isinstance(block, dict):
        yield from [repr(block[key])] if key in block else ()
        block = list(block.values())
    for item in block if isinstance(block, list) else ():
        yield from _values(item, key)
