"""Making a collection, or changing which sites it has and how they are split."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import files
from ..contents.collection import Collection, load_sites
from ..contents.fitting import doubts
from ..contents.renewal import renew_collection
from ..dataset.manifest import MANIFEST_NAME, is_collection
from ..dataset.roster import DEALING_KEYS, ROSTER_FORMAT, Roster
from ..dataset.split_lists import SPLITS
from ..errors import DatasetError, RecipeError, counted, listing
from ..host import Host
from ..settings.blocks import Block
from ..settings.kinds import Place
from ..splits.settings import SplitSettings
from .site_dealing import deal_sites
from .site_listing import find_datasets, with_added, without


@dataclass(frozen=True)
class Merged:
    collection: Collection
    counts: Counter[str | None]  # of the patches, by split
    lines: list[str]
    warnings: list[str]


def merge(
    out: Path,
    folders: Sequence[Path],
    host: Host,
    *,
    by_site: bool | None = None,
    dealing: Mapping[str, Any] | None = None,
    remove: Sequence[str] = (),
) -> Merged:
    """`dealing` has some of DEALING_KEYS. What is left out stays as the collection has it."""
    if out.is_file() or (out / MANIFEST_NAME).exists():
        what = "a file" if out.is_file() else "a dataset itself"
        raise DatasetError(
            f"{out} is {what}. Name a new folder for the collection, then the sites."
        )
    warnings: list[str] = []
    old = _stored(out)
    rules = _rules(old, dealing or {}, by_site=by_site)
    sites = without(out, with_added(out, old.sites, find_datasets(out, folders, warnings)), remove)
    new = len(set(sites) - set(old.sites))
    if not sites:
        raise DatasetError("A collection needs at least one site. Name the datasets to merge.")

    if rules != old.dealing:
        sites = [replace(site, split=None) for site in sites]
        if new < len(sites):
            warnings.append(
                "The splits have changed. A model trained earlier may know the new test."
            )
    roster = replace(old, format=ROSTER_FORMAT, dealing=rules, sites=sites)
    manifests = load_sites(out, sites, host)
    collection = Collection.of(out, roster, manifests)
    if rules:
        dealt = zip(
            sites, deal_sites(collection, SplitSettings(**rules), host, warnings), strict=True
        )
        roster.sites = [replace(site, split=split) for site, split in dealt]
        collection = Collection.of(out, roster, manifests)
    roster.classes = {name: number for number, name in collection.classes.items() if number}
    roster.ignore_index = collection.ignore_index
    counts = Counter(member.split for member in collection.members())
    warnings += [*doubts(collection.sites), *_split_doubts(collection, counts, rules)]

    with files.writing(out):
        if _stored(out) != old:
            raise DatasetError(f"Another run has changed {out} meanwhile. Merge again.")
        roster.save(out)
    warnings += renew_collection(out)
    size = f"{counted(len(sites), 'site')} ({new:,} new)"
    lines = [f"{out}: {size}, {counted(counts.total(), 'patch')}."]
    if collection.is_split:
        lines.append(f"Splits: {listing(f'{part} {counts[part]:,}' for part in SPLITS)}")
    changes = [part for site in collection.sites for part in site.changed_splits.values()]
    if moved := len(changes) - changes.count(None):
        lines.append(f"Patches that take the split of an earlier site on their ground: {moved:,}")
    if lost := changes.count(None):
        warnings.append(
            "Patches in no split, for sharing ground or a feature with another split in another "
            f"site: {lost:,}"
        )
    return Merged(collection, counts, lines, warnings)


def _stored(out: Path) -> Roster:
    return Roster.load(out) if is_collection(out) else Roster()


def _rules(old: Roster, given: Mapping[str, Any], *, by_site: bool | None) -> dict[str, Any] | None:
    if given and by_site is False:
        raise RecipeError("The ratios and the seed are for dealing whole sites, not for keeping.")
    if not (by_site or given or (by_site is None and old.dealing)):
        return None
    settings = Block(SplitSettings).parse({**(old.dealing or {}), **given}, Place("", Path()))
    return {key: getattr(settings, key) for key in DEALING_KEYS}


def _split_doubts(
    collection: Collection, counts: Counter[str | None], rules: Mapping[str, Any] | None
) -> Iterator[str]:
    if rules:
        shares = zip(SPLITS, SplitSettings(**rules).shares, strict=True)
        if empty := [part for part, share in shares if share and not counts[part]]:
            yield (
                f"There are too few separate sites to give {' and '.join(empty)} one. Sites that "
                "show one place count as one; `--splits keep` divides that place instead."
            )
    elif unsplit := [s.name for s in collection.sites if s.manifest.entries and not s.own_splits]:
        yield (
            f"These sites have no splits, so their patches are in none: {listing(unsplit, 5)}. "
            "Split them, or deal whole sites with `--splits sites` (in QGIS: SPLITS)."
        )
