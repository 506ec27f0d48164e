"""stats.json: band statistics for normalising, and the balance of the classes.

Each patch's statistics are cached, so any split can be summarised without reading pixels.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from .. import files
from ..collection.bands import (
    BandKey,
    band_names_or_default,
    pooled_over_time,
    source_bands,
    source_nodata,
)
from ..collection.collection import Collection
from ..collection.sites import SitePatch
from ..dataset.checksums import invalidate_checksums
from ..dataset.manifest import STATS_NAME, Manifest
from ..dataset.moments import STATISTICS, Moments
from ..dataset.patch_files import read_mask, valid_mask
from ..dataset.split_lists import ALL_PATCHES, FOLD_LISTS, allowed_splits
from ..errors import DatasetError
from ..files import safe_path
from ..grid import Floats
from ..host import Host
from ..parallel.threads import map_with_progress
from ..raster.nodata import has_data

PATCH_STATS_NAME = ".stats.npz"
TARGET = "mask"  # the reserved source name for a regression's target in a BandKey


@dataclass
class PatchStats:
    """The moments of each patch, keyed by a digest of its entry and its files' sizes and times."""

    bands: list[BandKey] = field(default_factory=list)
    rows: dict[str, Floats] = field(default_factory=dict)  # each is (bands, Moments fields)
    follows_train: bool = False  # whether to switch from all patches to train once there is a split

    @classmethod
    def load(cls, folder: Path) -> PatchStats:
        """Load the cache. A missing or damaged file gives an empty one."""
        path = safe_path(folder, PATCH_STATS_NAME)
        with (
            suppress(OSError, ValueError, TypeError, KeyError, EOFError, BadZipFile),
            path.open("rb") as file,
            np.load(file) as stored,
        ):
            bands = [(str(source), int(index)) for source, index in stored["bands"]]
            rows = stored["rows"].astype(float).reshape(-1, len(bands), len(Moments._fields))
            keys = stored["keys"].astype(str).tolist()
            return cls(bands, dict(zip(keys, rows, strict=True)), bool(stored["follows_train"]))
        return cls()

    def save(self, folder: Path) -> None:
        buffer = io.BytesIO()
        np.savez(
            buffer,
            bands=np.array(self.bands, str),
            keys=np.array(list(self.rows), "S"),
            rows=np.array(list(self.rows.values())),
            follows_train=self.follows_train,
        )
        files.write_atomic(safe_path(folder, PATCH_STATS_NAME), buffer.getvalue())

    def totals(
        self, patches: Sequence[SitePatch], host: Host, others: Sequence[SitePatch] = ()
    ) -> dict[BandKey, Moments]:
        """Return the pooled moments of `patches`, reading only those that are not cached.

        Afterwards the cache holds exactly `patches` and the readable ones of `others`.
        """
        required_names = {patch.name for patch in patches}
        by_name = {patch.name: patch for patch in (*others, *patches)}
        sites = {patch.site for patch in by_name.values()}
        settings = {site: _validity_settings(site.with_shared_nodata) for site in sites}
        keys = {name: _cache_key(patch, settings[patch.site]) for name, patch in by_name.items()}
        self.rows = {key: self.rows[key] for key in keys.values() if key in self.rows}

        def measure(name: str) -> dict[BandKey, Moments]:
            try:
                return measure_patch(by_name[name])
            except DatasetError:
                if name in required_names:
                    raise
                return {}

        uncached = (name for name in keys if keys[name] not in self.rows)
        to_measure = sorted(uncached, key=lambda name: name not in required_names)
        for name, moments in zip(
            to_measure, map_with_progress(measure, to_measure, host), strict=True
        ):
            self.bands = self.bands if self.rows else list(moments)
            if moments and list(moments) == self.bands:
                self.rows[keys[name]] = np.array(list(moments.values()), float)
            elif name in required_names:
                raise DatasetError(f"{name} has different bands from the other patches.")
        self.rows = {key: self.rows[key] for key in keys.values() if key in self.rows}
        table = np.array([self.rows[keys[patch.name]] for patch in patches])
        table = table.reshape(len(patches), len(self.bands), len(Moments._fields))
        return {band: Moments.pooled(table[:, n]) for n, band in enumerate(self.bands)}


