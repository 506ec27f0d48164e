"""Making a collection, or changing which sites it has and how they are split.

A collection joins several datasets, called its sites, without copying them.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .. import files
from ..collection.collection import Collection, load_manifests
from ..collection.compatibility import compatibility_warnings
from ..dataset.collection_manifest import COLLECTION_FORMAT, SITE_SPLIT_KEYS, CollectionManifest
from ..dataset.manifest import MANIFEST_NAME, Manifest, is_collection
from ..dataset.split_lists import SPLITS, splits_line
from ..errors import DatasetError, RecipeError, join_names, pluralize
from ..host import Host
from ..remedies import remedy
from ..settings.blocks import Block
from ..settings.kinds import KeyPath
from ..splits.settings import SplitSettings
from ..summaries.refresh import refresh_collection
from .site_list import add_sites, find_datasets, remove_sites
from .site_splits import assign_sites


@dataclass(frozen=True)
class MergeResult:
    collection: Collection
    counts: Counter[str | None]  # the number of patches in each split
    lines: list[str]
    warnings: list[str]


def merge(
    out: Path,
    folders: Sequence[Path],
    host: Host,
    *,
    by_site: bool | None = None,
    split_options: Mapping[str, Any] | None = None,
    remove: Sequence[str] = (),
    reassign: bool = False,
) -> MergeResult:
    """Create or change the collection in `out`.

    `by_site` assigns whole sites to splits, with `split_options` (some of SITE_SPLIT_KEYS).
    An option that is left out keeps the collection's current value. A changed option, or
    `reassign`, assigns the sites that the collection already has anew.
    """
    if out.is_file() or (out / MANIFEST_NAME).exists():
        kind = "a file" if out.is_file() else "a dataset itself"
        raise DatasetError(
            f"{out} is {kind}. Name a new folder for the collection, then the sites."
        )
    warnings: list[str] = []
    previous = _load_existing(out)
    previous.require_complete(out)
    options = _site_split_options(previous, split_options or {}, by_site=by_site)
    datasets = find_datasets(out, folders, warnings)
    sites = remove_sites(out, add_sites(out, previous.sites, datasets), remove)
    new_count = len(set(sites) - set(previous.sites))
    if not sites:
        raise DatasetError("A collection needs at least one site. Name the datasets to merge.")

    listing = replace(previous, format=COLLECTION_FORMAT, split_options=options, sites=sites)
    if reassign or options != previous.split_options:
        listing.clear_splits()
    collection = join_sites(out, listing, load_manifests(out, sites, host), host, warnings)
    old_splits = {site.name: site.split for site in previous.sites}
    if any(old_splits.get(site.name, site.split) != site.split for site in listing.sites):
        warnings.append(
            "The splits have changed. A model trained earlier may have seen the new test split."
        )
    counts = Counter(patch.split for patch in collection.patches())
    warnings += [
        *compatibility_warnings(collection.sites),
        *_split_warnings(collection, counts, options),
    ]

    with files.lock_folder(out):
        if _load_existing(out) != previous:
            raise DatasetError(f"Another run has changed {out} meanwhile. Merge again.")
        listing.save(out)
    warnings += refresh_collection(out)
    return _summarize(collection, counts, new_count, warnings)


def join_sites(
    out: Path,
    listing: CollectionManifest,
    manifests: Sequence[Manifest],
    host: Host,
    warnings: list[str],
) -> Collection:
    """Return the collection, and fill in its classes and its new sites' splits in `listing`."""
    collection = Collection.from_sites(out, listing, manifests)
    overlaps = collection.overlaps
    overlaps.find(host)
    if listing.split_options:
        listing.sites = assign_sites(collection, SplitSettings(**listing.split_options), warnings)
        for site, entry in zip(collection.sites, listing.sites, strict=True):
            site.site_split = entry.split
        collection = collection.reread()
    with suppress(OSError):  # it is only a cache
        overlaps.save(out)
    listing.classes = {name: number for number, name in collection.classes.items() if number}
    listing.ignore_index = collection.ignore_index
    return collection


def _summarize(
    collection: Collection, counts: Counter[str | None], new_count: int, warnings: list[str]
) -> MergeResult:
    size = f"{pluralize(len(collection.sites), 'site')} ({new_count:,} new)"
    lines = [f"{collection.folder}: {size}, {pluralize(counts.total(), 'patch')}."]
    if collection.is_split:
        lines.append(splits_line(counts))
    changes = [split for site in collection.sites for split in site.changed_splits.values()]
    if moved_count := len(changes) - changes.count(None):
        lines.append(f"Patches moved to the split of an earlier, overlapping site: {moved_count:,}")
    if dropped_count := changes.count(None):
        warnings.append(
            "Patches in no split, because they share an area or a feature with another split in "
            f"another site: {dropped_count:,}"
        )
    return MergeResult(collection, counts, lines, warnings)


def _load_existing(out: Path) -> CollectionManifest:
    return CollectionManifest.load(out) if is_collection(out) else CollectionManifest()


def _site_split_options(
    previous: CollectionManifest, overrides: Mapping[str, Any], *, by_site: bool | None
) -> dict[str, Any] | None:
    """Return the options for assigning whole sites, or None if each site keeps its own splits."""
    if overrides and by_site is False:
        raise RecipeError("The ratios and the seed apply only when whole sites are assigned.")
    keeps_previous = by_site is None and previous.split_options
    if not (by_site or overrides or keeps_previous):
        return None
    options = {**(previous.split_options or {}), **overrides}
    keys = {k: list(v) if isinstance(v, tuple) else v for k, v in options.items() if v is not None}
    settings = Block(SplitSettings).parse(keys, KeyPath("", Path()))
    return {key: getattr(settings, key) for key in SITE_SPLIT_KEYS}


def _split_warnings(
    collection: Collection, counts: Counter[str | None], options: Mapping[str, Any] | None
) -> Iterator[str]:
    if options:
        shares = zip(SPLITS, SplitSettings(**options).shares, strict=True)
        if empty := [split for split, share in shares if share and not counts[split]]:
            yield (
                f"There are too few separate sites to give {' and '.join(empty)} one. Sites that "
                "show one place count as one; "
                + remedy(cli="`--splits keep`", algorithm="SPLITS=keep")
                + " divides that place instead."
            )
    elif unsplit := [s.name for s in collection.sites if s.manifest.entries and not s.own_splits]:
        yield (
            f"These sites have no splits, so their patches are in none: {join_names(unsplit, 5)}. "
            "Split them, or assign whole sites with "
            + remedy(cli="`--splits sites`.", algorithm="SPLITS=sites.")
        )
