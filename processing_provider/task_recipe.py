"""From the parameters of a task algorithm to a recipe."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path

from ..core.dataset.settings import Sampler, Writer
from ..core.errors import RecipeError, concerning, listing
from ..core.recipe import Recipe, parse_recipe
from ..core.sources.settings import Region, TargetGrid
from ..core.splits.settings import SplitSettings
from ..core.tasks.registry import TASKS
from .features import crs_text
from .host import QgisHost
from .imagery_keys import choose_zooms, fit_to_file, imagery_keys
from .label_keys import label_keys
from .layers import Keys, extent_of, vector_path
from .other_settings import merged, other_settings
from .parameters import Given
from .project import FOLLOW, WAYS
from .task_inputs import NO_SPLIT

WHOLE = {"path", "type"}  # a block with one of these keys is imagery by itself


def task_recipe(task: str, given: Given, host: QgisHost, own_keys: Keys) -> Callable[[], Recipe]:
    """Read the layers now, and return the rest, which opens files and may run on any thread.

    `own_keys` go into the task's block. Relative paths start from the working folder.
    """
    extra = _other_settings(given, task)
    folder = Path(given.read("FileOutput", "OUTPUT")).expanduser().absolute()
    split = split_keys(given, host)
    host.hold_project(given.context, _way(given))
    keys: Keys = {
        "task": task,
        "sampler": given.keys(Sampler)
        | ({"random_seed": split["seed"]} if "seed" in split else {}),
        "writer": given.keys(Writer) | {"staging_dir": str(folder)},
        "split": None if split.get("strategy") == NO_SPLIT else split,
        task: given.keys(TASKS[task]) | own_keys,
    }
    if given.text("COMBINE") == "stacked" and given.has("MORE_IMAGERY"):
        keys["writer"]["stack_sources"] = True

    # One block in SETTINGS applies to every source, and to the labels both before and after.
    with concerning("imagery"):
        sources = imagery_keys(given, task)
    if isinstance(block := extra.get("imagery"), dict) and (sources or not block.keys() & WHOLE):
        sources = [merged(source, block) for source in sources]
        del extra["imagery"]
    if "imagery" not in extra and not sources:
        raise RecipeError("Choose the imagery: IMAGERY, or IMAGERY_PATH for a folder of tiles.")
    grid, typed = given.keys(TargetGrid) | _target_crs(given), extra.get("imagery") or []
    with concerning("imagery"):
        choose_zooms(sources, grid, given)
        host.hold_imagery(sources + (typed if isinstance(typed, list) else [typed]), given.context)
    keys["grid"] = grid or None
    with concerning("region"):
        keys["region"] = _region(given, host)
    with concerning("labels"):
        before, after = (label_keys(given, host, task, suffix) for suffix in ("", "_AFTER"))
    if before and after:
        for_labels = extra.pop("labels", None) or {}
        keys[task] |= {"before": merged(before, for_labels), "after": merged(after, for_labels)}
    elif after:
        raise RecipeError("Labels after need labels before: LABELS or LABEL_RASTER.")
    else:
        keys["labels"] = before
    return partial(_recipe, keys, sources, extra, folder, host)


def split_keys(given: Given, host: QgisHost) -> Keys:
    keys = given.keys(SplitSettings)
    if given.has("SPLIT_POLYGONS"):
        host.hold_project(given.context)
        with concerning("split"):
            keys["path"] = vector_path(given, "SPLIT_POLYGONS", host)
        keys |= {"field": given.text("SPLIT_FIELD")} if given.has("SPLIT_FIELD") else {}
    return keys


def _recipe(keys: Keys, sources: list[Keys], extra: Keys, folder: Path, host: QgisHost) -> Recipe:
    image_format, sources = merged(keys, extra)["writer"].get("image_format"), deepcopy(sources)
    with concerning("imagery"):
        crs_names = [
            fit_to_file(source, folder, image_format, host, is_further=n > 0)
            for n, source in enumerate(sources)
        ]
    keys = keys | {"imagery": sources[0] if len(sources) == 1 else sources}
    if sources and (keys["region"] or {}).get("crs", "") is None:
        keys["region"] = keys["region"] | {"crs": crs_names[0]}
    return parse_recipe(merged(keys, extra), Path.cwd())


def _way(given: Given) -> str:
    way = str(given.values["TRANSFORM"]) if given.has("TRANSFORM") else FOLLOW
    if way not in WAYS:
        raise RecipeError(f"TRANSFORM is one of {listing(WAYS)}, not '{way}'.")
    return way


def _other_settings(given: Given, task: str) -> Keys:
    extra = other_settings(given)
    if not isinstance(extra, dict) or not isinstance(extra.get("writer", {}), dict):
        raise RecipeError("SETTINGS takes blocks of a recipe, such as {sampler: {stride: 128}}.")
    if extra.get("task", task) != task:
        raise RecipeError(f"SETTINGS cannot change the task. Run patchmill:{extra['task']}.")
    return extra


def _target_crs(given: Given) -> Keys:
    if not given.has("TARGET_CRS"):
        return {}
    crs, value = crs_text(given.read("Crs", "TARGET_CRS")), given.values["TARGET_CRS"]
    if crs is None and isinstance(value, str | int):
        raise RecipeError(f"TARGET_CRS: '{value}' is no known CRS. Write it like EPSG:32631.")
    return {"crs": crs} if crs else {}


def _region(given: Given, host: QgisHost) -> Keys | None:
    chosen = given.at_most_one("AOI", "EXTENT")
    if chosen == "AOI":
        return given.keys(Region) | {
            "path": vector_path(given, chosen, host),
            "name_field": given.text("AOI_NAME_FIELD"),
        }
    if chosen is None:
        return None
    edges, crs = extent_of(given, chosen)
    keys = dict(zip(("west", "south", "east", "north"), edges, strict=True))
    return keys | {"crs": crs}
