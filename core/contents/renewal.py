"""Keeping stats.json, the card and the checksums current, where they exist."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .. import files
from ..dataset.checksums import release_checksums, renew_checksums
from ..dataset.manifest import (
    CARD_NAME,
    CHECKSUMS_NAME,
    COLLECTION_NAME,
    REPORT_NAME,
    STATS_NAME,
    Manifest,
    inside,
    is_collection,
    read_json,
)
from ..dataset.roster import Roster
from ..dataset.rules import TEXT, list_of
from ..dataset.split_lists import EVERY_PATCH, SPLITS, list_names
from ..errors import DatasetError, listing
from ..host import Host
from ..report import Report
from .card import renew_card
from .collection import Collection
from .patch_sums import PatchSums
from .stats import save_stats, split_to_measure

COLLECTIONS_NAME = ".collections.json"  # in a site: its collections that do not lie near it
LEVELS_SEARCHED = 2
NOT_RENEWED = {REPORT_NAME: "audit --report", "terratorch.yaml": "export --format terratorch"}


def renew_summaries(manifest: Manifest, report: Report, *, rewritten: Iterable[str] = ()) -> None:
    """Renew the summaries of a dataset whose manifest is saved, and those of its collections.

    The caller holds the folder's lock. `rewritten` names files that it wrote apart from `publish`.
    This is not cancelled, since it would leave figures that are wrong.
    """
    folder = manifest.folder
    release_checksums(manifest, rewritten, carried_over=())
    warnings = list(_renew(Collection.plain(manifest))) if _has_summaries(folder) else []
    if changed := renew_checksums(manifest):
        warnings.append(
            f"{CHECKSUMS_NAME} keeps the old sums of files that were edited or damaged: "
            f"{listing(changed, 5)}. `patchmill verify --write-checksums` accepts them."
        )
    for collection in _collections_of(folder):
        warnings += [f"In {collection}: {text}" for text in renew_collection(collection)]
    for warning in warnings:
        report.warn(warning)


def renew_collection(folder: Path) -> list[str]:
    """Renew the statistics and the card of a collection. Return warnings."""
    if not _has_summaries(folder):
        return []
    try:
        with files.writing(folder):
            collection = Collection.open(folder)
            _note_in_sites(collection)
            return list(_renew(collection))
    except DatasetError as error:
        return [f"{STATS_NAME} and the card are not renewed; `patchmill stats` does that. {error}"]


@contextmanager
def describing(folder: Path) -> Iterator[Collection]:
    """Lock and open a dataset or collection, so that its statistics or its card can be written."""
    with files.writing(folder):
        dataset = Collection.open(folder)
        if not dataset.is_plain:
            _note_in_sites(dataset)
        yield dataset
        if dataset.is_plain:
            renew_checksums(dataset.manifests[0])


def warn_of_outdated(folder: Path, report: Report) -> None:
    """Name the files that record one moment, and that only their own command writes."""
    for name, command in NOT_RENEWED.items():
        if (folder / name).exists():
            report.warn(f"{name} is from before this change. `patchmill {command}` renews it.")


def _has_summaries(folder: Path) -> bool:
    return (folder / STATS_NAME).is_file() or (folder / CARD_NAME).is_file()


def _renew(dataset: Collection) -> Iterator[str]:
    for name, renew in ((STATS_NAME, _renew_stats), (CARD_NAME, renew_card)):
        try:
            yield from renew(dataset) if (dataset.folder / name).is_file() else ()
        except DatasetError as error:
            yield f"{name} is not renewed. {error}"


def _renew_stats(dataset: Collection) -> Iterator[str]:
    sums, asked = PatchSums.load(dataset.folder), None
    with suppress(DatasetError, TypeError, KeyError):  # a damaged file is simply written again
        asked = str(read_json(inside(dataset.folder, STATS_NAME))["split"])
    if asked == EVERY_PATCH and sums.follows_train:
        asked = None
    lists = {name for manifest in dataset.manifests for name in list_names(manifest.folder)}
    if asked not in (None, EVERY_PATCH, *SPLITS, *lists):
        yield f"The list '{asked}' is gone, so {STATS_NAME} now describes train."
        asked = None
    save_stats(dataset, split_to_measure(dataset, asked), sums, Host())


def _note_in_sites(collection: Collection) -> None:
    """Let the sites that would not find their collection know of it.

    A site that cannot be written to does not change either, so it needs no note.
    """
    folder = collection.folder.resolve()
    for manifest in collection.manifests:
        site = manifest.folder.resolve()
        if not {folder, folder.parent} & {*site.parents[:LEVELS_SEARCHED]}:
            with suppress(OSError, ValueError):
                paths = sorted({*_noted(site), Path(os.path.relpath(folder, site)).as_posix()})
                files.write_whole(manifest.path(COLLECTIONS_NAME), json.dumps(paths) + "\n")


def _noted(site: Path) -> list[str]:
    with suppress(DatasetError):
        if list_of(TEXT)(paths := read_json(inside(site, COLLECTIONS_NAME))):
            return list(paths)
    return []


def _collections_of(site: Path) -> Iterator[Path]:
    """Yield the collections that list a site: above it, beside it, or named in its note."""
    site = site.resolve()
    folders = {Path(os.path.normpath(site / path)) for path in _noted(site)}
    for above in site.parents[:LEVELS_SEARCHED]:
        with suppress(OSError):
            folders |= {above, *(path.parent for path in above.glob(f"*/{COLLECTION_NAME}"))}
    for folder in sorted(folders):
        with suppress(DatasetError, OSError, ValueError):
            is_described = is_collection(folder) and _has_summaries(folder)
            listed = Roster.load(folder).sites if is_described else ()
            if any(its.folder(folder).resolve() == site for its in listed):
                yield folder
