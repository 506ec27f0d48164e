"""stats.json: band statistics for normalising, and the balance of the classes."""

import json
from typing import Any

from .. import files
from ..collection.collection import Collection
from ..collection.sites import SitePatch
from ..dataset.checksums import invalidate_checksums
from ..dataset.header import SourceRecord
from ..dataset.manifest import STATS_NAME, safe_path
from ..dataset.moments import STATISTICS, Moments
from ..dataset.split_lists import ALL_PATCHES
from ..errors import DatasetError
from ..host import Host
from .patch_stats import TARGET, BandKey, PatchStats


def compute_stats(dataset: Collection, split: str | None, host: Host) -> dict[str, Any]:
    """Measure one split; by default train or, in a dataset that is not split, every patch."""
    split = split_to_measure(dataset, split)
    members = require_patches(dataset, split)
    return _stats_document(dataset, split, members, PatchStats().totals(members, host))


def save_stats(dataset: Collection, split: str, sums: PatchStats, host: Host) -> dict[str, Any]:
    """Write stats.json, and the sums of every patch. The caller holds the folder's lock."""
    members = dataset.patches(split)
    stats = _stats_document(
        dataset, split, members, sums.totals(members, host, patches_with_rejected(dataset))
    )
    sums.save(dataset.folder)
    text = json.dumps(stats, indent=2, ensure_ascii=False)
    if dataset.is_single:
        invalidate_checksums(dataset.manifests[0], [STATS_NAME], if_intact=())
    files.write_atomic(safe_path(dataset.folder, STATS_NAME), text + "\n")
    return stats


def split_to_measure(dataset: Collection, asked: str | None) -> str:
    return ALL_PATCHES if asked in (None, "train") and not dataset.is_split else asked or "train"


def require_patches(dataset: Collection, split: str) -> list[SitePatch]:
    if not (members := dataset.patches(split)):
        raise DatasetError(f"The split '{split}' holds no patches. Choose another, or 'all'.")
    return members


def patches_with_rejected(dataset: Collection) -> list[SitePatch]:
    """Return the rejected patches too, since a decision can restore them."""
    return [site.patch(entry) for site in dataset.sites for entry in site.manifest.entries]


def band_names_or_default(source: SourceRecord, count: int) -> list[str]:
    """Return the manifest's names, or b1, b2 and so on if it has not one for each band."""
    names = source.bands
    return list(names) if len(names) == count else [f"b{n + 1}" for n in range(count)]


def _stats_document(
    dataset: Collection, split: str, members: list[SitePatch], totals: dict[BandKey, Moments]
) -> dict[str, Any]:
    manifest = dataset.manifests[0]
    stats: dict[str, Any] = {
        "mapcv_version": None,
        "task": manifest.task,
        "split": split,
        "patches": len(members),
        "sources": {source.name: _source_block(source, totals) for source in manifest.sources},
    }
    if (TARGET, 0) in totals:
        stats["targets"] = totals[TARGET, 0].statistics()
    elif manifest.target:
        stats["classes"] = dataset.class_balance(members)
    return stats


def _source_block(source: SourceRecord, totals: dict[BandKey, Moments]) -> dict[str, Any]:
    bands = [moments.statistics() for (name, _), moments in totals.items() if name == source.name]
    names = band_names_or_default(source, len(bands))
    return {"bands": names, **{key: [band[key] for band in bands] for key in STATISTICS}}
