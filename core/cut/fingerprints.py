"""What a dataset records for a later update, and what that update keeps of it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..dataset.header import Header
from ..dataset.manifest import SNAPSHOT_FOLDER, Manifest
from ..formats.json_schema import EXTENSION_KEY
from ..labels.classes import ClassTable
from ..labels.settings import ContinuousLabels, LabelSettings, VectorLabels
from ..raster.identity import part_identities
from ..raster.source import Source
from ..raster.warp import footprint
from ..recipe import Recipe
from ..settings.blocks import Block, extension_values
from ..sources.base import Imagery
from ..sources.recorded import with_recorded_settings
from .recorded_imagery import RecordedSource
from .recorded_transform import dump_transform, with_kept_transform

if TYPE_CHECKING:
    from .plan import DatasetPlan

INTERPOLATION_REACH = 3  # source pixels
EARLIER_CLASSES = "earlier_classes"  # a key of ours in the manifest
# How imagery is reached has no say in its pixels.
ACCESS_KEYS = ("path", "max_connections", "auth_id", "headers", "cache", "chunk_rows")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def basis_of(plan: DatasetPlan) -> dict[str, Any]:
    """`rules` digests what holds for every patch. The rest can change for some of them."""
    recipe, sampler, extras = (
        plan.recipe,
        plan.recipe.sampler,
        extension_values(plan.recipe.options),
    )
    filters = sampler.max_empty_ratio, sampler.min_label_ratio, sampler.drop_unannotated
    rules = [plan.task.options_block, plan.task.ignore_index, extras, filters]
    rules += [labels.rules() for labels in plan.labels.values()]
    rules += [labels.table.class_map for labels in plan.labels.values() if "transitions" in extras]
    transform = dump_transform(recipe.transform)
    rules += [transform] if transform else []
    return {
        "rules": digest(rules),
        "transform": transform,
        "anchors": digest([plan.anchors_digest, sampler.background_ratio, sampler.random_seed]),
        "area_crs": plan.area and plan.area.polygons and plan.area.polygons.crs,
        "covered": list(plan.imagery[0].covered or plan.grid.window),
        "is_grown": plan.imagery[0].covered is not None,
        "imagery": {
            item.name: _imagery_basis(item.source, block, plan)
            for item, block in zip(plan.imagery, recipe.imagery, strict=True)
        },
        "labels": {key: labels.fingerprint() for key, labels in plan.labels.items()},
    }


def new_manifest(plan: DatasetPlan, folder: Path) -> Manifest:
    """Return the manifest of a plan, as yet without patches."""
    manifest = Manifest(folder, Header(plan.manifest_head()), [])
    manifest.header[EXTENSION_KEY]["basis"]["imagery_settings"] = imagery_settings(plan, manifest)
    return manifest


def imagery_settings(plan: DatasetPlan, manifest: Manifest) -> str:
    """Digest the settings that decide the images. Files count by name, wherever they lie."""
    recipe, blocks = continuing(plan.recipe, manifest), []
    for block in recipe.imagery:
        kept = block.without_secrets()
        keys = Block(type(kept)).dump(kept, Path(recipe.folder.anchor))
        paths = keys.get("path") or []
        names = [Path(path).name for path in ([paths] if isinstance(paths, str) else paths)]
        blocks.append([names, {k: v for k, v in keys.items() if k not in ACCESS_KEYS}])
    grid = recipe.grid and Block(type(recipe.grid)).dump(recipe.grid, Path())
    area = plan.area and [plan.area.box, plan.area.box_crs]
    sampler = [recipe.sampler.edge_strategy, *_padding(plan)]
    return digest([blocks, grid, area, sampler])


def continuing(recipe: Recipe, old: Manifest) -> Recipe:
    """Return the recipe with a dataset's grid, lattice, bands, stretch, date and class IDs."""
    recipe = with_kept_transform(recipe, old)
    sampler, earlier = recipe.sampler, class_tables(old)
    if sampler.mode == "grid":
        sampler = replace(sampler, origin=sampler.origin or origin_of(old))
    blocks = {key: _numbered(block, earlier.get(key)) for key, block in recipe.label_blocks.items()}
    imagery, grid = with_recorded_settings(recipe.imagery, recipe.grid, old)
    imagery = tuple(_dated(_stretched(block, old), old) for block in imagery)
    return replace(recipe.with_label_blocks(blocks), sampler=sampler, imagery=imagery, grid=grid)


