"""The `transform` block (datum transformations) that a manifest records for later runs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..dataset.manifest import Manifest
from ..errors import DatasetError, RecipeError
from ..recipe import Recipe
from ..settings.blocks import Block
from ..settings.kinds import KeyPath
from ..vector.settings import Transform


def dump_transform(transform: Transform | None) -> dict[str, Any]:
    """Return the `transform` block for the manifest.

    `labels_placed`, which says that the labels are already projected, is left out.
    """
    return Block(Transform).dump(replace(transform or Transform(), labels_placed=False), Path())


def read_transform(manifest: Manifest) -> Transform | None:
    """Return the `transform` block that a dataset was made with, or None if it has none."""
    keys = manifest.extension.fingerprints.transform
    if keys is None:
        return None
    try:
        transform: Transform = Block(Transform).parse(keys, KeyPath("transform", manifest.folder))
    except RecipeError as error:
        raise DatasetError(f"The manifest in {manifest.folder} is damaged: {error}") from None
    return transform


def pin_transform(recipe: Recipe, old: Manifest | None) -> Recipe:
    """Give a recipe the transform of the dataset in its folder, unless it sets one."""
    if recipe.transform or old is None:
        return recipe
    return replace(recipe, transform=read_transform(old))
