"""Planning a job for a folder that may already hold a dataset.

To pin a recipe is to write into it what the dataset's first run chose, such as the grid and the
class IDs. `old` is that dataset's manifest.
"""

from __future__ import annotations

from dataclasses import replace

from ..dataset.manifest import Manifest
from ..errors import PatchmillError
from ..host import Host
from ..recipe import OVERWRITE, UPDATES, Recipe
from ..sources.aligned import AlignedSource
from ..sources.recorded import with_recorded_values
from . import legacy
from .fingerprints import imagery_settings_digest
from .inputs import is_imagery_missing, snapshot_label_keys
from .pinning import (
    patch_origin,
    pin_random_positions,
    pin_recipe,
    pin_stac_layers,
    recorded_imagery,
)
from .plan import DatasetPlan, make_plan
from .recorded_transform import pin_transform

READS_SNAPSHOT_WARNING = (
    "This recipe reads the dataset's own copy of its labels, because the last run used "
    "unsaved edits, a selection, a filter or OpenStreetMap. To follow the source, update "
    "with the job that names it."
)


def plan_run(recipe: Recipe, host: Host, if_exists: str) -> DatasetPlan:
    """Plan a job. If the dataset is to be updated, or ever was, the recipe is pinned to it."""
    old = None if if_exists == OVERWRITE else Manifest.load_if_exists(recipe.folder)
    if old:
        recipe = replace(recipe, imagery=with_recorded_values(recipe.imagery, old))
    if old and can_update(old) and if_exists in UPDATES:
        plan = plan_update(recipe, old, host)
    elif old and old.extension.fingerprints and (old.extension.updated or old.is_legacy):
        plan = _plan_pinned(pin_recipe(recipe, old), old, host)
    else:
        return make_plan(pin_stac_layers(pin_transform(recipe, old), old), host)
    if snapshot_label_keys(recipe, old):
        plan.report.warn(READS_SNAPSHOT_WARNING)
    if old.is_legacy and (warning := legacy.old_defaults_warning(recipe)):
        plan.report.warn(warning)
    return plan


def plan_update(recipe: Recipe, old: Manifest, host: Host) -> DatasetPlan:
    """Plan an update. If the imagery's files are missing, use the manifest's description."""
    recipe = pin_recipe(recipe, old)
    try:
        return _plan_pinned(recipe, old, host)
    except PatchmillError as error:
        plan = _plan_offline(recipe, old, host, str(error)) if error.subject == "imagery" else None
        if plan is None:
            raise
        plan.report.warn(
            "The imagery was not read, and the patches keep their images. " + str(error)
        )
        return plan


def can_update(old: Manifest) -> bool:
    """Return whether a dataset has fingerprints, and is finished or in a stopped update."""
    return bool(old.extension.fingerprints) and (old.complete or old.extension.updating)


def _plan_offline(recipe: Recipe, old: Manifest, host: Host, problem: str) -> DatasetPlan | None:
    """Plan without the imagery. Return None unless the recipe would give the same images."""
    digest = old.extension.fingerprints.imagery_settings
    is_missing = any(is_imagery_missing(block, recipe) for block in recipe.imagery)
    names = [block.name or "image" for block in recipe.imagery]
    has_same_sources = names == [source.name for source in old.sources]
    if not (is_missing and digest and has_same_sources):
        return None
    plan = _plan_pinned(recipe, old, host, recorded_imagery(old, problem))
    if imagery_settings_digest(plan, old) != digest or recipe.sampler.origin != patch_origin(old):
        return None
    # This digest cannot be computed without the files, so copy the recorded one.
    plan.input_digests["imagery"] = old.extension.input_digests.get("imagery", "")
    return plan


def _plan_pinned(
    recipe: Recipe, old: Manifest, host: Host, imagery: list[AlignedSource] | None = None
) -> DatasetPlan:
    """Plan a pinned recipe. Random positions can be pinned only once the grid is known."""
    plan = make_plan(recipe, host, imagery)
    sampler = pin_random_positions(plan.recipe.sampler, plan.grid, old)
    if sampler == plan.recipe.sampler:
        return plan
    pinned_plan = make_plan(replace(recipe, sampler=sampler), host, plan.imagery)
    for warning in plan.report.warnings:  # only the first plan opened the imagery
        pinned_plan.report.warn(warning)
    return pinned_plan
