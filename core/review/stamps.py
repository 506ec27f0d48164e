"""Noticing that another program has changed a dataset or a collection."""

import os
from contextlib import suppress
from pathlib import Path

from ..dataset.collection_manifest import CollectionManifest
from ..dataset.decisions import REVIEW_NAME
from ..dataset.manifest import COLLECTION_NAME, MANIFEST_NAME, is_collection
from ..dataset.split_lists import SPLITS
from ..errors import DatasetError

WATCHED_FILES = MANIFEST_NAME, REVIEW_NAME, *(f"splits/{split}.txt" for split in SPLITS)
Stamp = list[tuple[int, int] | None]  # the size and time of each watched file that exists


def dataset_stamp(folder: Path) -> Stamp:
    """Return a value that changes whenever any site is made, split or reviewed again."""
    sites = [folder]
    with suppress(DatasetError):  # opening the collection reports it
        if is_collection(folder):
            sites = [site.folder(folder) for site in CollectionManifest.load(folder).sites]
    paths = (f"{site}/{name}" for site in sites for name in WATCHED_FILES)
    return list(map(_stamp, (f"{folder}/{COLLECTION_NAME}", *paths)))


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (faster, for thousands of sites)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
