"""Print the Markdown reference page for a `recipe` or a `request`, generated from the settings."""

import inspect
import json
import sys
from collections.abc import Iterator
from typing import Any

from patchmill.core.archive.settings import Request
from patchmill.core.labels.settings import LABELS
from patchmill.core.recipe import Recipe
from patchmill.core.settings.blocks import Block, Setting, Variants, settings_of
from patchmill.core.settings.kinds import ListOf, MapOf
from patchmill.core.tasks.registry import TASKS

RECIPE_INTRODUCTION = """\
# Recipe reference

<!-- `make docs` writes this page from the settings in core/. -->

A recipe is a YAML file. Every `mapcv.yaml` is one; keys marked + are Patchmill's own.
`patchmill init` writes an example recipe, and every dataset holds the
`recipe.yaml` that makes it again.

```yaml
imagery: {path: ortho.tif}
labels: {path: buildings.gpkg, label_field: class}
sampler: {patch_size: 256}
writer: {staging_dir: dataset}
split: {}
```

Relative paths start from the recipe's folder. `file.gpkg|layername=roads` picks a layer. An
unknown or repeated key is an error. Only keys that can hold a secret expand environment variables,
and only those named `${PATCHMILL_...}`, since a recipe may come from a stranger.

## Top level
"""
REQUEST_INTRODUCTION = """\
# Request reference

<!-- `make docs` writes this page from the settings in core/. -->

A request is a YAML or JSON file that describes one [scene archive](scenes.md). Every request of
DataLoader's is one, if Patchmill has its provider; keys marked + are Patchmill's own.
`patchmill scenes init` writes an example request. Relative paths start from its folder.

## Top level
"""


def table(block: type[Any]) -> Iterator[str]:
    """Yield the lines of a Markdown table of a block's settings."""
    yield "| Key | Value | Default | Meaning |\n| --- | --- | --- | --- |"
    for key, setting in settings_of(block).items():
        cells = (
            f"`{key}` +" if setting.patchmill_only else f"`{key}`",
            setting.kind.describe(),
            default_text(setting),
            setting.help,
        )
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def default_text(setting: Setting) -> str:
    if setting.required:
        return "required"
    if setting.default in (None, ()) or isinstance(setting.kind, Block):
        return ""
    return "`" + json.dumps(setting.default).replace('"', "") + "`"


def inner_blocks(block: type[Any], prefix: str) -> Iterator[tuple[str, type[Any]]]:
    """Yield the title and class of each block nested in `block`, recursively."""
    for key, setting in settings_of(block).items():
        kind = setting.kind.item if isinstance(setting.kind, ListOf) else setting.kind
        if isinstance(kind, MapOf):
            kind, key = kind.value, f"{key}.NAME"  # noqa: PLW2901
        if isinstance(kind, Block):
            yield f"`{prefix}{key}`", kind.cls
            yield from inner_blocks(kind.cls, f"{prefix}{key}.")
        elif isinstance(kind, Variants) and not (kind is LABELS and prefix):
            for name, variant in kind.types.items():
                yield f"`{key}` with `type: {name}`", variant
                yield from inner_blocks(variant, f"{key}.")


def page(introduction: str, root_block: type[Any], tasks: dict[str, Any]) -> Iterator[str]:
    """Yield the parts of a page: the introduction, then a table for each block."""
    yield from (introduction, *table(root_block))
    blocks = list(inner_blocks(root_block, ""))
    for name, task in tasks.items():
        options = task.options_class
        blocks += [(f"`{name}`", options), *inner_blocks(options, f"{name}.")]
    last_titles = {block: title for title, block in blocks if settings_of(block)}
    for block, title in last_titles.items():
        yield from (f"\n## {title}\n\n{inspect.getdoc(block)}\n", *table(block))


if __name__ == "__main__":
    pages = {
        "recipe": page(RECIPE_INTRODUCTION, Recipe, TASKS),
        "request": page(REQUEST_INTRODUCTION, Request, {}),
    }
    print("\n".join(pages[sys.argv[1]]))
