"""The plan for a job, given what its folder already holds."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ..dataset.manifest import MANIFEST_NAME, Manifest
from ..errors import PatchmillError
from ..host import Host
from ..recipe import OVERWRITE, UPDATES, Recipe
from . import legacy, staging
from .fingerprints import continuing, imagery_settings, origin_of, unheeded
from .input_files import is_absent
from .pinning import with_kept_positions
from .plan import DatasetPlan, make_plan
from .recorded_imagery import recorded_imagery
from .recorded_transform import with_kept_transform


def plan_for(recipe: Recipe, host: Host, if_exists: str) -> DatasetPlan:
    """Plan a job. A dataset that is or was updated keeps its lattice, stretch and class IDs."""
    old = None if if_exists == OVERWRITE else existing(recipe.folder)
    is_update = if_exists in UPDATES
    if old and takes_update(old) and is_update:
        plan = update_plan(recipe, old, host)
    elif old and "basis" in old.extension and (staging.UPDATED in old.extension or old.is_legacy):
        plan = _continued(continuing(recipe, old), old, host)
    else:
        return make_plan(with_kept_transform(recipe, old), host)
    for warning in unheeded(recipe, old):
        plan.report.warn(warning)
    for warning in legacy.stated_old_defaults(recipe) if old.is_legacy else ():
        plan.report.warn(warning)
    return plan


def update_plan(recipe: Recipe, old: Manifest, host: Host) -> DatasetPlan:
    """Plan an update, from the manifest's description of the imagery if that is out of reach."""
    recipe = continuing(recipe, old)
    try:
        return _continued(recipe, old, host)
    except PatchmillError as error:
        is_out_of_reach = any(is_absent(block, recipe) for block in recipe.imagery)
        names = [block.name or "image" for block in recipe.imagery]
        recorded = old.extension["basis"].get("imagery_settings")
        if not (error.subject == "imagery" and is_out_of_reach and recorded):
            raise
        if names != [source["name"] for source in old.sources]:
            raise
        plan = _continued(recipe, old, host, str(error))
        if imagery_settings(plan, old) != recorded or recipe.sampler.origin != origin_of(old):
            raise
        plan.inputs["imagery"] = old.extension["inputs"]["imagery"]  # only the files could give it
        plan.report.warn(f"The imagery was not read, and the patches keep their images. {error}")
        return plan


def existing(folder: Path) -> Manifest | None:
    return Manifest.load(folder) if (folder / MANIFEST_NAME).exists() else None


def takes_update(old: Manifest) -> bool:
    return "basis" in old.extension and (old.complete or staging.UPDATING in old.extension)


def _continued(
    recipe: Recipe, old: Manifest, host: Host, problem: str | None = None
) -> DatasetPlan:
    plan = make_plan(recipe, host, None if problem is None else recorded_imagery(old, problem))
    sampler = with_kept_positions(plan.recipe.sampler, plan.grid, old)
    if sampler == plan.recipe.sampler:
        return plan
    again = make_plan(replace(recipe, sampler=sampler), host, plan.imagery)
    for warning in plan.report.warnings:  # those of opening the imagery are only here
        again.report.warn(warning)
    return again
