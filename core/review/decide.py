"""Reject, move and restore patches."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ..collection.collection import Collection
from ..collection.sites import Site
from ..cut.publish import read_unreviewed_split, republish
from ..dataset.decisions import REJECTED, Decisions
from ..dataset.manifest import Manifest
from ..dataset.split_lists import SPLITS, splits_line
from ..errors import DatasetError, RecipeError, join_names
from ..host import Host
from ..report import Report
from ..splits.review import left_out_warning
from .editing import open_for_editing

Verdicts = Mapping[str, str | None]  # by patch name: REJECTED, a split, or None to restore


class ReviewResult(NamedTuple):
    collection: Collection  # as it is now
    counts: Counter[str]  # the number of patches in each split, and of REJECTED ones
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
    with open_for_editing(folder, host) as editor:
        collection = editor.collection
        by_site, before = _by_site(collection, verdicts), collection.splits_by_name()
        for site in collection.sites:
            # Without new decisions, the stored ones are applied again.
            has_stored = collection.is_single or site.decisions.original_lines
            if site in by_site or (has_stored and not verdicts):
                with editor.changing(site) as manifest:
                    _record(manifest, by_site.get(site, {}), host, is_whole=bool(site.site_split))
        collection = collection.reread()
        after = collection.splits_by_name()
        stored = {
            site.patch_name(name): verdict
            for site in collection.sites
            for name, verdict in site.decisions.verdicts.items()
        }
    moved = {s.patch_name(n) for s, new in by_site.items() for n in new if new[n] in SPLITS}
    left_out = [name for name in {*before, *moved} - after.keys() if stored.get(name) != REJECTED]
    if moved and left_out:
        editor.report.warn(left_out_warning(left_out))

    counts = Counter([*after.values(), *(v for v in stored.values() if v == REJECTED)])
    lines = [f"Rejected: {counts[REJECTED]:,}. Moved: {len(stored) - counts[REJECTED]:,}."]
    lines += [splits_line(counts)] if collection.is_split else []
    return ReviewResult(collection, counts, lines, editor.report.warnings)


def _record(manifest: Manifest, verdicts: Verdicts, host: Host, *, is_whole: bool) -> None:
    """Save one site's decisions. `is_whole` means that its collection assigns it to a split."""
    decisions = Decisions.load(manifest)
    unreviewed = read_unreviewed_split(manifest, decisions)
    if not (unreviewed or is_whole) and set(verdicts.values()) - {None, REJECTED}:
        raise DatasetError(
            f"{manifest.folder} has no splits to move patches between. Split it first or, if it "
            "is a site, move them in its collection."
        )
    merged = {**decisions.verdicts, **verdicts}
    decisions.verdicts = {name: verdict for name, verdict in merged.items() if verdict}
    republish(manifest, unreviewed, decisions, host, Report())


def _by_site(collection: Collection, verdicts: Verdicts) -> dict[Site, dict[str, str | None]]:
    """Return the verdicts by site, and by each patch's name within its site.

    The user may name a patch by any of its files, with or without the folder and extension.
    """
    by_stem = {
        site.patch_name(name).partition(".")[0]: (index, name)
        for index, site in enumerate(collection.sites)
        for name in site.manifest.names()
    }
    stems = {n: n.strip().replace("\\", "/").rpartition("/")[2].partition(".")[0] for n in verdicts}
    if unknown := [name for name, stem in stems.items() if stem not in by_stem]:
        example = f" Its names are like {next(iter(by_stem))}." if by_stem else ""
        raise DatasetError(f"{collection.folder} has no patch {join_names(unknown, 5)}.{example}")
    by_site = defaultdict[Site, dict[str, str | None]](dict)
    for typed_name, verdict in verdicts.items():
        index, name = by_stem[stems[typed_name]]
        by_site[collection.sites[index]][name] = verdict
    return by_site
