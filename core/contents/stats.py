"""stats.json: band statistics for normalising, and the balance of the classes."""

from typing import Any

import numpy as np

from ..dataset.manifest import OURS, Manifest
from ..dataset.moments import FIGURES, Moments
from ..dataset.patch_files import read_mask, with_imagery
from ..dataset.split_lists import EVERY_PATCH
from ..errors import DatasetError
from ..grid import Array, Bools
from ..host import Host
from ..imagery.raster_file import holds_value
from ..workers import map_patches
from .collection import Collection, Member

TARGET = "mask"  # no source can have this name
Band = tuple[str, int]


def measure(dataset: Collection, split: str | None, host: Host) -> dict[str, Any]:
    """Measure one split; by default train or, in a dataset that is not split, every patch."""
    if split in (None, "train") and not dataset.is_split:
        split = EVERY_PATCH
    split = split or "train"
    members, manifest = dataset.members(split), dataset.manifests[0]
    if not members:
        raise DatasetError(f"The split '{split}' holds no patches. Choose another, or 'all'.")
    totals: dict[Band, Moments] = {}
    for measured in map_patches(measure_patch, members, host):
        for band, moments in measured.items():
            totals[band] = totals.get(band, Moments()).merged(moments)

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


def measure_patch(member: Member) -> dict[Band, Moments]:
    manifest, entry, images = member.manifest, member.entry, member.images()
    with member.site.naming():
        mask = read_mask(manifest, entry) if "mask" in entry["files"] else None
    shapes = {values.shape[-2:] for values in (*images.values(), mask) if values is not None}
    if len(shapes) > 1:
        raise DatasetError(f"The files of {member.name} differ in size.")
    counted = with_imagery(manifest, entry, shapes.pop())
    measured = {}
    if mask is not None and manifest.ignore_index is not None:
        counted &= mask != manifest.ignore_index
    elif mask is not None and mask.dtype.kind == "f":
        measured[TARGET, 0] = Moments.of(mask[np.isfinite(mask)])
    for source in manifest.sources:
        values, nodata = images[source["name"]], nodata_of(manifest, source)
        is_tiled = source.get("source_type") == "xyz" and not manifest.ours  # black is missing
        own = counted & values.any(axis=0) if is_tiled else counted
        for index, band in enumerate(values):
            measured[source["name"], index] = Moments.of(
                _where(band, own & holds_value(band, nodata))
            )
    return measured


def _where(band: Array, counted: Bools) -> Array:
    return band if counted.all() else band[counted]


def nodata_of(manifest: Manifest, source: dict[str, Any]) -> float | None:
    notes = manifest.head.get(OURS, {}).get("sources", {}).get(source["name"], {})
    nodata = (source.get("fingerprint") or {}).get("nodata")
    if "stretch" in notes or "palette" in notes or not isinstance(nodata, int | float):
        return None  # after a conversion the file's NoData value is an ordinary one
    return nodata


def names_for_bands(source: dict[str, Any], count: int) -> list[str]:
    """Return the manifest's names, or b1, b2 and so on if it has not one for each band."""
    names = source.get("bands") or ()
    return list(names) if len(names) == count else [f"b{n + 1}" for n in range(count)]


def _source_block(source: dict[str, Any], totals: dict[Band, Moments]) -> dict[str, Any]:
    bands = [moments.figures() for (name, _), moments in totals.items() if name == source["name"]]
    names = names_for_bands(source, len(bands))
    return {"bands": names, **{key: [band[key] for band in bands] for key in FIGURES}}
