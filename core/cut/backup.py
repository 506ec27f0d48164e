"""Copies of the user's work in masks and snapshots, made before a run discards them."""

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
from .fingerprints import labels_from_snapshot
from .folder import RECIPE_NAME, SNAPSHOT_NAMES

BACKUP_FOLDER = "backup"


def back_up(
    old: Manifest,
    report: Report,
    entries: Iterable[Entry] = (),
    successor: Path | None = None,
    snapshots: Iterable[str] = SNAPSHOT_NAMES,
) -> None:
    """Copy what was edited, of these entries' masks and these snapshots, into a new backup folder.

    A file that the folder `successor` holds unchanged is not discarded, and needs no copy.
    """
    masks = list(_edited_masks(old, entries))
    copies = list(_edited_snapshots(old, snapshots)) if "inputs" in old.extension else []
    names = [n for n in masks + copies if not (successor and _equal(old.path(n), successor / n))]
    if not names:
        return
    folder = _copy(old, names)
    if old.is_legacy and (replaced := set(masks) & set(names)):
        names = [name for name in names if name not in replaced]
        report.warn(
            f"Patchmill 0.1 did not record whether a mask was edited, so {folder} has a copy of "
            f"each one that this run changes ({len(replaced):,}). Delete it if you edited none."
        )
    if names:
        report.warn(
            f"This run replaces {pluralize(len(names), 'file')} that had been edited: "
            f"{join_names(names, 5)}. A copy is in {folder}. To make an edit last, make it in the "
            "labels or the area."
        )


def back_up_only_labels(old: Manifest, report: Report, successor: Path) -> None:
    """Copy a snapshot of labels that no file holds, such as those of a scratch layer."""
    try:
        saved = read_recipe(old.path(RECIPE_NAME))
    except RecipeError:
        return
    names = [f"{SNAPSHOT_FOLDER}/{key}.gpkg" for key in labels_from_snapshot(saved, old)]
    if names := [
        n for n in names if _has_content(old, n) and not _equal(old.path(n), successor / n)
    ]:
        report.warn(
            f"{join_names(names)} may be the only copy of the earlier labels, so it is kept in "
            f"{_copy(old, names)}."
        )


def _edited_masks(old: Manifest, entries: Iterable[Entry]) -> Iterator[str]:
    masked = [entry for entry in entries if _has_content(old, entry["files"].get("mask"))]
    if "inputs" not in old.extension:  # another tool's, or a merge
        yield from (entry["files"]["mask"] for entry in _unlike_their_summaries(old, masked))
        return
    for entry in masked:
        name = entry["files"]["mask"]
        if zlib.crc32(old.path(name).read_bytes()) != entry.get("patchmill", {}).get("mask_crc32"):
            yield name


def _unlike_their_summaries(old: Manifest, entries: list[Entry]) -> Iterator[Entry]:
    task = task_class(old.task)
    try:
        store = task.load_objects(old) if entries else {}
    except DatasetError:
        store = {}
    for entry in entries:
        try:
            if task.verify_target(old, entry, store.get(old.name(entry), PatchObjects())):
                yield entry
        except DatasetError:  # saved in a form that we cannot read
            yield entry


def _edited_snapshots(old: Manifest, stems: Iterable[str]) -> Iterator[str]:
    """A GIS that still has the file open keeps its edits in a log beside it."""
    for name in (f"{SNAPSHOT_FOLDER}/{stem}.gpkg" for stem in stems):
        logs = [log for log in (f"{name}-wal", f"{name}-journal") if _has_content(old, log)]
        if _has_content(old, name) and (logs or not is_unmodified(old.path(name))):
            yield from (name, *logs)


def _copy(old: Manifest, names: list[str]) -> Path:
    """Use the first numbered folder that is new, or that a stopped run began with these files."""

    def suits(folder: Path) -> bool:
        held = [path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*.*")]
        return set(held) <= set(names) and all(_equal(old.path(n), folder / n) for n in held)

    home = next(f"{BACKUP_FOLDER}/{n}" for n in count(1) if suits(old.path(f"{BACKUP_FOLDER}/{n}")))
    for name in names:
        with files.atomic_path(old.path(f"{home}/{name}")) as draft:
            shutil.copyfile(old.path(name), draft)
    return old.path(home)


def _has_content(old: Manifest, name: str | None) -> bool:
    return bool(name and (path := old.path(name)).is_file() and path.stat().st_size)


def _equal(first: Path, second: Path) -> bool:
    return second.is_file() and filecmp.cmp(first, second, shallow=False)
