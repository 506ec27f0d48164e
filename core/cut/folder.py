"""The output folder: which files belong to a dataset, and removing or replacing them.

A snapshot is a dataset's GeoPackage copy of a vector input, in `snapshot/`. `manifest.extension` is
empty if another tool made the dataset.
"""

import os
from collections.abc import Container, Iterator
from itertools import chain
from pathlib import Path

from .. import files
from ..dataset import objects
from ..dataset.decisions import REVIEW_NAME
from ..dataset.footprints import FOOTPRINTS_NAME
from ..dataset.manifest import (
    CHECKSUMS_NAME,
    MANIFEST_NAME,
    PATCH_NAME,
    SNAPSHOT_FOLDER,
    STATS_NAME,
    Manifest,
    is_collection,
)
from ..dataset.split_lists import SPLIT_RECORD_PATH, generated_list_paths
from ..errors import DatasetError, join_names
from ..files import safe_path
from ..files_in_use import all_closed, discard_tree, move, remove_file, remove_tree
from ..formats.geopackage import LOG_ENDINGS
from ..summaries.stats import PATCH_STATS_NAME
from .publish import derived_paths

RECIPE_NAME = "recipe.yaml"
WAITING_FOLDER = ".waiting"  # patch files that have no number yet
NEXT_FOLDER = ".next"  # a replacement dataset that is being built
UPDATE_FOLDER = ".update"  # the new files of an update, until it is committed
LABEL_KEYS = ("labels", "before", "after")
SNAPSHOT_NAMES = ("area", "split", *(key + end for key in LABEL_KEYS for end in ("", "_annotated")))
SNAPSHOT_FILES = tuple(f"{SNAPSHOT_FOLDER}/{name}.gpkg" for name in SNAPSHOT_NAMES)
# A GIS that has edited a snapshot may leave these logs behind. They would corrupt a new snapshot.
SQLITE_LOGS = tuple(name + end for name in SNAPSHOT_FILES for end in LOG_ENDINGS)
# A folder that holds only these files counts as empty.
IGNORED_NAMES = ("readme.md", REVIEW_NAME, "thumbs.db", "desktop.ini")


def require_usable(folder: Path) -> None:
    """Raise unless a folder is new, is empty or holds a dataset."""
    if not folder.exists() or (folder / MANIFEST_NAME).exists() or (folder / NEXT_FOLDER).exists():
        return
    if not folder.is_dir():
        raise DatasetError(f"{folder} is a file. Choose a new or empty folder.")
    if is_collection(folder):
        raise DatasetError(f"{folder} holds a collection of sites. Choose a new or empty folder.")
    other_names = sorted(
        path.name
        for path in folder.iterdir()
        if not path.name.startswith(".") and path.name.lower() not in IGNORED_NAMES
    )
    if other_names:
        raise DatasetError(
            f"{folder} is not a dataset, and holds other things: {join_names(other_names, 5)}. "
            "Choose a new or empty folder."
        )


def remove_dataset(manifest: Manifest, keep: frozenset[Path] = frozenset()) -> None:
    """Delete a dataset's own files, except those in `keep`. The manifest is deleted last."""
    folder = manifest.folder
    paths = {path for path in _own_files(manifest) if path.relative_to(folder) not in keep}
    for path in paths:
        remove_file(path)
    parents = {p for path in paths for p in path.parents if folder in p.parents}
    for name in manifest.extension.folders:  # these exist even if they never held a patch
        parents |= {p for p in safe_path(folder, f"{name}/patch").parents if folder in p.parents}
    for parent in sorted(parents, reverse=True):
        files.remove_if_empty(parent)
    for name in (WAITING_FOLDER, UPDATE_FOLDER):
        discard_tree(folder / name)
    remove_file(folder / MANIFEST_NAME)


def require_closed(manifest: Manifest, unchanged: Container[str] = ()) -> None:
    """Wait until no program has a dataset's files open, so that changing it cannot stop halfway.

    `unchanged` has the patch files that will stay as they are.
    """
    paths = chain([manifest.path(MANIFEST_NAME)], _own_files(manifest, unchanged))
    with all_closed(paths):
        pass


def replace_with_next(folder: Path) -> None:
    """Replace a dataset with the finished one in NEXT_FOLDER. It can be repeated after a crash."""
    source = folder / NEXT_FOLDER
    new_files = frozenset(path.relative_to(source) for path in source.rglob("*") if path.is_file())
    if old := Manifest.load_if_exists(folder):
        require_closed(old)
        if old.extension:  # an interrupted replacement must not look complete
            old.complete = False
            old.save()
        remove_dataset(old, keep=new_files)
    for path in source.iterdir():  # one task has "Images", and another "images"
        files.match_case(folder / path.name)
    move_files(source, folder, skip=MANIFEST_NAME)
    move(source / MANIFEST_NAME, folder / MANIFEST_NAME)
    remove_tree(source)


def move_files(source: Path, folder: Path, *, skip: str) -> None:
    """Move all files from `source` into `folder`, except the one named `skip`."""
    for path in [path for path in source.rglob("*") if path.is_file() and path != source / skip]:
        target = safe_path(folder, path.relative_to(source).as_posix())
        target.parent.mkdir(parents=True, exist_ok=True)
        move(path, target)


def remove_unlisted(manifest: Manifest, folders: set[str]) -> None:
    """Delete the patch and object files that a stopped run wrote after its last save."""
    listed = set(manifest.patch_files())
    for name in folders:
        for path in _patch_files(manifest.folder, name, listed):
            remove_file(path)
    chunks = {entry["chunk"] for entry in manifest.entries}
    listed_chunks = {objects.chunk_path(manifest.folder, chunk) for chunk in chunks}
    for path in set(objects.chunk_files(manifest.folder)) - listed_chunks:
        remove_file(path)


def _own_files(manifest: Manifest, exclude: Container[str] = ()) -> Iterator[Path]:
    """Yield the paths of the files that belong to a dataset, except its manifest and `exclude`."""
    folder = manifest.folder
    patch_folders = {path.rpartition("/")[0] for path in manifest.patch_files()}
    for name in patch_folders | set(manifest.extension.folders):
        yield from _patch_files(folder, name, exclude)
    yield from derived_paths(manifest)
    yield from objects.chunk_files(folder)
    yield from generated_list_paths(folder)
    names = [FOOTPRINTS_NAME, SPLIT_RECORD_PATH, STATS_NAME, PATCH_STATS_NAME, CHECKSUMS_NAME]
    if manifest.extension:
        names += [RECIPE_NAME, *SNAPSHOT_FILES, *SQLITE_LOGS]
    yield from (safe_path(folder, name) for name in names)


def _patch_files(folder: Path, name: str, exclude: Container[str] = ()) -> list[Path]:
    """Return the files named like a patch in a subfolder, except those in `exclude`."""
    parent = safe_path(folder, name)
    file_names = os.listdir(parent) if parent.is_dir() else []  # noqa: PTH208 (there may be very many)
    names = (n for n in file_names if f"{name}/{n}" not in exclude)
    return [parent / n for n in names if PATCH_NAME.fullmatch(n.removesuffix(".aux.xml"))]
