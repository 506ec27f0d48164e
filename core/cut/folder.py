"""What in an output folder is a dataset's own, and replacing one dataset by another."""

import os
import shutil
from collections.abc import Container, Iterator
from pathlib import Path

from .. import files
from ..dataset import objects, split_lists
from ..dataset.decisions import REVIEW_NAME
from ..dataset.footprints import FOOTPRINTS_NAME
from ..dataset.manifest import (
    CHECKSUMS_NAME,
    MANIFEST_NAME,
    PATCH_NAME,
    SNAPSHOT_FOLDER,
    STATS_NAME,
    Manifest,
    safe_path,
)
from ..errors import DatasetError, join_names
from ..summaries.patch_stats import PATCH_STATS_NAME
from .publish import derived_paths

RECIPE_NAME = "recipe.yaml"
WAITING_FOLDER = ".waiting"  # patch files that have no number yet
NEXT_FOLDER = ".next"  # the dataset that will replace this one, while it is made
UPDATE_FOLDER = ".update"  # the files that an update will put in place
SNAPSHOT_NAMES = (
    "area",
    "split",
    *(k + s for k in ("labels", "before", "after") for s in ("", "_annotated")),
)
# A GIS that has edited a snapshot may leave these, and they would garble its successor.
SNAPSHOT_SIDE_FILES = tuple(
    f"{SNAPSHOT_FOLDER}/{name}.gpkg-{end}"
    for name in SNAPSHOT_NAMES
    for end in ("wal", "shm", "journal")
)
DESCRIBING_FILES = (
    FOOTPRINTS_NAME,
    split_lists.SPLIT_RECORD_PATH,
    STATS_NAME,
    PATCH_STATS_NAME,
    CHECKSUMS_NAME,
)
HARMLESS_NAMES = ("readme.md", REVIEW_NAME, "thumbs.db", "desktop.ini")


def require_usable(folder: Path) -> None:
    """A folder must be new, empty or a dataset's."""
    if not folder.exists() or any(
        (folder / name).exists() for name in (MANIFEST_NAME, NEXT_FOLDER)
    ):
        return
    if not folder.is_dir():
        raise DatasetError(f"{folder} is a file. Choose a new or empty folder.")
    others = sorted(
        path.name
        for path in folder.iterdir()
        if not path.name.startswith(".") and path.name.lower() not in HARMLESS_NAMES
    )
    if others:
        raise DatasetError(
            f"{folder} is not a dataset, and holds other things: {join_names(others, 5)}. "
            "Choose a new or empty folder."
        )


def remove_dataset(manifest: Manifest, spared: frozenset[Path] = frozenset()) -> None:
    """Delete a dataset's own files, the manifest last, and nothing else."""
    folder = manifest.folder
    own = {path for path in _own_files(manifest) if path.relative_to(folder) not in spared}
    for path in own:
        path.unlink(missing_ok=True)
    parents = {p for path in own for p in path.parents if folder in p.parents}
    for name in manifest.extension.get("folders", ()):  # which may never have held a patch
        parents |= {p for p in safe_path(folder, f"{name}/patch").parents if folder in p.parents}
    for parent in sorted(parents, reverse=True):
        files.remove_if_empty(parent)
    for name in (WAITING_FOLDER, UPDATE_FOLDER):
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / MANIFEST_NAME).unlink()


def replace_with_next(folder: Path) -> None:
    """Move the finished dataset in NEXT_FOLDER up. If killed, it can be called again."""
    source = folder / NEXT_FOLDER
    moving = frozenset(path.relative_to(source) for path in source.rglob("*") if path.is_file())
    if (folder / MANIFEST_NAME).exists():
        old = Manifest.load(folder)
        if old.extension:  # so that a stop part-way cannot leave it looking whole
            old.header["complete"] = False
            old.save()
        remove_dataset(old, spared=moving)
    move_up(source, folder, spared=MANIFEST_NAME)
    (source / MANIFEST_NAME).replace(folder / MANIFEST_NAME)
    shutil.rmtree(source)


def move_up(source: Path, folder: Path, *, spared: str) -> None:
    for path in [path for path in source.rglob("*") if path.is_file() and path != source / spared]:
        target = safe_path(folder, path.relative_to(source).as_posix())
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)


def remove_unlisted(manifest: Manifest, folders: set[str]) -> None:
    """Delete the patch and object files that a stopped run wrote after its last save."""
    listed = {path for entry in manifest.entries for path in entry["files"].values()}
    for name in folders:
        for path in _patch_files(manifest.folder, name, listed):
            path.unlink()
    chunks = {entry["chunk"] for entry in manifest.entries}
    wanted = {objects.chunk_path(manifest.folder, chunk) for chunk in chunks}
    for path in set(objects.chunk_files(manifest.folder)) - wanted:
        path.unlink()


def _own_files(manifest: Manifest) -> Iterator[Path]:
    folder = manifest.folder
    listed = [path for entry in manifest.entries for path in entry["files"].values()]
    patch_folders = {path.rpartition("/")[0] for path in listed}
    for name in patch_folders | set(manifest.extension.get("folders", ())):
        yield from _patch_files(folder, name)
    yield from derived_paths(manifest)
    yield from objects.chunk_files(folder)
    yield from split_lists.list_files(folder)
    names = list(DESCRIBING_FILES)
    if manifest.extension:
        names += [RECIPE_NAME, *(f"{SNAPSHOT_FOLDER}/{name}.gpkg" for name in SNAPSHOT_NAMES)]
        names += SNAPSHOT_SIDE_FILES
    yield from (safe_path(folder, name) for name in names)


def _patch_files(folder: Path, name: str, spared: Container[str] = ()) -> list[Path]:
    """Only numbered patch files count, whatever else a manifest may list."""
    parent = safe_path(folder, name)
    found = os.listdir(parent) if parent.is_dir() else []  # noqa: PTH208 (there may be very many)
    others = (file for file in found if f"{name}/{file}" not in spared)
    return [parent / file for file in others if PATCH_NAME.fullmatch(file.removesuffix(".aux.xml"))]
