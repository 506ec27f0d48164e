"""Backing up the masks and snapshots that the user edited, before a run overwrites them.

A snapshot is a dataset's GeoPackage copy of a vector input, in `snapshot/`. `old` is the manifest
of the existing dataset.
"""

from __future__ import annotations

import filecmp
import shutil
import zlib
from collections.abc import Iterable, Iterator
from itertools import count
from pathlib import Path

from .. import files
from ..dataset.entries import Entry
from ..dataset.manifest import SNAPSHOT_FOLDER, Manifest
from ..dataset.objects import PatchObjects
from ..errors import DatasetError, RecipeError, join_names, pluralize
from ..formats.geopackage import is_unmodified
from ..recipe import read_recipe
from ..report import Report
from ..tasks.registry import task_class
from .folder import RECIPE_NAME, SNAPSHOT_NAMES
from .inputs import snapshot_label_keys

BACKUP_FOLDER = "backup"


def back_up_edits(
    old: Manifest,
    report: Report,
    entries: Iterable[Entry] = (),
    replacement: Path | None = None,
    snapshots: Iterable[str] = SNAPSHOT_NAMES,
) -> None:
    """Copy the masks and snapshots that the user edited into a new backup folder.

    Only the masks of `entries` are checked. A file is skipped if the folder `replacement`
    holds an identical copy.
    """
    masks = list(_edited_masks(old, entries))
    vectors = list(_edited_snapshots(old, snapshots)) if old.extension.is_from_run else []
    names = [name for name in masks + vectors if not _has_copy(old, name, replacement)]
    if not names:
        return
    folder = _copy_to_backup(old, names)
    if old.is_legacy and (legacy_masks := set(masks) & set(names)):
        names = [name for name in names if name not in legacy_masks]
        report.warn(
            f"Patchmill 0.1 did not record whether a mask was edited, so {folder} has a copy of "
            f"each one that this run changes ({len(legacy_masks):,}). Delete it if you edited none."
        )
    if names:
        report.warn(
            f"This run replaces {pluralize(len(names), 'file')} that had been edited: "
            f"{join_names(names, 5)}. A copy is in {folder}. To keep an edit, make it in the "
            "labels or the area."
        )


def back_up_unsaved_labels(old: Manifest, report: Report, replacement: Path) -> None:
    """Back up the snapshot of labels that no other file holds, such as those of a scratch layer."""
    try:
        saved_recipe = read_recipe(old.path(RECIPE_NAME))
    except RecipeError:
        return
    names = [f"{SNAPSHOT_FOLDER}/{key}.gpkg" for key in snapshot_label_keys(saved_recipe, old)]
    if names := [n for n in names if _has_content(old, n) and not _has_copy(old, n, replacement)]:
        report.warn(
            f"{join_names(names)} may be the only copy of the earlier labels, so it is kept in "
            f"{_copy_to_backup(old, names)}."
        )


def _edited_masks(old: Manifest, entries: Iterable[Entry]) -> Iterator[str]:
    with_mask = [entry for entry in entries if _has_content(old, entry["files"].get("mask"))]
    if not old.extension.is_from_run:  # another tool's manifest has no mask checksums
        yield from (entry["files"]["mask"] for entry in _entries_with_changed_mask(old, with_mask))
        return
    for entry in with_mask:
        name = entry["files"]["mask"]
        if zlib.crc32(old.path(name).read_bytes()) != entry.get("patchmill", {}).get("mask_crc32"):
            yield name


def _entries_with_changed_mask(old: Manifest, entries: list[Entry]) -> Iterator[Entry]:
    """Yield the entries whose mask no longer matches their summary."""
    task = task_class(old.task)
    try:
        objects = task.load_objects(old) if entries else {}
    except DatasetError:
        objects = {}
    for entry in entries:
        try:
            if task.verify_target(old, entry, objects.get(old.name(entry), PatchObjects())):
                yield entry
        except DatasetError:  # the user saved it in a form that cannot be read
            yield entry


def _edited_snapshots(old: Manifest, stems: Iterable[str]) -> Iterator[str]:
    """Yield the edited snapshots, and their SQLite logs, which may hold the latest edits."""
    if not old.path(SNAPSHOT_FOLDER).exists():
        return
    for name in (f"{SNAPSHOT_FOLDER}/{stem}.gpkg" for stem in stems):
        logs = [log for log in (f"{name}-wal", f"{name}-journal") if _has_content(old, log)]
        if _has_content(old, name) and (logs or not is_unmodified(old.path(name))):
            yield from (name, *logs)


def _copy_to_backup(old: Manifest, names: list[str]) -> Path:
    """Copy files to the first numbered folder that is new, or holds part of this backup."""

    def is_usable(folder: Path) -> bool:
        existing = {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*.*")}
        return existing <= set(names) and all(_has_copy(old, name, folder) for name in existing)

    candidates = (f"{BACKUP_FOLDER}/{number}" for number in count(1))
    backup = next(name for name in candidates if is_usable(old.path(name)))
    for name in names:
        with files.atomic_path(old.path(f"{backup}/{name}")) as temporary:
            shutil.copyfile(old.path(name), temporary)
    return old.path(backup)


def _has_content(old: Manifest, name: str | None) -> bool:
    return bool(name and (path := old.path(name)).is_file() and path.stat().st_size)


def _has_copy(old: Manifest, name: str, folder: Path | None) -> bool:
    """Return whether `folder` holds an identical copy of one of a dataset's files."""
    if folder is None or not (folder / name).is_file():
        return False
    return filecmp.cmp(old.path(name), folder / name, shallow=False)
