"""Publishing: rebuilding every derived file from the manifest, objects, split and review.

Derived files are the split lists, COCO, YOLO and the like; nothing is uploaded. The unreviewed
split is the one before a reviewer rejected or moved any patch.
"""

import fnmatch
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .. import files
from ..dataset import split_lists
from ..dataset.checksums import invalidate_checksums, read_checksums
from ..dataset.decisions import REVIEW_NAME, Decisions
from ..dataset.footprints import FOOTPRINTS_NAME, can_have_footprints, footprints_geojson
from ..dataset.manifest import Manifest
from ..dataset.objects import Objects
from ..dataset.split_lists import Split
from ..errors import DatasetError, join_names
from ..files import safe_path
from ..files_in_use import remove_file
from ..host import Host
from ..report import Report
from ..splits.review import (
    apply_decisions,
    left_out_by_moves,
    left_out_warning,
    list_line_numbers,
    undo_decisions,
)
from ..splits.settings import SplitSettings
from ..tasks.registry import task_class
from .splitting import build_split_inputs, split_again

SPLITTING_MARKER_NAME = ".splitting"  # exists while the split lists are being rewritten


def publish(
    manifest: Manifest,
    unreviewed: Split | None,
    decisions: Decisions,
    host: Host,
    report: Report,
    *,
    footprints: bool,
    label_files: bool = True,
) -> Split | None:
    """Write the label files, lists, tables and footprints. Return the split as reviewed.

    Existing footprints are rewritten even without `footprints`. The caller holds the folder's lock,
    saves the manifest, and then calls `refresh_summaries`.
    """
    task, rejected = task_class(manifest.task), decisions.rejected
    objects = task.load_objects(manifest)
    if label_files:
        invalidate_checksums(manifest, _checksummed(manifest, task.label_patterns), if_intact=())
        _replace_files(manifest, task.label_patterns, task.label_files(manifest, objects), host)
    split = unreviewed and apply_decisions(unreviewed, decisions)
    left_out = _left_out(manifest, objects, split, decisions)
    split = split.without(left_out) if split and left_out else split

    invalidate_checksums(
        manifest, _checksummed(manifest, [FOOTPRINTS_NAME, *task.derived_patterns])
    )
    # Save the decisions first, so that the unreviewed split can be recovered after a crash.
    affected = {*decisions.verdicts, *left_out}
    lines = list_line_numbers(unreviewed, {*decisions.original_lines, *affected})
    replace(decisions, original_lines=lines, is_pending=True).save(manifest)

    derived_files = task.derived_files(manifest, objects, split, rejected, report)
    _replace_files(manifest, task.derived_patterns, derived_files, host)
    footprints = footprints or manifest.path(FOOTPRINTS_NAME).exists()
    if footprints and can_have_footprints(manifest):
        text = footprints_geojson(manifest, split.by_name() if split else {}, rejected)
        files.write_atomic(manifest.path(FOOTPRINTS_NAME), text)
    elif footprints:
        report.warn(f"The CRS is not tied to the Earth, so {FOOTPRINTS_NAME} is not written.")
    if split:
        manifest.path(SPLITTING_MARKER_NAME).touch()
        split_lists.write_split(manifest.folder, split)
    remove_file(manifest.path(SPLITTING_MARKER_NAME))
    final_lines = {name: lines[name] for name in affected}
    replace(decisions, original_lines=final_lines, is_pending=False).save(manifest)

    if manifest.extension:
        by_name = unreviewed.by_name() if unreviewed else {}
        for entry, name in zip(manifest.entries, manifest.names(), strict=True):
            entry.setdefault("patchmill", {})["split"] = by_name.get(name)
    if left_out:
        report.warn(left_out_warning(left_out))
    if decisions.unmatched:
        report.warn(
            f"Decisions in {REVIEW_NAME} that match no patch of this dataset: "
            f"{len(decisions.unmatched):,}. They are kept, for a run that cuts those patches again."
        )
    return split


def _replace_files(
    manifest: Manifest, patterns: Sequence[str], texts: Iterable[tuple[str, str]], host: Host
) -> None:
    """Write each text to its path, and delete the other files that match the patterns."""
    stale_paths = {str(path) for path in _matching_paths(manifest, patterns)}
    for relative, text in texts:
        host.stop_if_cancelled()
        path = manifest.path(relative)
        files.write_atomic(path, text)
        stale_paths.discard(str(path))
    for name in stale_paths:
        remove_file(Path(name))


def _left_out(
    manifest: Manifest, objects: Objects, split: Split | None, decisions: Decisions
) -> set[str]:
    """Return the patches that would leak into the split of a patch that review moved."""
    if not (split and decisions.moved and manifest.patch_size):
        return set()
    return left_out_by_moves(build_split_inputs(manifest, objects), split, decisions.moved)


def republish(
    manifest: Manifest, unreviewed: Split | None, decisions: Decisions, host: Host, report: Report
) -> Split | None:
    """Publish a finished dataset's new split or decisions, which change no patch's label file.

    Another tool's manifest is left as it is.
    """
    split = publish(
        manifest, unreviewed, decisions, host, report, footprints=False, label_files=False
    )
    if manifest.extension:
        manifest.save()
    return split


def read_unreviewed_split(
    manifest: Manifest, decisions: Decisions, *, subsets: bool = True
) -> Split | None:
    """Read and check the split lists, and undo the review decisions in them."""
    stored = split_lists.read_split(manifest.folder, subsets=subsets)
    if stored is None:
        return None
    split, all_names, seen = undo_decisions(stored, decisions), set(manifest.names()), set()
    for key, names in split.lists.items():
        counts = Counter(names)
        if invalid := [n for n in counts if n not in all_names or n in seen or counts[n] > 1]:
            raise DatasetError(
                f"splits/{key}.txt names patches that are unknown, repeated or also in another "
                f"split: {join_names(invalid, 5)}. Correct the lists, or split again."
            )
        seen.update(names)
    return split


def resplit_dataset(
    manifest: Manifest,
    settings: SplitSettings,
    keys: Collection[str] | None,
    host: Host,
    report: Report,
) -> None:
    """Split a dataset again. With `keys`, only those settings replace the recorded ones.

    The caller holds the folder's lock, and then refreshes the summaries.
    """
    unreviewed = split_again(manifest, settings, keys, host, report)
    decisions = Decisions.load(manifest)
    list_paths = split_lists.generated_list_paths(manifest.folder)
    list_names = (path.relative_to(manifest.folder).as_posix() for path in list_paths)
    invalidate_checksums(manifest, [*list_names, split_lists.SPLIT_RECORD_PATH])
    republish(manifest, unreviewed, decisions, host, report)


def _checksummed(manifest: Manifest, patterns: Sequence[str]) -> Iterator[str]:
    """Yield the names in SHA256SUMS that match the patterns."""
    names = read_checksums(manifest)
    for pattern in patterns:
        yield from filter(re.compile(fnmatch.translate(pattern.replace("**/", ""))).match, names)


def derived_paths(manifest: Manifest) -> Iterator[Path]:
    """Yield the task's derived files and label files that exist."""
    task = task_class(manifest.task)
    return _matching_paths(manifest, [*task.derived_patterns, *task.label_patterns])


def _matching_paths(manifest: Manifest, patterns: Sequence[str]) -> Iterator[Path]:
    for pattern in patterns:
        for path in manifest.folder.glob(pattern):
            yield safe_path(manifest.folder, path.relative_to(manifest.folder).as_posix())
