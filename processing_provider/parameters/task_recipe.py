"""From the parameters of a task algorithm to a recipe."""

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

SOURCE_KEYS = {"path", "type"}  # a block with one of these keys is imagery by itself


def task_recipe(
    task: str, given: ParameterValues, host: QgisHost, own_keys: Keys
) -> Callable[[], Recipe]:
    """Read the layers now, and return the rest, which opens files and may run on any thread.

    `own_keys` go into the task's block. Relative paths start from the working folder.
    """
    extra = _checked_overrides(given, task)
    folder = Path(given.read("FileOutput", "OUTPUT")).expanduser().absolute()
    split = split_keys(given, host)
    host.capture_project(given.context, _transform_mode(given))
    keys: Keys = {
        "task": task,
        "sampler": given.recipe_keys(Sampler)
        | ({"random_seed": split["seed"]} if "seed" in split else {}),
        "writer": given.recipe_keys(Writer) | {"staging_dir": str(folder)},
        "split": None if split.get("strategy") == NO_SPLIT else split,
        task: given.recipe_keys(TASKS[task]) | own_keys,
    }
    if given.text("COMBINE") == "stacked" and given.has("MORE_IMAGERY"):
        keys["writer"]["stack_sources"] = True

    # One block in SETTINGS applies to every source, and to the labels both before and after.
    with error_subject("imagery"):
        sources = imagery_keys(given, task)
    if isinstance(block := extra.get("imagery"), dict) and (
        sources or not block.keys() & SOURCE_KEYS
    ):
        sources = [deep_merge(source, block) for source in sources]
        del extra["imagery"]
    if "imagery" not in extra and not sources:
        raise RecipeError("Choose the imagery: IMAGERY, or IMAGERY_PATH for a folder of tiles.")
    grid, typed = given.recipe_keys(TargetGrid) | _target_crs(given), extra.get("imagery") or []
    with error_subject("imagery"):
        choose_zooms(sources, grid, given)
        host.capture_imagery(
            sources + (typed if isinstance(typed, list) else [typed]), given.context
        )
    keys["grid"] = grid or None
    with error_subject("region"):
        keys["region"] = _region(given, host)
    with error_subject("labels"):
        before, after = (label_keys(given, host, task, suffix) for suffix in ("", "_AFTER"))
    if before and after:
        for_labels = extra.pop("labels", None) or {}
        keys[task] |= {
            "before": deep_merge(before, for_labels),
            "after": deep_merge(after, for_labels),
        }
    elif after:
        raise RecipeError("Labels after need labels before: LABELS or LABEL_RASTER.")
    else:
        keys["labels"] = before
    return partial(_finish_recipe, keys, sources, extra, folder, host)


def split_keys(given: ParameterValues, host: QgisHost) -> Keys:
    keys = given.recipe_keys(SplitSettings)
    if given.has("SPLIT_POLYGONS"):
        host.capture_project(given.context)
        with error_subject("split"):
            keys["path"] = vector_path(given, "SPLIT_POLYGONS", host)
        keys |= {"field": given.text("SPLIT_FIELD")} if given.has("SPLIT_FIELD") else {}
    return keys


def _finish_recipe(
    keys: Keys, sources: list[Keys], extra: Keys, folder: Path, host: QgisHost
) -> Recipe:
    image_format, sources = deep_merge(keys, extra)["writer"].get("image_format"), deepcopy(sources)
    with error_subject("imagery"):
        crs_names = [
            adapt_to_source(source, folder, image_format, host, is_secondary=n > 0)
            for n, source in enumerate(sources)
        ]
    keys = keys | {"imagery": sources[0] if len(sources) == 1 else sources}
    if sources and (keys["region"] or {}).get("crs", "") is None:
        keys["region"] = keys["region"] | {"crs": crs_names[0]}
    return parse_recipe(deep_merge(keys, extra), Path.cwd())


def _transform_mode(given: ParameterValues) -> str:
    way = str(given.raw["TRANSFORM"]) if given.has("TRANSFORM") else FOLLOW_PROJECT
    if way not in TRANSFORM_MODES:
        raise RecipeError(f"TRANSFORM is one of {join_names(TRANSFORM_MODES)}, not '{way}'.")
    return way


def _checked_overrides(given: ParameterValues, task: str) -> Keys:
    extra = settings_overrides(given)
    if not isinstance(extra, dict) or not isinstance(extra.get("writer", {}), dict):
        raise RecipeError("SETTINGS takes blocks of a recipe, such as {sampler: {stride: 128}}.")
    if extra.get("task", task) != task:
        raise RecipeError(f"SETTINGS cannot change the task. Run patchmill:{extra['task']}.")
    return extra


def _target_crs(given: ParameterValues) -> Keys:
    if not given.has("TARGET_CRS"):
        return {}
    crs, value = crs_to_string(given.read("Crs", "TARGET_CRS")), given.raw["TARGET_CRS"]
    if crs is None and isinstance(value, str | int):
        raise RecipeError(f"TARGET_CRS: '{value}' is no known CRS. Write it like EPSG:32631.")
    return {"crs": crs} if crs else {}


def _region(given: ParameterValues, host: QgisHost) -> Keys | None:
    chosen = given.at_most_one("AOI", "EXTENT")
    if chosen == "AOI":
        return given.recipe_keys(Region) | {
            "path": vector_path(given, chosen, host),
            "name_field": given.text("AOI_NAME_FIELD"),
        }
    if chosen is None:
        return None
    edges, crs = extent_parameter(given, chosen)
    keys = dict(zip(("west", "south", "east", "north"), edges, strict=True))
    return keys | {"crs": crs}
