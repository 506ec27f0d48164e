"""`annotations/objects/`: each patch's boxes or instances, one file per chunk."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from .. import files
from ..errors import DatasetError
from .manifest import EXTENSION_KEY, Manifest, compact_json, read_json, safe_path

OBJECTS_FOLDER = "annotations/objects"
NUMBERS_PER_ROW, NUMBER_TYPES = 7, frozenset((int, float, bool))
ObjectRow = Sequence[
    Any
]  # class ID, x, y, width, height, area, truncated; for an instance also its RLE
FeatureLink = Sequence[Any]  # the feature's row in the label snapshot, and its ID in its own layer


class PatchObjects(NamedTuple):
    rows: Sequence[ObjectRow] = ()
    links: Sequence[FeatureLink] = ()  # empty in a dataset that another tool made
    left_out: Sequence[
        FeatureLink
    ] = ()  # features that show in the patch, but too little to be labelled
    ids: Sequence[int] = ()  # of the annotations; until an update, they follow from the order


def write_chunk(folder: Path, chunk: int, patches: Mapping[str, PatchObjects]) -> None:
    ours = {"features": {name: objects.links for name, objects in patches.items()}}
    for key in ("left_out", "ids"):
        if found := {
            name: its for name, objects in patches.items() if (its := getattr(objects, key))
        }:
            ours[key] = found
    document = {
        "chunk": chunk,
        "patches": {name: objects.rows for name, objects in patches.items()},
        EXTENSION_KEY: ours,
    }
    files.write_atomic(chunk_path(folder, chunk), compact_json(document) + "\n")


def chunk_path(folder: Path, chunk: int) -> Path:
    return safe_path(folder, f"{OBJECTS_FOLDER}/chunk_{chunk:06d}.json")


def chunk_files(folder: Path) -> list[Path]:
    found = sorted(safe_path(folder, OBJECTS_FOLDER).glob("chunk_*.json"))
    return [safe_path(folder, f"{OBJECTS_FOLDER}/{path.name}") for path in found]


def annotation_ids(store: Mapping[str, PatchObjects]) -> dict[str, Sequence[int]]:
    firsts = accumulate((len(objects.rows) for objects in store.values()), initial=1)
    return {
        name: objects.ids or range(first, first + len(objects.rows))
        for (name, objects), first in zip(store.items(), firsts, strict=False)
    }


def read_available_objects(manifest: Manifest, row_length: int) -> dict[str, PatchObjects]:
    """Return the objects by patch name, in order, with those of entries since removed."""
    store: dict[str, PatchObjects] = {}
    for path in chunk_files(manifest.folder) if row_length else ():
        document = read_json(path)
        try:
            ours = [
                document.get(EXTENSION_KEY, {}).get(key, {})
                for key in ("features", "left_out", "ids")
            ]
            for name, rows in document["patches"].items():
                if rows and not _are_rows(rows, row_length):
                    raise DatasetError(f"{path} is damaged: an object of {name} is malformed.")
                store[name] = PatchObjects(rows, *(table.get(name, ()) for table in ours))
        except (KeyError, TypeError, AttributeError) as error:
            raise DatasetError(f"{path} is damaged: it is not a table of objects.") from error
    return store


def read_objects(manifest: Manifest, row_length: int) -> dict[str, PatchObjects]:
    """Like `stored_objects`, but none may be missing."""
    store = read_available_objects(manifest, row_length)
    missing = next((name for name in manifest.names() if name not in store), None)
    if missing:
        raise DatasetError(
            f"{OBJECTS_FOLDER} in {manifest.folder} lacks the objects of {missing}. "
            "Run the job that made the dataset again to restore them."
        )
    return store


def _are_rows(rows: Sequence[ObjectRow], length: int) -> bool:
    if set(map(len, rows)) != {length}:
        return False
    kinds = [set(map(type, column)) for column in zip(*rows, strict=True)]
    numbers, texts = kinds[:NUMBERS_PER_ROW], kinds[NUMBERS_PER_ROW:]
    return all(kind <= NUMBER_TYPES for kind in numbers) and all(kind == {str} for kind in texts)
