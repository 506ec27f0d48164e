"""Keeping stats.json, the card and the checksums current, where they exist.

The card is a dataset's README.md. A dataset that belongs to a collection is one of its sites.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import files
from ..collection.collection import Collection
from ..dataset.checksums import invalidate_checksums, refresh_checksums
from ..dataset.collection_manifest import CollectionManifest
from ..dataset.manifest import (
    AUDIT_REPORT_NAME,
    CARD_NAME,
    CHECKSUMS_NAME,
    COLLECTION_NAME,
    EVALUATION_REPORT_NAME,
    STATS_NAME,
    Manifest,
    is_collection,
)
from ..dataset.split_lists import ALL_PATCHES, SPLITS
from ..errors import DatasetError, join_names
from ..files import safe_path
from ..formats.json_schema import TEXT, list_of, read_json
from ..host import Host
from ..remedies import WRITE_CHECKSUMS, tool_name
from ..report import Report
from .card import refresh_card
from .stats import PatchStats, save_stats, split_to_measure

COLLECTIONS_NAME = ".collections.json"  # a site's backlinks to collections it cannot find nearby
LEVELS_SEARCHED = 2  # how many parent folders are searched for a site's collections
MANUAL_REFRESH_COMMANDS = {
    AUDIT_REPORT_NAME: tool_name("audit --report", "Audit"),
    EVALUATION_REPORT_NAME: tool_name("evaluate --report", "Evaluate"),
    "terratorch.yaml": tool_name("export --format terratorch", "Export"),
}


def refresh_summaries(
    manifest: Manifest, report: Report, *, rewritten: Iterable[str] = (), collections: bool = True
) -> None:
    """Update the summaries of a dataset whose manifest is saved, and those of its collections.

    The caller holds the folder's lock. `rewritten` names files that it wrote outside `publish`.
    One that changes many sites sets `collections` to false, and refreshes those once at the end.
    This cannot be cancelled, since that would leave outdated figures.
    """
    invalidate_checksums(manifest, rewritten, if_intact=())
    if _has_summaries(manifest.folder):
        for warning in _refresh(Collection.from_manifest(manifest)):
            report.warn(warning)
    if changed_files := refresh_checksums(manifest):
        report.warn(
            f"{CHECKSUMS_NAME} keeps the old checksums of files that were edited or damaged: "
            f"{join_names(changed_files, 5)}. Accept them with " + WRITE_CHECKSUMS
        )
    if collections:
        refresh_collections(find_collections([manifest.folder]), report)


def refresh_collections(folders: Iterable[Path], report: Report) -> None:
    for folder in folders:
        for warning in refresh_collection(folder):
            report.warn(f"In {folder}: " + warning)


def refresh_collection(folder: Path) -> list[str]:
    """Update the statistics and the card of a collection, and return warnings."""
    if not _has_summaries(folder):
        return []
    try:
        with files.lock_folder(folder):
            collection = Collection.open(folder)
            _write_backlinks(collection)
            return list(_refresh(collection))
    except DatasetError as error:
        remedy = tool_name("stats", "Statistics") + " updates them. "
        return [f"{STATS_NAME} and the card are not updated; " + remedy + str(error)]


@contextmanager
def open_for_summaries(folder: Path) -> Iterator[Collection]:
    """Lock and open a dataset or collection, so that its statistics or its card can be written."""
    with files.lock_folder(folder):
        dataset = Collection.open(folder)
        if not dataset.is_single:
            _write_backlinks(dataset)
        yield dataset
        if dataset.is_single:
            refresh_checksums(dataset.manifests[0])


def warn_of_outdated(folder: Path, report: Report) -> None:
    """Warn about outdated files that are not refreshed automatically."""
    for name, command in MANUAL_REFRESH_COMMANDS.items():
        if (folder / name).exists():
            report.warn(f"{name} is now out of date. Update it with " + command + ".")


def _has_summaries(folder: Path) -> bool:
    return (folder / STATS_NAME).is_file() or (folder / CARD_NAME).is_file()


def _refresh(dataset: Collection) -> Iterator[str]:
    """Update stats.json and the card where they exist, and yield warnings."""
    for name, refresh in ((STATS_NAME, _refresh_stats), (CARD_NAME, refresh_card)):
        try:
            if (dataset.folder / name).is_file():
                yield from refresh(dataset)
        except DatasetError as error:
            yield f"{name} is not updated. " + str(error)


def _refresh_stats(dataset: Collection) -> Iterator[str]:
    """Rewrite stats.json for the split that it describes, and yield warnings."""
    cache, split = PatchStats.load(dataset.folder), None
    with suppress(DatasetError, TypeError, KeyError):  # a damaged file is simply written again
        split = str(read_json(safe_path(dataset.folder, STATS_NAME))["split"])
    if split == ALL_PATCHES and cache.follows_train:
        split = None
    lists = {name for names in dataset.list_names().values() for name in names}
    if split not in (None, ALL_PATCHES, *SPLITS, *lists):
        yield f"The list '{split}' no longer exists, so {STATS_NAME} now describes train."
        split = None
    save_stats(dataset, split_to_measure(dataset, split), cache, Host())


def _write_backlinks(collection: Collection) -> None:
    """Record the collection's path in each site that would not find it by searching.

    Write errors are ignored: a read-only site never changes, so it needs no link.
    """
    folder = collection.folder.resolve()
    for manifest in collection.manifests:
        site = manifest.folder.resolve()
        is_nearby = {folder, folder.parent} & {*site.parents[:LEVELS_SEARCHED]}
        if not is_nearby:
            with suppress(OSError, ValueError):
                link = Path(os.path.relpath(folder, site)).as_posix()
                paths = sorted({*_read_backlinks(site), link})
                files.write_atomic(manifest.path(COLLECTIONS_NAME), json.dumps(paths) + "\n")


def _read_backlinks(site: Path) -> list[str]:
    with suppress(DatasetError):
        if list_of(TEXT)(paths := read_json(safe_path(site, COLLECTIONS_NAME))):
            return list(paths)
    return []


def find_collections(sites: Iterable[Path]) -> Iterator[Path]:
    """Yield the collections that have any of these sites, found in their parents or by backlink."""
    sites = {site.resolve() for site in sites}
    folders = {Path(os.path.normpath(s / path)) for s in sites for path in _read_backlinks(s)}
    for parent in {parent for site in sites for parent in site.parents[:LEVELS_SEARCHED]}:
        with suppress(OSError):
            folders |= {parent, *(path.parent for path in parent.glob(f"*/{COLLECTION_NAME}"))}
    for folder in sorted(folders):
        with suppress(DatasetError, OSError, ValueError):
            entries = CollectionManifest.load(folder).sites if is_collection(folder) else ()
            if any(entry.folder(folder).resolve() in sites for entry in entries):
                yield folder
