"""The `info`, `stats` and `card` commands."""

from pathlib import Path
from typing import Any

from ..collection.collection import Collection
from ..dataset.decisions import REJECTED, Decisions
from ..dataset.manifest import CARD_NAME, Manifest, is_collection
from ..dataset.split_lists import read_split
from ..errors import DatasetError
from ..files import safe_path
from ..host import Host
from ..remedies import remedy
from ..summaries import tables
from ..summaries.card import refresh_card, save_card
from ..summaries.refresh import open_for_summaries
from ..summaries.stats import (
    PatchStats,
    patches_with_rejected,
    require_patches,
    save_stats,
    split_to_measure,
)
from .limbo import LimboFolder, is_limbo


def info_lines(folder: Path, host: Host | None = None) -> list[str]:
    """Return a summary of a dataset, from its manifest and split lists alone."""
    if is_limbo(folder):
        return LimboFolder(folder, host or Host()).info_lines()
    if is_collection(folder):
        collection = Collection.open(folder, host)
        patches = collection.patches()
        lines = tables.summary_lines(
            tables.collection_facts(collection, patches),
            tables.site_table(collection, patches),
            tables.collection_balance(collection, patches),
        )
        failed = [f"  {site.name}: " + site.reason for site in collection.listing.failed]
        return [*lines, "", "Sites without patches:", *failed] if failed else lines
    manifest, split = Manifest.load(folder), read_split(folder)
    rows = [*tables.dataset_facts(manifest), ("Splits", split.counts_text() if split else "none")]
    if verdicts := list(Decisions.load(manifest).verdicts.values()):
        rejected_count = verdicts.count(REJECTED)
        rows.append(
            ("Review", f"{rejected_count:,} rejected, {len(verdicts) - rejected_count:,} moved")
        )
    return tables.summary_lines(rows, tables.dataset_balance(manifest, split))


def write_stats(folder: Path, split: str | None, host: Host) -> dict[str, Any]:
    """Measure every patch again, and write the statistics of one split."""
    dataset = Collection.open(folder, host)
    cache = PatchStats(follows_train=split in (None, "train"))
    patches = require_patches(dataset, split_to_measure(dataset, split))
    # The slow reading is done before taking the lock, so that review can continue meanwhile.
    cache.totals(patches, host, patches_with_rejected(dataset))
    with open_for_summaries(folder) as dataset:
        stats = save_stats(dataset, split_to_measure(dataset, split), cache, host)
        if (folder / CARD_NAME).is_file():
            list(refresh_card(dataset))  # a generator, which must be consumed to run
    return stats


def stats_lines(stats: dict[str, Any]) -> list[str]:
    lines = [f"{stats['patches']:,} patches of the split '{stats['split']}'", ""]
    lines += tables.table_lines(tables.band_table(stats))
    if stats.get("classes"):
        lines += ["", *tables.table_lines(tables.class_table(stats["classes"]))]
    return lines


def write_card(folder: Path, *, force: bool) -> Path:
    Collection.open(folder)  # check first, since locking would create a missing folder
    path = safe_path(folder, CARD_NAME)
    if path.exists() and not force:
        raise DatasetError(
            f"{path} exists. Replace it with " + remedy(cli="--force.", algorithm="FORCE.")
        )
    with open_for_summaries(folder) as dataset:
        save_card(dataset)
    return path
