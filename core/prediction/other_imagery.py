"""The settings for imagery that is not the dataset's own: the dataset's, with the user's on top."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..archive.store import is_archive
from ..errors import RecipeError, join_names, pluralize
from ..remedies import remedy
from ..settings.blocks import Variants, settings_of
from ..settings.kinds import KeyPath
from ..settings.yaml_text import parse_yaml, read_settings_file
from ..sources.base import Imagery
from ..sources.recorded import with_recorded_values
from ..sources.registry import IMAGERY, SOURCE_TYPES
from .alike import are_named
from .training import Training, saved_recipe

# One source: a path, a URL, a YAML file, or the keys of a recipe's `imagery` block.
SourceChoice = str | os.PathLike[str] | Mapping[str, Any]
# One source; several, in order; or several by name.
ImageryChoice = SourceChoice | Sequence[SourceChoice] | None
Keys = dict[str, Any]

YAML_SUFFIXES = (".yaml", ".yml")
FILE_KEYS = ("crs", "overview", "mosaic_transform", "date")  # true only of the dataset's own files
BY_NAME = remedy(
    cli="--imagery NAME=PATH for each.",
    python="imagery={name: path, ...}.",
    algorithm="one layer for each, in that order.",
)


def other_blocks(training: Training, choice: ImageryChoice) -> tuple[Imagery, ...]:
    """Return a block for each of the dataset's sources."""
    manifest = training.manifest
    names = [source.name for source in manifest.sources]
    chosen, folder = _by_name(choice, names)
    own = _own_keys(training, folder)
    blocks = []
    for source in manifest.sources:
        inherited = own.get(source.name, {})
        if source.name not in chosen and not _is_complete(inherited):
            raise RecipeError(f"The dataset's sources are {join_names(names)}. Give " + BY_NAME)
        keys = _merged(inherited, _keys(chosen.get(source.name, {})), source.bands)
        keys["name"] = source.name if names != ["image"] else None
        blocks.append(IMAGERY.parse_one(keys, KeyPath("imagery", folder)))
    return with_recorded_values(tuple(blocks), manifest)


def _by_name(choice: Any, names: list[str]) -> tuple[dict[str, Any], Path]:
    """Return what was chosen for each source, and the folder that relative paths start from."""
    folder = Path.cwd()
    if isinstance(choice, list | tuple) and len(choice) == 1:
        choice = choice[0]
    if isinstance(choice, str | os.PathLike) and Path(choice).suffix.lower() in YAML_SUFFIXES:
        path = Path(choice).absolute()
        choice, folder = parse_yaml(read_settings_file(path, "imagery"), path.name), path.parent
        choice = choice.get("imagery", choice) if isinstance(choice, dict) else choice
    if isinstance(choice, Mapping) and choice.keys() <= set(names):
        return dict(choice), folder
    items = list(choice) if isinstance(choice, list | tuple) else [choice]
    named = [_split_name(item, names) for item in items]
    if all(name for name, _ in named):
        return dict(named), folder
    if len(names) == 1 and len(items) > 1 and not any(isinstance(i, Mapping) for i in items):
        return {names[0]: {"type": "geotiff", "path": list(map(str, items))}}, folder  # a mosaic
    if len(items) != len(names) or any(name for name, _ in named):
        raise RecipeError(
            f"The dataset has {pluralize(len(names), 'source')} of imagery: {join_names(names)}. "
            "Give " + BY_NAME
        )
    return dict(zip(names, items, strict=True)), folder


def _split_name(item: Any, names: list[str]) -> tuple[str, Any]:
    """Return the source that an item names, or '', and the item without it."""
    if isinstance(item, Mapping) and item.get("name") in names:
        return item["name"], item
    name, separator, path = item.partition("=") if isinstance(item, str) else ("", "", "")
    return (name, path) if separator and name in names else ("", item)


def _keys(item: Any) -> Keys:
    """Return one source's choice as keys, with the type that a path or a URL implies."""
    keys = dict(item) if isinstance(item, Mapping) else {"path": item}
    if isinstance(path := keys.get("path"), str | os.PathLike):
        keys["path"] = text = os.fspath(path)
        if "{z}" in text and keys.get("type", "xyz") == "xyz":
            keys |= {"type": "xyz", "url_template": keys.pop("path")}
        elif "type" not in keys:
            keys["type"] = "archive" if is_archive(Path(text)) else "geotiff"
    return keys


def _merged(inherited: Keys, chosen: Keys, bands: list[str]) -> Keys:
    """Return the dataset's keys that also apply to the chosen imagery, and the chosen ones."""
    own_type = inherited.get("type")
    source_type = chosen.get("type", own_type or "geotiff")
    if source_type != own_type:
        entry = SOURCE_TYPES.get(source_type) if isinstance(source_type, str) else None
        known = settings_of(entry.settings) if entry else {}
        shared = ("resampling", "mask_clouds", "cloud_buffer", "mask_snow")
        inherited = {key: inherited[key] for key in shared if key in inherited and key in known}
        if source_type in ("archive", "stac_cog", "eopf_zarr") and are_named(bands):
            inherited["bands"] = bands
    elif chosen.keys() & {"path", "url_template"}:
        # Another server must not get the login of the dataset's own.
        dropped = (*FILE_KEYS, "headers", "auth_id", "source", "earth_engine", "search", "credit")
        inherited = {key: value for key, value in inherited.items() if key not in dropped}
        if "path" in (inherited.get("quality") or {}) and "quality" not in chosen:
            raise RecipeError(
                "The dataset's imagery has a quality mask in a file of its own. Give this "
                "imagery as a YAML file with its path and its quality, which may be null."
            )
    return inherited | chosen | {"type": source_type}


def _own_keys(training: Training, folder: Path) -> dict[str, Keys]:
    """Return the keys of the dataset's own sources, by name, with paths from `folder`."""
    collection, manifest = training.collection, training.manifest
    for dataset in (collection.folder, collection.manifests[0].folder) if collection else ():
        with suppress(RecipeError):  # it may need variables that are not set
            if recipe := saved_recipe(dataset):
                dump = Variants(IMAGERY.types).dump
                return {block.name or "image": dump(block, folder) for block in recipe.imagery}
    if training.export and training.export.imagery:
        return {keys.get("name", "image"): keys for keys in training.export.imagery}
    return {
        source.name: {"type": "geotiff", "bands": source.fingerprint["bands"]}
        for source in manifest.sources
        if source.source_type == "geotiff" and source.fingerprint.get("bands")
    }


def _is_complete(keys: Keys) -> bool:
    """Return whether a source's keys say where it is, so that it can stay the dataset's own."""
    return bool(
        keys.keys()
        & {"path", "url_template", "source", "earth_engine", "layer", "collection", "search"}
    )