def measure_patch(patch: SitePatch) -> dict[BandKey, Moments]:
    """Return the moments of each band's valid pixels, and of a regression's target."""
    manifest, entry, images = patch.manifest, patch.entry, patch.images()
    with patch.site.named_errors():
        mask = read_mask(manifest, entry) if "mask" in entry["files"] else None
    shapes = {values.shape[-2:] for values in (*images.values(), mask) if values is not None}
    if len(shapes) > 1:
        raise DatasetError(f"The files of {patch.name} differ in size.")
    valid = valid_mask(manifest, entry, shapes.pop())
    moments = {}
    if mask is not None and manifest.ignore_index is not None:
        valid &= mask != manifest.ignore_index
    elif mask is not None and mask.dtype.kind == "f":
        moments[TARGET, 0] = Moments.of(mask[np.isfinite(mask)])
    for source in manifest.sources:
        values, nodata = images[source.name], source_nodata(manifest, source)
        black_is_nodata = source.source_type == "xyz" and not manifest.extension  # made by mapcv
        source_valid = valid & values.any(axis=0) if black_is_nodata else valid
        for index, band in enumerate(values):
            band_valid = source_valid & has_data(band, nodata)
            moments[source.name, index] = Moments.of(band if band_valid.all() else band[band_valid])
    return moments


def _validity_settings(manifest: Manifest) -> str:
    """Return the manifest's settings that decide which pixels are valid, as text."""
    sources = [(s.name, s.data.get("bands"), source_nodata(manifest, s)) for s in manifest.sources]
    return repr([sources, manifest.ignore_index])


def _cache_key(patch: SitePatch, settings: str) -> str:
    entry, folder = patch.entry, patch.manifest.folder
    parts: list[Any] = [patch.name, settings, entry.get("patchmill", {}).get("missing")]
    parts.append(entry["summary"].get("empty_ratio"))
    for relative_path in entry["files"].values():
        with suppress(OSError):
            status = os.stat(f"{folder}/{relative_path}")  # noqa: PTH116 (faster than Path)
            parts += [status.st_size, status.st_mtime_ns]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def compute_stats(dataset: Collection, split: str | None, host: Host) -> dict[str, Any]:
    """Return the statistics of one split, without saving them."""
    split = split_to_measure(dataset, split)
    patches = require_patches(dataset, split)
    return _stats_document(dataset, split, patches, PatchStats().totals(patches, host))


def training_totals(dataset: Collection, split: str) -> dict[BandKey, Moments]:
    """Return the moments of the patches that a model is trained on, if it is to see `split`.

    A fold has its own train list. Saved statistics are used where they are current.
    """
    dataset.patches(split)  # a mistyped name fails before any pixel is read
    is_fold = allowed_splits(split) == FOLD_LISTS
    train = f"{split.partition('/')[0]}/train" if is_fold else split_to_measure(dataset, None)
    if not (patches := dataset.patches(train)):
        raise DatasetError(f"The split '{train}' holds no patches to normalise by.")
    return PatchStats.load(dataset.folder).totals(patches, Host())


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


def _stats_document(
    dataset: Collection, split: str, patches: list[SitePatch], totals: dict[BandKey, Moments]
) -> dict[str, Any]:
    manifest = dataset.manifests[0]
    stats: dict[str, Any] = {
        "mapcv_version": None,
        "task": manifest.task,
        "split": split,
        "patches": len(patches),
        "sources": _source_blocks(manifest, totals),
    }
    if (TARGET, 0) in totals:
        stats["targets"] = totals[TARGET, 0].statistics()
    elif manifest.target:
        stats["classes"] = dataset.class_balance(patches)
    return stats


def _source_blocks(manifest: Manifest, totals: dict[BandKey, Moments]) -> dict[str, Any]:
    """Return the figures of each source. Those of a time stack are also pooled over its steps."""
    blocks, layouts = {}, source_bands(manifest)
    pooled = pooled_over_time(manifest, totals)
    for source in manifest.sources:
        keys, layout = [key for key in totals if key[0] == source.name], layouts[source.name]
        names = band_names_or_default(source, len(keys))
        blocks[source.name] = _figures(names, [totals[key] for key in keys])
        if layout.is_time_stack:
            first_step = keys[: len(layout.bands)]
            blocks[source.name]["pooled"] = _figures(layout.bands, [pooled[k] for k in first_step])
    return blocks


def _figures(names: list[str], bands: Sequence[Moments]) -> dict[str, Any]:
    figures = [moments.statistics() for moments in bands]
    return {"bands": names, **{key: [band[key] for band in figures] for key in STATISTICS}}
