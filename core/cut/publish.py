"""Rebuilding every derived file from the manifest, the object store, a split and the review."""

import fnmatch
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from .. import files
from ..dataset import split_lists
from ..dataset.checksums import invalidate_checksums, read_checksums
from ..dataset.decisions import REVIEW_NAME, Decisions
from ..dataset.footprints import FOOTPRINTS_NAME, can_have_footprints, footprints_geojson
from ..dataset.manifest import Manifest, safe_path
from ..dataset.split_lists import Split
from ..errors import DatasetError, join_names
from ..host import Host
from ..report import Report
from ..splits.review import apply_decisions, list_positions, overlap_warning, undo_decisions
from ..splits.settings import SplitSettings
from ..summaries.refresh import refresh_summaries, warn_of_outdated
from ..tasks.registry import task_class
from .splitting import deal_again

SPLITTING_MARKER_NAME = ".splitting"  # exists while some lists may be old and others new


def publish(
    manifest: Manifest,
    dealt: Split | None,
    decisions: Decisions,
    host: Host,
    report: Report,
    *,
    footprints: bool,
) -> Split | None:
    """Write the lists, tables, COCO and YOLO files and footprints. Return the split as reviewed.

    Footprints that exist are renewed even without `footprints`. The caller holds the folder's lock,
    saves the manifest, and then calls `renew_summaries`.
    """
    invalidate_checksums(manifest, _rebuilt_names(manifest))
    # The decisions are safe before any list changes, and with them the way back.
    pending = list_positions(dealt, {*decisions.original_positions, *decisions.verdicts})
    replace(decisions, original_positions=pending, is_pending=True).save(manifest)
    split, rejected = dealt and apply_decisions(dealt, decisions), decisions.rejected

    stale = {str(path) for path in derived_paths(manifest)}
    task = task_class(manifest.task)
    for relative, text in task.derived_files(manifest, split, rejected, report):
        host.stop_if_cancelled()
        path = manifest.path(relative)
        files.write_atomic(path, text)
        stale.discard(str(path))
    for name in stale:
        Path(name).unlink()
    footprints = footprints or manifest.path(FOOTPRINTS_NAME).exists()
    if footprints and can_have_footprints(manifest):
        text = footprints_geojson(manifest, split.by_name() if split else {}, rejected)
        files.write_atomic(manifest.path(FOOTPRINTS_NAME), text)
    elif footprints:
        report.warn(f"The CRS has no place on Earth, so {FOOTPRINTS_NAME} is not written.")
    if split:
        manifest.path(SPLITTING_MARKER_NAME).touch()
        split_lists.write_split(manifest.folder, split)
    manifest.path(SPLITTING_MARKER_NAME).unlink(missing_ok=True)
    settled = {name: pending[name] for name in decisions.verdicts}
    replace(decisions, original_positions=settled, is_pending=False).save(manifest)

    if manifest.extension:
        by_name = dealt.by_name() if dealt else {}
        for entry, name in zip(manifest.entries, manifest.names(), strict=True):
            entry.setdefault("patchmill", {})["split"] = by_name.get(name)
    if split and (warning := overlap_warning(manifest, split, decisions, decisions.verdicts)):
        report.warn(warning)
    if decisions.unmatched:
        report.warn(
            f"Decisions in {REVIEW_NAME} about places where this dataset has no patch: "
            f"{len(decisions.unmatched):,}. They are kept, for a run that cuts those patches again."
        )
    return split


def republish(
    manifest: Manifest, dealt: Split | None, decisions: Decisions, host: Host, report: Report
) -> Split | None:
    """Publish a finished dataset again. Another tool's manifest is left as it is."""
    split = publish(manifest, dealt, decisions, host, report, footprints=False)
    if manifest.extension:
        manifest.save()
    return split


def read_unreviewed_split(
    manifest: Manifest, decisions: Decisions, *, subsets: bool = True
) -> Split | None:
    """Return the lists on disk, which a person or another tool may have changed, before review."""
    stored = split_lists.read_split(manifest.folder, subsets=subsets)
    if stored is None:
        return None
    split, known, seen = undo_decisions(stored, decisions), set(manifest.names()), set()
    for part, names in split.lists.items():
        wrong = [
            n for n, times in Counter(names).items() if n not in known or n in seen or times > 1
        ]
        if wrong:
            raise DatasetError(
                f"splits/{part}.txt names patches that are unknown, repeated or also in another "
                f"split: {join_names(wrong, 5)}. Correct the lists, or split again."
            )
        seen.update(names)
    return split


def resplit(
    folder: Path, settings: SplitSettings, host: Host, keys: Collection[str] | None = None
) -> tuple[Split, Report]:
    """Split a dataset again. Settings other than the `stated` ones stay as it has them."""
    Manifest.require_exists(folder)  # before the lock, which would create the folder
    report = Report()
    with files.lock_folder(folder):
        manifest = Manifest.load(folder)
        manifest.require_complete()
        dealt = deal_again(manifest, settings, keys, host, report)
        decisions = Decisions.load(manifest)
        lists = (path.relative_to(folder).as_posix() for path in split_lists.list_files(folder))
        invalidate_checksums(manifest, [*lists, split_lists.SPLIT_RECORD_PATH])
        split = republish(manifest, dealt, decisions, host, report) or dealt
        refresh_summaries(manifest, report)
    warn_of_outdated(folder, report)
    return split, report


def _rebuilt_names(manifest: Manifest) -> Iterator[str]:
    """Yield the names in SHA256SUMS that `publish` writes or removes, whatever they now hold."""
    patterns = [p.replace("**/", "") for p in task_class(manifest.task).derived_patterns]
    is_rebuilt = re.compile("|".join(map(fnmatch.translate, [FOOTPRINTS_NAME, *patterns]))).match
    return filter(is_rebuilt, read_checksums(manifest))


def derived_paths(manifest: Manifest) -> Iterator[Path]:
    """Yield the task's derived files that now exist."""
    for pattern in task_class(manifest.task).derived_patterns:
        for path in manifest.folder.glob(pattern):
            yield safe_path(manifest.folder, path.relative_to(manifest.folder).as_posix())
