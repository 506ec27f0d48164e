"""`annotations/objects/`: each patch's boxes or instances, one file per chunk.

A chunk is a group of nearby patches, and the unit of resuming. The label snapshot is the dataset's
copy of its vector labels.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from .. import files
from ..errors import DatasetError
from ..files import safe_path
from ..formats.json_schema import EXTENSION_KEY, compact_json, read_json
from .manifest import Manifest

OBJECTS_FOLDER = "annotations/objects"
NUMBERS_PER_ROW, NUMBER_TYPES = 7, frozenset((int, float, bool))
# Class ID, x, y, width, height, area and truncated; for an instance also its RLE.
ObjectRow = Sequence[Any]
FeatureLink = Sequence[Any]  # the feature's row in the label snapshot, and its ID in its own layer


class PatchObjects(NamedTuple):
    """The boxes or instances of one patch, and the features that they come from."""

    rows: Sequence[ObjectRow] = ()
    links: Sequence[FeatureLink] = ()  # empty in a dataset that another tool made
    left_out: Sequence[FeatureLink] = ()  # features too small or too little visible to annotate
    ids: Sequence[int] = ()  # annotation IDs; only an update stores them (see `annotation_ids`)


Objects = Mapping[str, PatchObjects]  # by patch name


def write_chunk(folder: Path, chunk: int, patches: Objects) -> None:
    extension = {"features": {name: objects.links for name, objects in patches.items()}}
    for key in ("left_out", "ids"):
        by_name = {name: getattr(objects, key) for name, objects in patches.items()}
        if non_empty := {name: values for name, values in by_name.items() if values}:
            extension[key] = non_empty
    document = {
        "chunk": chunk,
        "patches": {name: objects.rows for name, objects in patches.items()},
        EXTENSION_KEY: extension,
    }
    files.write_atomic(chunk_path(folder, chunk), compact_json(document) + "\n")


def chunk_path(folder: Path, chunk: int) -> Path:
    return safe_path(folder, f"{OBJECTS_FOLDER}/chunk_{chunk:06d}.json")


def chunk_files(folder: Path) -> list[Path]:
    paths = sorted(safe_path(folder, OBJECTS_FOLDER).glob("chunk_*.json"))
    return [safe_path(folder, f"{OBJECTS_FOLDER}/{path.name}") for path in paths]


def annotation_ids(by_patch: Objects) -> dict[str, Sequence[int]]:
    """Return each patch's annotation IDs: the stored ones, or else a running count from 1."""
    first_ids = accumulate((len(objects.rows) for objects in by_patch.values()), initial=1)
    return {
        name: objects.ids or range(first, first + len(objects.rows))
        for (name, objects), first in zip(by_patch.items(), first_ids, strict=False)
    }


def read_available_objects(manifest: Manifest, row_length: int) -> dict[str, PatchObjects]:
    """Return the stored objects by patch name, even of patches that the manifest does not list."""
    by_patch: dict[str, PatchObjects] = {}
    for path in chunk_files(manifest.folder) if row_length else ():
        document = read_json(path)
        try:
            extension = document.get(EXTENSION_KEY, {})
            tables = [extension.get(key, {}) for key in ("features", "left_out", "ids")]
            for name, rows in document["patches"].items():
                if rows and not _are_valid_rows(rows, row_length):
                    raise DatasetError(f"{path} is damaged: an object of {name} is malformed.")
                by_patch[name] = PatchObjects(rows, *(table.get(name, ()) for table in tables))
        except (KeyError, TypeError, AttributeError) as error:
            raise DatasetError(f"{path} is damaged: it is not a table of objects.") from error
    return by_patch


def read_objects(manifest: Manifest, row_length: int) -> dict[str, PatchObjects]:
    """Return the stored objects by patch name. Raise if those of a patch are missing."""
    by_patch = read_available_objects(manifest, row_length)
    if missing := next((name for name in manifest.names() if name not in by_patch), None):
        raise DatasetError(
            f"{OBJECTS_FOLDER} in {manifest.folder} lacks the objects of {missing}. "
            "Run the job that made the dataset again to restore them."
        )
    return by_patch


def _are_valid_rows(rows: Sequence[ObjectRow], length: int) -> bool:
    """Return whether each row has `length` values: numbers, and then any RLE strings."""
    if set(map(len, rows)) != {length}:
        return False
    column_types = [set(map(type, column)) for column in zip(*rows, strict=True)]
    numbers, texts = column_types[:NUMBERS_PER_ROW], column_types[NUMBERS_PER_ROW:]
    return all(kind <= NUMBER_TYPES for kind in numbers) and all(kind == {str} for kind in texts)
