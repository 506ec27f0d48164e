"""The `stats` command."""

from pathlib import Path
from typing import Any

from ..contents.card import renew_card
from ..contents.collection import Collection
from ..contents.patch_sums import PatchSums
from ..contents.renewal import describing
from ..contents.stats import every_patch, require_members, save_stats, split_to_measure
from ..contents.tables import band_table, class_table, table_lines
from ..dataset.manifest import CARD_NAME
from ..host import Host


def write_stats(folder: Path, split: str | None, host: Host) -> dict[str, Any]:
    """Measure every patch anew, and write the figures of one split."""
    dataset, sums = Collection.open(folder, host), PatchSums(follows_train=split in (None, "train"))
    members = require_members(dataset, split_to_measure(dataset, split))
    sums.totals(members, host, every_patch(dataset))  # without the lock, so that review can go on
    with describing(folder) as dataset:
        stats = save_stats(dataset, split_to_measure(dataset, split), sums, host)
        if (folder / CARD_NAME).is_file():
            list(renew_card(dataset))
    return stats


def stats_lines(stats: dict[str, Any]) -> list[str]:
    lines = [f"{stats['patches']:,} patches of the split '{stats['split']}'", ""]
    lines += table_lines(band_table(stats))
    if stats.get("classes"):
        lines += ["", *table_lines(class_table(stats["classes"]))]
    return lines
