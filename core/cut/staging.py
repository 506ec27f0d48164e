"""Putting an update in place so that, killed at any moment, the next run finishes it."""

from __future__ import annotations

import hashlib
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .. import files
from ..dataset.checksums import renew_checksums
from ..dataset.decisions import Decisions
from ..dataset.manifest import CHECKSUMS_NAME, MANIFEST_NAME, OURS, Manifest, read_json
from ..dataset.split_lists import Split
from ..errors import DatasetError
from ..host import Host
from ..report import Report
from .folder import (
    SNAPSHOT_FOLDER,
    SNAPSHOT_NAMES,
    SNAPSHOT_SIDE_FILES,
    UPDATE_FOLDER,
    move_up,
    remove_unlisted,
)
from .publish import RENEWED_BY, publish

JOURNAL_NAME = ".journal.json"
UPDATING, UPDATED = "updating", "updated"  # keys of ours in the manifest


@contextmanager
def preparing(staging: Path) -> Iterator[None]:
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    try:
        yield
    except BaseException:
        shutil.rmtree(staging, ignore_errors=True)
        raise


def commit(manifest: Manifest, dealt: Split | None, footprints: bool) -> None:
    """From the moment that this manifest is saved, there is only the way forward."""
    staging = manifest.path(UPDATE_FOLDER)
    journal = {
        "split": dealt and [dealt.lists, dealt.record, dealt.shares],
        "snapshots": [path.stem for path in (staging / SNAPSHOT_FOLDER).glob("*.gpkg")],
        "files": [path.relative_to(staging).as_posix() for path in staging.rglob("patch_*")],
        "footprints": footprints,
    }
    files.write_whole(staging / JOURNAL_NAME, json.dumps(journal))
    manifest.head[OURS] |= {UPDATING: True, UPDATED: True}
    manifest.save()


def finish(manifest: Manifest, report: Report) -> Split | None:
    """Return the split as reviewed. This is not cancelled, since it leaves no choice."""
    folder, staging = manifest.folder, manifest.path(UPDATE_FOLDER)
    try:
        journal = read_json(staging / JOURNAL_NAME)
    except DatasetError as error:
        raise DatasetError(f"An update of {folder} cannot be finished. {error}") from error
    for name in SNAPSHOT_SIDE_FILES:
        manifest.path(name).unlink(missing_ok=True)
    move_up(staging, folder, spared=JOURNAL_NAME)
    remove_unlisted(manifest, set(manifest.ours["folders"]))
    for name in set(SNAPSHOT_NAMES) - set(journal["snapshots"]):
        manifest.path(f"{SNAPSHOT_FOLDER}/{name}.gpkg").unlink(missing_ok=True)
    dealt = journal["split"] and Split(*journal["split"])
    split = publish(
        manifest, dealt, Decisions.load(manifest), Host(), report, footprints=journal["footprints"]
    )
    del manifest.head[OURS][UPDATING]
    manifest.head["complete"] = True
    text = manifest.text()  # it is saved last
    digest = hashlib.sha256(text.encode()).hexdigest()
    renew_checksums(manifest, set(journal["files"]), {MANIFEST_NAME: digest})
    files.write_whole(folder / MANIFEST_NAME, text)
    shutil.rmtree(staging)
    for name, command in RENEWED_BY.items():
        if name != CHECKSUMS_NAME and (folder / name).exists():
            report.warn(f"{name} is from before the update. `patchmill {command}` renews it.")
    return split
