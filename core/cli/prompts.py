"""The prompts of an interactive `patchmill init`."""

from pathlib import Path
from typing import Any

import click

from ..dataset.settings import MAX_PATCH_SIZE
from ..recipe import parse_recipe
from ..settings.kinds import LocalPath
from ..settings.yaml_text import to_yaml
from ..tasks.registry import TASKS
from ..vector.files import RASTER_SUFFIXES

IMAGERY_HINT = "(a raster, folder or glob)"


def prompt_for_recipe(default_task: str, folder: Path) -> str:
    """Return the text of a recipe that will be saved in `folder`."""

    def ask_path(question: str, default: str | None = None) -> str:
        # A file dragged into a terminal arrives in quotes.
        answer = click.prompt(question, default, show_default=bool(default)).strip(" '\"")
        is_relative = answer and not Path(answer).expanduser().is_absolute()
        return LocalPath().dump(Path(answer).absolute(), folder) if is_relative else answer

    task = click.prompt("Task", default_task, type=click.Choice(list(TASKS)))
    keys: dict[str, Any] = {"task": task}
    sources = [
        {"type": "geotiff", "name": name, "path": ask_path(f"Imagery {name} {IMAGERY_HINT}")}
        for name in TASKS[task].source_names
    ]
    keys["imagery"] = sources or {"type": "geotiff", "path": ask_path(f"Imagery {IMAGERY_HINT}")}
    labels = ask_path("Labels (a vector file or a raster)", "")
    if labels.lower().endswith(RASTER_SUFFIXES):
        label_type = "continuous" if "continuous" in TASKS[task].label_types else "raster"
        keys["labels"] = {"type": label_type, "path": labels}
    elif labels:
        question = "Field with the class or value (Enter for none)"
        field = click.prompt(question, "", show_default=False)
        keys["labels"] = {"path": labels, "label_field": field} if field else {"path": labels}
    size = click.prompt("Patch size in pixels", 256, type=click.IntRange(1, MAX_PATCH_SIZE))
    keys["sampler"] = {"patch_size": size}
    keys["writer"] = {"staging_dir": ask_path("Folder for the dataset", "dataset")}
    keys["split"] = {"strategy": "balanced"}
    parse_recipe(keys, folder)
    return to_yaml(keys)
