"""stats.json: band statistics for normalising, and the balance of the classes."""

import json
from typing import Any

from .. import files
from ..collection.collection import Collection
from ..collection.sites import SitePatch
from ..dataset.checksums import invalidate_checksums
from ..dataset.header import SourceRecord
from ..dataset.manifest import STATS_NAME
from ..dataset.moments import STATISTICS, Moments
from ..dataset.split_lists import ALL_PATCHES
from ..errors import DatasetError
from ..files import safe_path
from ..host import Host
from .patch_stats import TARGET, BandKey, PatchStats


def compute_stats(dataset: Collection, split: str | None, host: Host) -> dict[str, Any]:
    """Return the statistics of one split, without saving them."""
    split = split_to_measure(dataset, split)
    patches = require_patches(dataset, split)
    return _stats_document(dataset, split, patches, PatchStats().totals(patches, host))


def save_stats(dataset: Collection, split: str, cache: PatchStats, host: Host) -> dict[str, Any]:
    """Write stats.json and the per-patch cache. The caller holds the folder's lock."""
    patches = dataset.patches(split)
    totals = cache.totals(patches, host, patches_with_rejected(dataset))
    stats = _stats_document(dataset, split, patches, totals)
    cache.save(dataset.folder)
    text = json.dumps(stats, indent=2, ensure_ascii=False)
    if dataset.is_single:
        invalidate_checksums(dataset.manifests[0], [STATS_NAME], if_intact=())
    files.write_atomic(safe_path(dataset.folder, STATS_NAME), text + "\n")
    return stats


def split_to_measure(dataset: Collection, requested: str | None) -> str:
    """Return the split to describe: train by default, or all patches if there are no splits."""
    if requested in (None, "train") and not dataset.is_split:
        return ALL_PATCHES
    return requested or "train"


def require_patches(dataset: Collection, split: str) -> list[SitePatch]:
    if not (patches := dataset.patches(split)):
        raise DatasetError(f"The split '{split}' holds no patches. Choose another, or 'all'.")
    return patches


def patches_with_rejected(dataset: Collection) -> list[SitePatch]:
    """Return every patch, including rejected ones, since review can restore them."""
    return [site.patch(entry) for site in dataset.sites for entry in site.manifest.entries]


def band_names_or_default(source: SourceRecord, count: int) -> list[str]:
    """Return the manifest's band names, or b1, b2 and so on if their number is not `count`."""
    names = source.bands
    return list(names) if len(names) == count else [f"b{n + 1}" for n in range(count)]


def _stats_document(
    dataset: Collection, split: str, patches: list[SitePatch], totals: dict[BandKey, Moments]
) -> dict[str, Any]:
    manifest = dataset.manifests[0]
    stats: dict[str, Any] = {
        "mapcv_version": None,
        "task": manifest.task,
        "split": split,
        "patches": len(patches),
        "sources": {source.name: _source_block(source, totals) for source in manifest.sources},
    }
    if (TARGET, 0) in totals:
        stats["targets"] = totals[TARGET, 0].statistics()
    elif manifest.target:
        stats["classes"] = dataset.class_balance(patches)
    return stats


def _source_block(source: SourceRecord, totals: dict[BandKey, Moments]) -> dict[str, Any]:
    bands = [moments.statistics() for (name, _), moments in totals.items() if name == source.name]
    names = band_names_or_default(source, len(bands))
    return {"bands": names, **{key: [band[key] for band in bands] for key in STATISTICS}}
