"""Stopping a run that would replace a dataset or remove most patches, unless the user agreed."""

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

LOCATION_KEYS = ("path", "url_template", "source", "layer", "collection")  # where data comes from
REMEDIES = {
    OVERWRITE: "replace it with " + OVERWRITE_OPTION,
    FORCED_UPDATE: "accept that with " + FORCED_UPDATE_OPTION,
}


class DataLossError(DatasetError):
    """The run would lose data. `if_exists` is the mode that would allow it."""

    def __init__(self, cause: str, loss: str, if_exists: str, *, can_update: bool = False) -> None:
        update = ["update it with " + UPDATE_OPTION] if can_update else []
        remedies = ["Choose a new folder", *update, "or " + REMEDIES[if_exists]]
        super().__init__(f"{cause} {loss} " + join_messages(", ", remedies) + ".")
        self.cause, self.loss, self.if_exists = cause, loss, if_exists


def describe_overwrite_loss(old: Manifest) -> str:
    """Return a sentence or two on what is lost if a dataset is replaced."""
    patches = pluralize(len(old.entries), "patch")
    if not old.complete:
        return f"Replacing it discards the {patches} cut so far."
    losses = ["names"]
    if old.path(SPLIT_RECORD_PATH).exists():
        losses.append("splits")
    if old.class_map:
        losses.append("class IDs")
    text = f"Replacing it discards its {patches}, with their {join_with_and(losses)}."
    if count := len(Decisions.load(old).verdicts):
        text += (
            f" Its {pluralize(count, 'review decision')} will apply again only where a patch is "
            "cut at exactly the same position."
        )
    return text


def join_with_and(items: list[str]) -> str:
    """Return "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def require_most_kept(old: Manifest, removed: set[str]) -> None:
    """Raise a DataLossError if `removed` names over half of a dataset's patches."""
    if len(removed) <= len(old.entries) / 2:
        return
    cause = (
        f"This update would remove {len(removed):,} of the {pluralize(len(old.entries), 'patch')} "
        f"in {old.folder}."
    )
    loss = "Their files, names and splits would be lost."
    if reviewed_count := len(removed & Decisions.load(old).verdicts.keys()):
        loss += f" You have reviewed {reviewed_count:,} of them."
    raise DataLossError(cause, loss, FORCED_UPDATE)


def changed_sources(saved: Recipe, recipe: Recipe) -> list[str]:
    """Return which of "imagery" and "labels" have no path or URL in common with `saved`."""
    now = _locations(recipe)
    return [
        kind
        for kind, before in _locations(saved).items()
        if before and not any(_is_same_location(*pair) for pair in product(before, now[kind]))
    ]


def _is_same_location(before: str, now: str) -> bool:
    """Compare two locations. A missing file with the same name counts as moved, and matches."""
    is_moved = Path(before).name == Path(now).name and not Path(before.partition("|")[0]).exists()
    return before == now or is_moved


def _locations(recipe: Recipe) -> dict[str, list[str]]:
    imagery = [block.without_secrets() for block in recipe.imagery]
    return {
        kind: [location for block in blocks for location in _block_locations(block)]
        for kind, blocks in (("imagery", imagery), ("labels", recipe.label_blocks.values()))
    }


def _block_locations(block: Any) -> list[str]:
    """Return the paths, URLs or layers that an imagery or label block reads."""
    if hasattr(block, "layers"):
        refs = (layer.ref for layer in block.layers)
        return [f"{ref.path}|{ref.layer or ref.path.stem}" for ref in refs]
    location = next(filter(None, (getattr(block, key, None) for key in LOCATION_KEYS)), "")
    return list(map(str, location if isinstance(location, tuple) else [location]))
