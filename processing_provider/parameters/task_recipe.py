"""Builds a recipe from the parameters of a task algorithm."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path

from ...core.dataset.settings import Sampler, Writer
from ...core.errors import RecipeError, error_subject, join_names
from ...core.recipe import Recipe, parse_recipe
from ...core.sources.settings import Region, TargetGrid
from ...core.splits.settings import SplitSettings
from ...core.tasks.registry import TASKS
from ..bridge.features import crs_to_string
from ..bridge.project import FOLLOW_PROJECT, TRANSFORM_MODES
from ..host import QgisHost
from .base import ParameterValues, deep_merge, settings_overrides
from .imagery_keys import adapt_to_source, choose_zooms, imagery_keys
from .label_keys import label_keys
from .layers import Keys, extent_parameter, vector_path
from .task_inputs import NO_SPLIT

SOURCE_KEYS = {"path", "type"}  # a block with one of these keys defines its own source


def task_recipe(
    task: str, params: ParameterValues, host: QgisHost, task_keys: Keys
) -> Callable[[], Recipe]:
    """Read the layers, and return a function that finishes the recipe on any thread.

    `task_keys` go into the task's block. Relative paths start from the working folder.
    """
    overrides = _checked_overrides(params, task)
    folder = Path(params.read("FileOutput", "OUTPUT")).expanduser().absolute()
    split = split_keys(params, host)
    host.capture_project(params.context, _transform_mode(params))
    keys: Keys = {
        "task": task,
        "sampler": params.recipe_keys(Sampler)
        | ({"random_seed": split["seed"]} if "seed" in split else {}),
        "writer": params.recipe_keys(Writer) | {"staging_dir": str(folder)},
        "split": None if split.get("strategy") == NO_SPLIT else split,
        task: params.recipe_keys(TASKS[task].options_class) | task_keys,
    }
    if params.text("COMBINE") == "stacked" and params.has("MORE_IMAGERY"):
        keys["writer"]["stack_sources"] = True

    # One block in SETTINGS applies to every source, and to the labels both before and after.
    with error_subject("imagery"):
        sources = imagery_keys(params, task)
    if isinstance(block := overrides.get("imagery"), dict) and (
        sources or not block.keys() & SOURCE_KEYS
    ):
        sources = [deep_merge(source, block) for source in sources]
        del overrides["imagery"]
    if "imagery" not in overrides and not sources:
        raise RecipeError("Choose the imagery: IMAGERY, or IMAGERY_PATH for a folder of tiles.")
    grid, imagery_overrides = (
        params.recipe_keys(TargetGrid) | _target_crs(params),
        overrides.get("imagery") or [],
    )
    with error_subject("imagery"):
        choose_zooms(sources, grid, params)
        host.capture_imagery(
            sources
            + (imagery_overrides if isinstance(imagery_overrides, list) else [imagery_overrides]),
            params.context,
        )
    keys["grid"] = grid or None
    with error_subject("region"):
        keys["region"] = _region(params, host)
    with error_subject("labels"):
        before, after = (label_keys(params, host, task, suffix) for suffix in ("", "_AFTER"))
    if before and after:
        for_labels = overrides.pop("labels", None) or {}
        keys[task] |= {
            "before": deep_merge(before, for_labels),
            "after": deep_merge(after, for_labels),
        }
    elif after:
        raise RecipeError("Labels after need labels before: LABELS or LABEL_RASTER.")
    else:
        keys["labels"] = before
    return partial(_finish_recipe, keys, sources, overrides, folder, host)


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
    image_format, sources = (
        deep_merge(keys, overrides)["writer"].get("image_format"),
        deepcopy(sources),
    )
    with error_subject("imagery"):
        crs_names = [
            adapt_to_source(source, folder, image_format, host, is_secondary=n > 0)
            for n, source in enumerate(sources)
        ]
    keys = keys | {"imagery": sources[0] if len(sources) == 1 else sources}
    if sources and (keys["region"] or {}).get("crs", "") is None:
        keys["region"] = keys["region"] | {"crs": crs_names[0]}
    return parse_recipe(deep_merge(keys, overrides), Path.cwd())


def _transform_mode(params: ParameterValues) -> str:
    mode = str(params.raw["TRANSFORM"]) if params.has("TRANSFORM") else FOLLOW_PROJECT
    if mode not in TRANSFORM_MODES:
        raise RecipeError(f"TRANSFORM is one of {join_names(TRANSFORM_MODES)}, not '{mode}'.")
    return mode


def _checked_overrides(params: ParameterValues, task: str) -> Keys:
    overrides = settings_overrides(params)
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
        raise RecipeError(f"TARGET_CRS: '{value}' is no known CRS. Write it like EPSG:32631.")
    return {"crs": crs} if crs else {}


def _region(params: ParameterValues, host: QgisHost) -> Keys | None:
    chosen = params.at_most_one("AOI", "EXTENT")
    if chosen == "AOI":
        return params.recipe_keys(Region) | {
            "path": vector_path(params, chosen, host),
            "name_field": params.text("AOI_NAME_FIELD"),
        }
    if chosen is None:
        return None
    edges, crs = extent_parameter(params, chosen)
    keys = dict(zip(("west", "south", "east", "north"), edges, strict=True))
    return keys | {"crs": crs}
