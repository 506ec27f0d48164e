"""Builds a recipe from the parameters of a task algorithm."""

import re
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...core.dataset.settings import Sampler, Writer
from ...core.errors import RecipeError, error_subject
from ...core.net.urls import REMOTE
from ...core.recipe import Recipe, parse_recipe
from ...core.sources.settings import Region, TargetGrid
from ...core.splits.settings import SplitSettings
from ...core.tasks.change import Transition
from ...core.tasks.registry import TASKS
from ...core.vector.site_settings import FILE_SITES
from ..bridge.features import crs_to_string
from ..host import QgisHost
from .base import AUTO, Keys, ParameterValues, as_list, deep_merge
from .imagery_keys import adapt_to_source, choose_zooms, imagery_keys, with_collections
from .label_keys import label_block
from .layers import extent_parameter, vector_path
from .required import NO_IMAGERY
from .sites import site_keys
from .task_inputs import AS_SITES, DEFAULT_PATCH_SIZE, NO_SPLIT

SOURCE_KEYS = {"path", "type"}  # a block with one of these keys defines its own source


def task_recipe(task: str, params: ParameterValues, host: QgisHost) -> Callable[[], Recipe]:
    """Read the layers, and return a function that finishes the recipe on any thread.

    Relative paths are resolved against the working directory.
    """
    overrides = _checked_overrides(params, task)
    split = split_keys(params, host)
    host.capture_project(params.context, params.choice("TRANSFORM"))
    keys: Keys = {
        "task": task,
        "sampler": {"patch_size": DEFAULT_PATCH_SIZE} | params.recipe_keys(Sampler),
        "writer": params.recipe_keys(Writer),
        "split": None if split.get("strategy") == NO_SPLIT else split,
        task: params.recipe_keys(TASKS[task].options_class),
    }
    if "seed" in split:
        keys["sampler"]["random_seed"] = split["seed"]
    if transition := params.recipe_keys(Transition):
        keys[task]["transitions"] = [transition]
    if params.text("COMBINE") == "stacked" and params.has("MORE_IMAGERY"):
        keys["writer"]["stack_sources"] = True

    # One block in SETTINGS applies to every source, and to the labels both before and after.
    with error_subject("imagery"):
        sources = imagery_keys(params, task)
    override = overrides.get("imagery")
    is_shared_block = isinstance(override, dict) and (sources or not override.keys() & SOURCE_KEYS)
    if is_shared_block:
        _check_no_shared_mask(overrides["imagery"], task)
        sources = [deep_merge(source, override) for source in sources]
        del overrides["imagery"]
    if "imagery" not in overrides and not sources:
        raise RecipeError(NO_IMAGERY)
    folder = params.output_path(_dataset_name(sources, task))
    keys["writer"]["staging_dir"] = str(folder)
    if params.has("MORE_COLLECTIONS"):
        sources = with_collections(sources, params)
        keys["writer"]["stack_sources"] = params.text("COMBINE") != "separate"
    grid = params.recipe_keys(TargetGrid) | _target_crs(params)
    override_sources = as_list(overrides.get("imagery") or [])
    with error_subject("imagery"):
        choose_zooms(sources, grid, params)
        host.capture_imagery(sources + override_sources, params.context)
    keys["grid"] = grid or None
    with error_subject("region"):
        keys["region"] = _region(params, host)
    keys["sites"] = _sites(params, host)
    with error_subject("labels"):
        before, after = (label_block(params, host, task, suffix) for suffix in ("", "_AFTER"))
    if before and after:
        label_overrides = overrides.pop("labels", None) or {}
        keys[task]["before"] = deep_merge(before, label_overrides)
        keys[task]["after"] = deep_merge(after, label_overrides)
    elif after:
        raise RecipeError("Labels after need labels before: LABELS or LABEL_RASTER.")
    else:
        keys["labels"] = before
    return _with_site_steps(
        partial(_finish_recipe, keys, sources, overrides, folder, host), params, host
    )


def _with_site_steps(
    build: Callable[[], Recipe], params: ParameterValues, host: QgisHost
) -> Callable[[], Recipe]:
    """Extend `build` to find the sites and fit the patch size, unless parameters set those."""
    is_automatic, if_exists = params.choice("FILES_AS") == AUTO, params.choice("IF_EXISTS")
    sampler = params.overrides().get("sampler")
    has_size = params.has("PATCH_SIZE") or (isinstance(sampler, dict) and "patch_size" in sampler)

    def finish() -> Recipe:
        from ...core.sites.plan import fit_patch_size

        recipe = _with_sites_if_apart(build(), host) if is_automatic else build()
        fits_sites = recipe.has_sites and not has_size
        return fit_patch_size(recipe, host, if_exists) if fits_sites else recipe

    return finish


