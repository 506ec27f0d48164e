"""The `stats` command."""

import json
from pathlib import Path
from typing import Any

from .. import files
from ..contents.collection import Collection
from ..contents.stats import measure
from ..contents.tables import band_table, class_table, table_lines
from ..dataset.manifest import STATS_NAME, inside
from ..host import Host


def write_stats(folder: Path, split: str | None, host: Host) -> dict[str, Any]:
    stats = measure(Collection.open(folder, host), split, host)
    with files.writing(folder):
        text = json.dumps(stats, indent=2, ensure_ascii=False)
        files.write_whole(inside(folder, STATS_NAME), text + "\n")
    return stats


def stats_lines(stats: dict[str, Any]) -> list[str]:
    lines = [f"{stats['patches']:,} patches of the split '{stats['split']}'", ""]
    lines += table_lines(band_table(stats))
    if stats.get("classes"):
        lines += ["", *table_lines(class_table(stats["classes"]))]
    return lines
