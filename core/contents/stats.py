"""stats.json: band statistics for normalising, and the balance of the classes."""

import json
from typing import Any

from .. import files
from ..dataset.checksums import release_checksums
from ..dataset.manifest import STATS_NAME, inside
from ..dataset.moments import FIGURES, Moments
from ..dataset.split_lists import EVERY_PATCH
from ..errors import DatasetError
from ..host import Host
from .collection import Collection, Member
from .patch_sums import TARGET, Band, PatchSums


def measure(dataset: Collection, split: str | None, host: Host) -> dict[str, Any]:
    """Measure one split; by default train or, in a dataset that is not split, every patch."""
    split = split_to_measure(dataset, split)
    members = require_members(dataset, split)
    return _document(dataset, split, members, PatchSums().totals(members, host))


def save_stats(dataset: Collection, split: str, sums: PatchSums, host: Host) -> dict[str, Any]:
    """Write stats.json, and the sums of every patch. The caller holds the folder's lock."""
    members = dataset.members(split)
    stats = _document(dataset, split, members, sums.totals(members, host, every_patch(dataset)))
    sums.save(dataset.folder)
    text = json.dumps(stats, indent=2, ensure_ascii=False)
    if dataset.is_plain:
        release_checksums(dataset.manifests[0], [STATS_NAME], carried_over=())
    files.write_whole(inside(dataset.folder, STATS_NAME), text + "\n")
    return stats


def split_to_measure(dataset: Collection, asked: str | None) -> str:
    return EVERY_PATCH if asked in (None, "train") and not dataset.is_split else asked or "train"


def require_members(dataset: Collection, split: str) -> list[Member]:
    if not (members := dataset.members(split)):
        raise DatasetError(f"The split '{split}' holds no patches. Choose another, or 'all'.")
    return members


def every_patch(dataset: Collection) -> list[Member]:
    """Return the rejected patches too, since a decision can restore them."""
    return [site.member(entry) for site in dataset.sites for entry in site.manifest.entries]


def names_for_bands(source: dict[str, Any], count: int) -> list[str]:
    """Return the manifest's names, or b1, b2 and so on if it has not one for each band."""
    names = source.get("bands") or ()
    return list(names) if len(names) == count else [f"b{n + 1}" for n in range(count)]


def _document(
    dataset: Collection, split: str, members: list[Member], totals: dict[Band, Moments]
) -> dict[str, Any]:
    manifest = dataset.manifests[0]
    stats: dict[str, Any] = {
        "mapcv_version": None,
        "task": manifest.task,
        "split": split,
        "patches": len(members),
        "sources": {source["name"]: _source_block(source, totals) for source in manifest.sources},
    }
    if (TARGET, 0) in totals:
        stats["targets"] = totals[TARGET, 0].figures()
    elif manifest.target:
        stats["classes"] = dataset.balance(members)
    return stats


def _source_block(source: dict[str, Any], totals: dict[Band, Moments]) -> dict[str, Any]:
    bands = [moments.figures() for (name, _), moments in totals.items() if name == source["name"]]
    names = names_for_bands(source, len(bands))
    return {"bands": names, **{key: [band[key] for band in bands] for key in FIGURES}}
