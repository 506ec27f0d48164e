"""Reject, move and restore patches."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from .. import files
from ..cut.publish import read_unreviewed_split, republish
from ..dataset.decisions import REJECTED, Decisions
from ..dataset.manifest import Manifest
from ..dataset.split_lists import SPLITS, Split
from ..errors import DatasetError, RecipeError, join_names
from ..host import Host
from ..report import Report
from ..splits.review import overlap_warning
from ..summaries.refresh import refresh_summaries

Verdicts = Mapping[str, str | None]  # by patch name: REJECTED, a split, or None to restore


class ReviewResult(NamedTuple):
    patches: int
    rejected: int
    split: Split | None
    lines: list[str]
    warnings: list[str]


def parse_verdicts(
    reject: Iterable[str], restore: Iterable[str], move: Iterable[str], to: str | None
) -> Verdicts:
    """Combine lists of patch names into one verdict per patch."""
    move = list(move)
    if bool(move) != bool(to):
        choices = join_names(SPLITS)
        raise RecipeError(f"A move needs both the patches and their new split: {choices}.")
    verdicts: dict[str, str | None] = {}
    for names, verdict in ((reject, REJECTED), (restore, None), (move, to)):
        for name in names:
            if verdicts.setdefault(name, verdict) != verdict:
                raise RecipeError(f"{name} is given two different decisions.")
    return verdicts


def review(folder: Path, verdicts: Verdicts, host: Host) -> ReviewResult:
    """Record decisions, and rewrite every file that depends on them. No patch is deleted."""
    report = Report()
    Manifest.require_exists(folder)  # check first, since locking would create a missing folder
    with files.lock_folder(folder):
        manifest = Manifest.load(folder)
        manifest.require_complete()
        decisions, new_verdicts = Decisions.load(manifest), _by_full_name(manifest, verdicts)
        base_split = read_unreviewed_split(manifest, decisions)
        if base_split is None and set(new_verdicts.values()) - {None, REJECTED}:
            raise DatasetError(f"{folder} has no splits to move patches between. Split it first.")
        merged = {**decisions.verdicts, **new_verdicts}
        decisions.verdicts = {name: verdict for name, verdict in merged.items() if verdict}
        split = republish(manifest, base_split, decisions, host, Report())
        refresh_summaries(manifest, report)
    if split and (warning := overlap_warning(manifest, split, decisions, new_verdicts)):
        report.warn(warning)

    rejected_count = len(decisions.rejected)
    lines = [f"Rejected: {rejected_count:,}. Moved: {len(decisions.verdicts) - rejected_count:,}."]
    lines += [f"Splits: {split.counts_text()}"] if split else []
    return ReviewResult(len(manifest.entries), rejected_count, split, lines, report.warnings)


def _by_full_name(manifest: Manifest, verdicts: Verdicts) -> dict[str, str | None]:
    """Return the verdicts by patch name.

    The user may name a patch by any of its files, with or without the folder and extension.
    """
    by_stem = {name.partition(".")[0]: name for name in manifest.names()}
    stems = {n: n.strip().replace("\\", "/").rpartition("/")[2].partition(".")[0] for n in verdicts}
    if unknown := [name for name, stem in stems.items() if stem not in by_stem]:
        example = f" Its names are like {next(iter(by_stem))}." if by_stem else ""
        raise DatasetError(f"{manifest.folder} has no patch {join_names(unknown, 5)}.{example}")
    return {by_stem[stems[name]]: verdict for name, verdict in verdicts.items()}