def _dataset_name(sources: list[Keys], task: str) -> str:
    """Return a name such as ortho_segmentation, after the first imagery if that is a local one."""
    path = str(as_list(sources[0].get("path", ""))[0]) if sources else ""
    words = [] if REMOTE.search(path) else re.findall(r"[\w-]+", Path(path).stem)
    return "_".join([*words, task])


def _sites(params: ParameterValues, host: QgisHost) -> Keys | str | None:
    if params.choice("FILES_AS") != AS_SITES:
        return site_keys(params, host)
    if site_keys(params, host):
        raise RecipeError("Give either SITES or FILES_AS=sites, not both.")
    return FILE_SITES


def _with_sites_if_apart(recipe: Recipe, host: QgisHost) -> Recipe:
    """Make each file a site if the files are no mosaic, or the output is a collection already."""
    from ...core.dataset.manifest import is_collection
    from ...core.sites.detection import files_lie_apart

    first, folder = recipe.imagery[0], recipe.folder
    if recipe.sites or not first.can_be_mosaic:
        return recipe
    with error_subject("imagery"):
        has_sites = is_collection(folder) or files_lie_apart(first, folder, host)
    return replace(recipe, sites=FILE_SITES) if has_sites else recipe


def _check_no_shared_mask(imagery: Keys, task: str) -> None:
    quality = imagery.get("quality")
    if TASKS[task].source_names and isinstance(quality, dict) and quality.get("path"):
        raise RecipeError(
            "One quality file cannot mask the clouds of both dates. Use a band of each image as "
            "its mask, or a recipe in which each source has its own quality.path."
        )


def split_keys(params: ParameterValues, host: QgisHost) -> Keys:
    keys = params.recipe_keys(SplitSettings)
    if params.has("SPLIT_POLYGONS"):
        host.capture_project(params.context)
        with error_subject("split"):
            keys["path"] = vector_path(params, "SPLIT_POLYGONS", host)
        keys |= {"field": params.text("SPLIT_FIELD")} if params.has("SPLIT_FIELD") else {}
    return keys


def _finish_recipe(
    keys: Keys, sources: list[Keys], overrides: Keys, folder: Path, host: QgisHost
) -> Recipe:
    image_format = deep_merge(keys, overrides)["writer"].get("image_format")
    sources = deepcopy(sources)
    with error_subject("imagery"):
        crs_names = [
            adapt_to_source(source, folder, image_format, host, is_secondary=n > 0)
            for n, source in enumerate(sources)
        ]
    keys = keys | {"imagery": sources[0] if len(sources) == 1 else sources}
    extent_lacks_crs = (keys["region"] or {}).get("crs", "") is None
    if sources and extent_lacks_crs:
        keys["region"] = keys["region"] | {"crs": crs_names[0]}
    return parse_recipe(deep_merge(keys, overrides), Path.cwd())


def _checked_overrides(params: ParameterValues, task: str) -> Keys:
    overrides = params.overrides()
    if not isinstance(overrides, dict) or not isinstance(overrides.get("writer", {}), dict):
        raise RecipeError("SETTINGS takes blocks of a recipe, such as {sampler: {stride: 128}}.")
    if overrides.get("task", task) != task:
        raise RecipeError(f"SETTINGS cannot change the task. Run patchmill:{overrides['task']}.")
    return overrides


def _target_crs(params: ParameterValues) -> Keys:
    if not params.has("TARGET_CRS"):
        return {}
    crs, value = crs_to_string(params.read("Crs", "TARGET_CRS")), params.raw["TARGET_CRS"]
    if crs is None and isinstance(value, str | int):
        raise RecipeError(f"TARGET_CRS: '{value}' is not a known CRS. Write it like EPSG:32631.")
    return {"crs": crs} if crs else {}


def _region(params: ParameterValues, host: QgisHost) -> Keys | None:
    name = params.at_most_one("AOI", "EXTENT")
    if name is None:
        return None
    if name == "AOI":
        path, name_field = vector_path(params, name, host), params.text("AOI_NAME_FIELD")
        return params.recipe_keys(Region) | {"path": path, "name_field": name_field}
    (west, south, east, north), crs = extent_parameter(params, name)
    return {"west": west, "south": south, "east": east, "north": north, "crs": crs}