def class_tables(old: Manifest) -> dict[str, Any]:
    """Return the last class table of each label set, also if a run has since had no class field."""
    bases = old.extension["basis"]["labels"].items()
    tables = {
        key: {k: its[k] for k in ("ids", "class_map")} for key, its in bases if its["class_map"]
    }
    return {**old.extension.get(EARLIER_CLASSES, {}), **tables}


def origin_of(old: Manifest) -> tuple[float, ...] | None:
    """Return a corner of a dataset's lattice, if it has one."""
    if not (old.grid and old.sampler.get("mode") == "grid"):
        return None
    return tuple(old.sampler.get(EXTENSION_KEY, {}).get("origin") or old.grid.transform[2::3])


def unheeded(recipe: Recipe, old: Manifest) -> Iterator[str]:
    """Warn of what an update with this recipe does not follow."""
    if labels_from_snapshot(recipe, old):
        yield (
            "This recipe reads the dataset's own copy of its labels, because the last run used "
            "unsaved edits, a selection, a filter or OpenStreetMap. To follow the source, update "
            "with the job that names it."
        )


def labels_from_snapshot(recipe: Recipe, old: Manifest) -> list[str]:
    """Return the keys of the label blocks that read a dataset's own copy."""
    own = old.folder / SNAPSHOT_FOLDER
    return [
        key
        for key, block in recipe.label_blocks.items()
        if any(layer.path.path.parent == own for layer in getattr(block, "layers", ()))
    ]


def _imagery_basis(source: Source, block: Imagery, plan: DatasetPlan) -> dict[str, Any]:
    """A part is a file, with the pixels of the dataset that it can have a say in."""
    if isinstance(source, RecordedSource):
        return source.basis
    profile, parts, margin = source.profile, {}, plan.recipe.sampler.patch_size
    shown = profile.grid.crop(profile.grid.window.padded(margin))  # patches reach past the area
    for identity, own in part_identities(profile, margin):
        if "warped" in profile.notes:
            reach = own.crop(own.window.padded(INTERPOLATION_REACH))
            window = footprint(reach, shown).shifted(-margin, -margin)
        else:
            window = profile.grid.window_covering(own.bounds)
        parts[digest([identity, own.transform if profile.parts else None])] = list(window)
    rules = [profile.notes, profile.bands, repr(profile.nodata), block.resampling, *_padding(plan)]
    percentiles = block.stretch and list(block.stretch.percentiles)
    return {"rules": digest(rules), "parts": parts, "percentiles": percentiles}


def _padding(plan: DatasetPlan) -> list[Any]:
    """Without an ignore value, a patch shows no imagery beyond the area."""
    blocks = plan.recipe.label_blocks.values()
    return [plan.recipe.sampler.pad_mode, all(getattr(b, "ignore_index", True) for b in blocks)]


def _stretched(block: Imagery, old: Manifest) -> Imagery:
    """Give a block the dataset's limits, unless it asks for others or for other percentiles."""
    name, stretch = block.name or "image", block.stretch
    limits = old.extension["sources"].get(name, {}).get("stretch")
    percentiles = old.extension["basis"]["imagery"].get(name, {}).get("percentiles")
    if not (limits and stretch) or stretch.min or list(stretch.percentiles) != percentiles:
        return block
    if len(getattr(block, "bands", None) or ()) not in (0, len(limits["min"])):
        return block
    fixed = replace(stretch, min=tuple(limits["min"]), max=tuple(limits["max"]))
    return replace(block, stretch=fixed)


def _dated(block: Imagery, old: Manifest) -> Imagery:
    name = block.name or "image"
    prints = {source["name"]: source.get("fingerprint", {}) for source in old.header["sources"]}
    return block.with_recorded_date(prints.get(name, {}), old.extension["sources"].get(name, {}))


def _numbered(block: LabelSettings, earlier: dict[str, Any] | None) -> LabelSettings:
    """A class that the recipe only renames keeps its ID under the new name."""
    if isinstance(block, ContinuousLabels) or not (earlier and earlier["class_map"]):
        return block
    table = ClassTable(earlier["ids"], earlier["class_map"])
    if isinstance(block, VectorLabels):
        if not block.has_classes:
            return block
        given = {} if block.classes else block.names or {}
        names = {value: given.get(value, value) for value in block.classes or table.ids}
    else:
        names = {} if block.classes else dict(block.names or {})
    names |= {value: choice.name for value, choice in (block.classes or {}).items() if choice.name}
    ids = dict(table.class_map)
    for value, name in names.items():
        was = table.names.get(table.ids.get(value, 0))
        if was in ids and name not in ids and was not in names.values():
            ids[name] = ids.pop(was)
    return replace(block, class_ids=ids)
