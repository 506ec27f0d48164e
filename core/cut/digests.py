"""Digests of settings, which a later run compares to detect changes.

A `Redo` says what a change to a setting makes an update redo, such as the images or the targets.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..recipe import Recipe
from ..settings.blocks import Redo, settings_of, values_of

# The keys say what an update must redo when one of the settings changes.
# The stored digests include these sampler settings even at their defaults, and in this order.
# A new setting does not go here, since that would make every existing dataset look outdated.
ALWAYS_DIGESTED = {
    Redo.TARGETS: ("max_empty_ratio", "min_label_ratio", "drop_unannotated"),
    Redo.SELECTION: ("background_ratio", "random_seed"),
    Redo.IMAGES: ("pad_mode",),
}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def sampler_values(recipe: Recipe, redo: Redo) -> list[Any]:
    """Return the values of the sampler settings that the digest for `redo` always includes."""
    return [getattr(recipe.sampler, key) for key in ALWAYS_DIGESTED[redo]]


def non_default_values(recipe: Recipe, redo: Redo) -> list[dict[str, Any]]:
    """Return the non-default settings whose change requires `redo`, except ALWAYS_DIGESTED."""
    blocks = [recipe.region, *recipe.imagery, recipe.grid, *recipe.label_blocks.values()]
    values = [_non_defaults(recipe.sampler, redo, ALWAYS_DIGESTED[redo])]
    values += [_non_defaults(block, redo) if block else {} for block in (*blocks, recipe.options)]
    return values if any(values) else []


def _non_defaults(block: Any, redo: Redo, exclude: Iterable[str] = ()) -> dict[str, Any]:
    values, default_redo = values_of(block), getattr(block, "default_redo", None)
    return {
        key: None if values[key] is None else setting.kind.dump(values[key], Path())
        for key, setting in settings_of(block).items()
        if (setting.redo or default_redo) is redo
        and key not in exclude
        and values[key] != setting.default
    }
