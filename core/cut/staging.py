"""Moving an update's staged files into the dataset. If interrupted, the next run finishes it."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .. import files
from ..dataset.checksums import EDITED_IN_PLACE, invalidate_checksums
from ..dataset.decisions import Decisions
from ..dataset.manifest import SNAPSHOT_FOLDER, Manifest
from ..dataset.objects import OBJECTS_FOLDER
from ..dataset.split_lists import Split
from ..errors import DatasetError
from ..files_in_use import discard_tree, remove_file, remove_tree
from ..formats.json_schema import read_json
from ..host import Host
from ..report import Report
from ..summaries.refresh import refresh_summaries, warn_of_outdated
from .folder import (
    RECIPE_NAME,
    SNAPSHOT_FILES,
    SNAPSHOT_NAMES,
    SQLITE_LOGS,
    UPDATE_FOLDER,
    move_files,
    remove_unlisted,
)
from .publish import publish

JOURNAL_NAME = ".journal.json"


@contextmanager
def fresh_folder(staging: Path) -> Iterator[None]:
    """Create an empty staging folder, and remove it if the body fails."""
    remove_tree(staging)
    staging.mkdir()
    try:
        yield
    except BaseException:
        discard_tree(staging)
        raise


def patch_files_in(staging: Path) -> list[str]:
    return [path.relative_to(staging).as_posix() for path in staging.rglob("patch_*")]


def commit(manifest: Manifest, split: Split | None, *, footprints: bool) -> None:
    """Write a journal and save the new manifest. After this, there is no rollback."""
    staging = manifest.path(UPDATE_FOLDER)
    journal = {
        "split": split and [split.lists, split.record, split.subsets],
        "snapshots": [path.stem for path in (staging / SNAPSHOT_FOLDER).glob("*.gpkg")],
        "files": patch_files_in(staging),
        "footprints": footprints,
    }
    files.write_atomic(staging / JOURNAL_NAME, json.dumps(journal))
    invalidate_checksums(manifest, if_intact=(*EDITED_IN_PLACE, OBJECTS_FOLDER))
    manifest.extension.updating = manifest.extension.updated = True
    manifest.save()


def finish(manifest: Manifest, report: Report, *, is_site: bool) -> Split | None:
    """Move the staged files into place, and rewrite the lists and annotation files.

    This cannot be cancelled. Return the new split.
    """
    folder, staging = manifest.folder, manifest.path(UPDATE_FOLDER)
    try:
        journal = read_json(staging / JOURNAL_NAME)
    except DatasetError as error:
        raise DatasetError(f"An update of {folder} cannot be finished. {error}") from error
    invalidate_checksums(manifest, [*journal["files"], RECIPE_NAME, *SNAPSHOT_FILES, *SQLITE_LOGS])
    for name in SQLITE_LOGS:
        remove_file(manifest.path(name))
    move_files(staging, folder, skip=JOURNAL_NAME)
    remove_unlisted(manifest, set(manifest.extension.folders))
    for name in set(SNAPSHOT_NAMES) - set(journal["snapshots"]):
        remove_file(manifest.path(f"{SNAPSHOT_FOLDER}/{name}.gpkg"))
    split, decisions = journal["split"] and Split(*journal["split"]), Decisions.load(manifest)
    split = publish(manifest, split, decisions, Host(), report, footprints=journal["footprints"])
    del manifest.extension.updating
    manifest.complete = True
    manifest.save()
    discard_tree(staging)
    refresh_summaries(manifest, report, collections=not is_site)
    warn_of_outdated(folder, report)
    return split
