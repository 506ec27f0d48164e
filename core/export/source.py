"""The record of what an export was made from, by which `predict` prepares imagery like it."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..collection.collection import Collection
from ..dataset.manifest import Manifest
from ..errors import DatasetError
from ..formats.json_schema import (
    COUNT,
    NUMBER,
    OBJECT,
    TEXT,
    Rule,
    check_object,
    list_of,
    malformed,
    map_of,
    optional,
    read_json,
)
from .output import write_file
from .patches import saved_recipe
from .redact import redact_locations

SOURCE_NAME = ".patchmill-source"  # hidden, since loaders take a .json file for data
RULES: dict[str, Rule] = {
    "dataset": optional(TEXT),
    "manifests": lambda value: list_of(OBJECT)(value) and bool(value),
    "imagery": list_of(OBJECT),
    "classes": lambda value: map_of(TEXT)(value) and all(map(str.isdecimal, value)),
    "channels": list_of(COUNT),
    "stretch": list_of(list_of(NUMBER, 2)),
}
# The keys of an imagery block that say which bands and values are read, but not from where.
VALUE_KEYS = (
    *("name", "type", "bands", "band_names", "scale", "offset", "values", "nodata"),
    *("ignore_values", "expand_palette", "keep_alpha", "missing_if", "categorical", "resampling"),
    *("mask_clouds", "cloud_buffer", "mask_snow", "sensor", "orbit", "backscatter", "step"),
    *("min_valid_steps", "fill", "max_gap_days", "mark_gaps"),
)


class Channels(NamedTuple):
    """The bands that a model sees."""

    indexes: list[int]  # into the bands of all sources, one source after the other
    stretch: Sequence[tuple[float, float]] = ()  # for each, the values that become 0 and 255

    @classmethod
    def of_all_bands(cls, manifest: Manifest, alpha_sources: Set[str] = frozenset()) -> Channels:
        """Return every band, except the last one of each of `alpha_sources`."""
        is_kept = [
            source.name not in alpha_sources or number < len(source.bands)
            for source in manifest.sources
            for number in range(1, len(source.bands) + 1)
        ]
        return cls([index for index, kept in enumerate(is_kept) if kept])


@dataclass(frozen=True)
class ExportSource:
    dataset: Path | None
    manifests: list[Manifest]  # without patches; one for each pixel size of the sites
    imagery: list[dict[str, Any]]  # the VALUE_KEYS of each source
    classes: dict[int, str]
    channels: Channels

    @classmethod
    def load(cls, folder: Path) -> ExportSource:
        path = folder / SOURCE_NAME
        if not path.is_file():
            raise DatasetError(
                f"The export {folder} does not record its bands and stretch. Export it again."
            )
        document = read_json(path)
        check_object(path, document, RULES, "")
        manifests = [Manifest(folder, header, []) for header in document["manifests"]]
        for manifest in manifests:
            manifest.check(path)
        channels = Channels(document["channels"], list(map(tuple, document["stretch"])))
        is_known = set(channels.indexes) <= set(Channels.of_all_bands(manifests[0]).indexes)
        if not is_known or len(channels.stretch) not in (0, len(channels.indexes)):
            raise malformed(path, "channels")
        dataset = folder.resolve() / document["dataset"] if document.get("dataset") else None
        classes = dict(sorted((int(n), name) for n, name in document["classes"].items()))
        return cls(dataset and dataset.resolve(), manifests, document["imagery"], classes, channels)


def write_source(
    draft: Path, out: Path, collection: Collection, classes: dict[int, str], channels: Channels
) -> None:
    """Write the record into the draft of the export `out`."""
    by_pixel_size: dict[object, Manifest] = {}
    for manifest in (site.with_shared_nodata for site in collection.sites):
        by_pixel_size.setdefault(manifest.grid and manifest.grid.pixel_size, manifest)
    document = {
        "dataset": _path_without_private_names(collection.folder, out),
        "manifests": [redact_locations(manifest.data) for manifest in by_pixel_size.values()],
        "imagery": _value_settings(collection),
        "classes": classes,
        "channels": channels.indexes,
        "stretch": channels.stretch,
    }
    write_file(draft / SOURCE_NAME, json.dumps(document, indent=2, default=str) + "\n")


def _path_without_private_names(dataset: Path, out: Path) -> str | None:
    """Return the way to the dataset, if it names no folder but the dataset's own."""
    with suppress(ValueError):  # on Windows, they can be on different drives
        path = Path(os.path.relpath(dataset.resolve(), out))
        if set(path.parts[:-1]) == {os.pardir}:
            return path.as_posix()
    return None


def _value_settings(collection: Collection) -> list[dict[str, Any]]:
    recipes = map(saved_recipe, (collection.folder, collection.manifests[0].folder))
    imagery: Any = next((r["imagery"] for r in recipes if OBJECT(r) and "imagery" in r), [])
    blocks = imagery if isinstance(imagery, list) else [imagery]
    return [{k: block[k] for k in VALUE_KEYS if k in block} for block in blocks if OBJECT(block)]
