"""What a dataset records for a later update, and what that update keeps of it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ..dataset.manifest import OURS, Manifest
from ..imagery.source import Profile
from ..imagery.warp import footprint
from ..labels.classes import ClassTable
from ..labels.settings import ContinuousLabels, LabelSettings, VectorLabels
from ..recipe import Recipe
from ..settings.blocks import our_values
from ..sources.settings import Imagery
from .folder import SNAPSHOT_FOLDER

if TYPE_CHECKING:
    from .plan import Plan

INTERPOLATION_REACH = 3  # source pixels


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def basis_of(plan: Plan) -> dict[str, Any]:
    """`rules` digests what holds for every patch. The rest can change for some of them."""
    recipe, sampler, extras = plan.recipe, plan.recipe.sampler, our_values(plan.recipe.options)
    filters = sampler.max_empty_ratio, sampler.min_label_ratio, sampler.drop_unannotated
    rules = [plan.task.options_block, plan.task.ignore_index, extras, filters]
    rules += [labels.rules() for labels in plan.labels.values()]
    rules += [labels.table.class_map for labels in plan.labels.values() if "transitions" in extras]
    return {
        "rules": digest(rules),
        "anchors": digest([plan.anchors_digest, sampler.background_ratio, sampler.random_seed]),
        "area_crs": plan.area and plan.area.polygons and plan.area.polygons.crs,
        "covered": list(plan.imagery[0].covered or plan.grid.window),
        "imagery": {
            item.name: _imagery_basis(item.source.profile, block, sampler.pad_mode)
            for item, block in zip(plan.imagery, recipe.imagery, strict=True)
        },
        "labels": {key: labels.basis() for key, labels in plan.labels.items()},
    }


def continuing(recipe: Recipe, old: Manifest) -> Recipe:
    """Return the recipe with a dataset's lattice, stretch, date and class IDs."""
    sampler, earlier = recipe.sampler, old.ours["basis"]["labels"]
    if sampler.mode == "grid" and old.grid:
        origin = old.sampler.get(OURS, {}).get("origin") or old.grid.transform[2::3]
        sampler = replace(sampler, origin=sampler.origin or tuple(origin))
    blocks = {key: _numbered(block, earlier.get(key)) for key, block in recipe.label_blocks.items()}
    imagery = tuple(_dated(_stretched(block, old), old) for block in recipe.imagery)
    return replace(recipe.with_label_blocks(blocks), sampler=sampler, imagery=imagery)


def unheeded(recipe: Recipe, old: Manifest) -> Iterator[str]:
    """Warn of what an update with this recipe does not follow."""
    for block in recipe.imagery:
        before = old.ours["basis"]["imagery"].get(block.name or "image", {}).get("percentiles")
        if (
            before
            and block.stretch
            and not block.stretch.min
            and [*block.stretch.percentiles] != before
        ):
            yield "An update keeps the dataset's stretch. Other percentiles need --overwrite."
    layers = (layer for b in recipe.label_blocks.values() for layer in getattr(b, "layers", ()))
    if any(layer.path.path.parent == old.folder / SNAPSHOT_FOLDER for layer in layers):
        yield (
            "This recipe reads the dataset's own copy of its labels, because the last run used "
            "unsaved edits, a selection, a filter or OpenStreetMap. To follow the source, update "
            "with the job that names it."
        )


def _imagery_basis(profile: Profile, block: Imagery, pad_mode: str) -> dict[str, Any]:
    """A part is a file, with the pixels of the dataset that it can have a say in."""
    parts = {}
    for identity, own in profile.parts or ((profile.fingerprint, profile.grid),):
        if "warped" in profile.notes:
            window = footprint(own.crop(own.window.grown(INTERPOLATION_REACH)), profile.grid)
        else:
            window = profile.grid.window_over(own.bounds)
        parts[digest([identity, own.transform if profile.parts else None])] = list(window)
    rules = [profile.notes, profile.bands, repr(profile.nodata), block.resampling, pad_mode]
    percentiles = block.stretch and list(block.stretch.percentiles)
    return {"rules": digest(rules), "parts": parts, "percentiles": percentiles}


def _stretched(block: Imagery, old: Manifest) -> Imagery:
    limits = old.ours["sources"].get(block.name or "image", {}).get("stretch")
    bands = getattr(block, "bands", None)
    if (
        not (limits and block.stretch)
        or block.stretch.min
        or len(bands or ()) not in (0, len(limits["min"]))
    ):
        return block
    fixed = replace(block.stretch, min=tuple(limits["min"]), max=tuple(limits["max"]))
    return replace(block, stretch=fixed)


def _dated(block: Imagery, old: Manifest) -> Imagery:
    name = block.name or "image"
    prints = {source["name"]: source.get("fingerprint", {}) for source in old.head["sources"]}
    return block.dated_as(prints.get(name, {}), old.ours["sources"].get(name, {}))


def _numbered(block: LabelSettings, earlier: dict[str, Any] | None) -> LabelSettings:
    """A class that the recipe only renames keeps its ID under the new name."""
    if isinstance(block, ContinuousLabels) or not (earlier and earlier["class_map"]):
        return block
    table = ClassTable(earlier["ids"], earlier["class_map"])
    if isinstance(block, VectorLabels):
        if not block.has_classes:
            return block
        names = {value: value for value in block.classes or table.ids}
    else:
        names = {} if block.classes else dict(block.names or {})
    names |= {value: choice.name for value, choice in (block.classes or {}).items() if choice.name}
    ids = dict(table.class_map)
    for value, name in names.items():
        was = table.names.get(table.ids.get(value, 0))
        if was in ids and name not in ids and was not in names.values():
            ids[name] = ids.pop(was)
    return replace(block, class_ids=ids)
