"""Refusing a run that would replace a dataset, or remove most of its patches, unasked."""

from __future__ import annotations

from itertools import product
from pathlib import Path
from typing import Any

from ..dataset.decisions import Decisions
from ..dataset.manifest import Manifest
from ..dataset.split_lists import SPLIT_RECORD_PATH
from ..errors import DatasetError, pluralize
from ..recipe import FORCED_UPDATE, OVERWRITE, Recipe
from ..remedies import FORCED_UPDATE_OPTION, OVERWRITE_OPTION, UPDATE_OPTION, join_messages

SOURCE_KEYS = ("path", "url_template", "source", "layer")  # those that say what imagery it is
TO_UPDATE = "update it with " + UPDATE_OPTION
WAYS = {
    OVERWRITE: "replace it with " + OVERWRITE_OPTION,
    FORCED_UPDATE: "accept that with " + FORCED_UPDATE_OPTION,
}


class DataLossError(DatasetError):
    """The run needs consent. Running it with `if_exists` gives that."""

    def __init__(self, cause: str, loss: str, if_exists: str, other_way: str = "") -> None:
        ways = filter(None, ["Choose a new folder", other_way, "or " + WAYS[if_exists]])
        super().__init__(f"{cause} {loss} " + join_messages(", ", ways) + ".")
        self.cause, self.loss, self.if_exists = cause, loss, if_exists


def describe_overwrite_loss(old: Manifest) -> str:
    """Say what is lost if another dataset takes this one's place."""
    patches = pluralize(len(old.entries), "patch")
    if not old.complete:
        return f"Replacing it discards the {patches} cut so far."
    lost = ["names", *["splits"] * old.path(SPLIT_RECORD_PATH).exists()]
    lost += ["class IDs"] * bool(old.class_map)
    held = " and ".join(filter(None, [", ".join(lost[:-1]), lost[-1]]))
    text = f"Replacing it discards its {patches}, with their {held}."
    if count := len(Decisions.load(old).verdicts):
        text += (
            f" Its {pluralize(count, 'review decision')} will apply again only where a "
            "patch is cut "
            "in the very same place."
        )
    return text


def changed_sources(saved: Recipe, recipe: Recipe) -> list[str]:
    """Name which of imagery and labels a job takes from elsewhere than a dataset's recipe does.

    A file that is gone counts as moved, if the job has one of its name.
    """

    def is_same(before: str, now: str) -> bool:
        is_moved = (
            Path(before).name == Path(now).name and not Path(before.partition("|")[0]).exists()
        )
        return before == now or is_moved

    return [
        part
        for (part, before), now in zip(
            _sources(saved).items(), _sources(recipe).values(), strict=True
        )
        if before and not any(is_same(*pair) for pair in product(before, now))
    ]


def _sources(recipe: Recipe) -> dict[str, list[str]]:
    def places(block: Any) -> list[str]:
        if hasattr(block, "layers"):
            return [
                f"{layer.ref.path}|{layer.ref.layer or layer.ref.path.stem}"
                for layer in block.layers
            ]
        found = next(filter(None, (getattr(block, key, None) for key in SOURCE_KEYS)), "")
        return list(map(str, found if isinstance(found, tuple) else [found]))

    imagery = [place for block in recipe.imagery for place in places(block.without_secrets())]
    labels = [place for block in recipe.label_blocks.values() for place in places(block)]
    return {"imagery": imagery, "labels": labels}


def require_most_kept(old: Manifest, removed: set[str]) -> None:
    """Refuse an update that removes the patches of these names, if they are over half of all."""
    if 2 * len(removed) <= len(old.entries):
        return
    decided = len(removed & Decisions.load(old).verdicts.keys())
    raise DataLossError(
        f"This update would remove {len(removed):,} of the {pluralize(len(old.entries), 'patch')} "
        f"in {old.folder}.",
        "Their files, names and splits would be lost."
        + f" You have reviewed {decided:,} of them." * bool(decided),
        FORCED_UPDATE,
    )
