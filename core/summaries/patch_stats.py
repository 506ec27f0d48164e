"""A cache of each patch's band statistics, so that those of any split need no pixels."""

from __future__ import annotations

import hashlib
import io
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from .. import files
from ..collection.sites import SitePatch
from ..dataset.header import SourceRecord
from ..dataset.manifest import Manifest
from ..dataset.moments import Moments
from ..dataset.patch_files import read_mask, valid_mask
from ..errors import DatasetError
from ..files import safe_path
from ..formats.json_schema import compact_json
from ..grid import Array, Bools, Floats
from ..host import Host
from ..parallel.threads import map_with_progress
from ..raster.raster_file import has_data

PATCH_STATS_NAME = ".stats.npz"
TARGET = "mask"  # no source can have this name
BandKey = tuple[str, int]


@dataclass
class PatchStats:
    """The moments of each patch, keyed by a digest of its entry and its files' sizes and times."""

    bands: list[BandKey] = field(default_factory=list)
    rows: dict[str, Floats] = field(default_factory=dict)  # each (bands, the fields of Moments)
    follows_train: bool = False  # true if the user asked for train or named no split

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
        needed = {patch.name for patch in patches}
        by_name = {patch.name: patch for patch in (*others, *patches)}
        sites = {patch.site for patch in by_name.values()}
        settings = {site: _validity_settings(site.manifest) for site in sites}
        keys = {name: _cache_key(patch, settings[patch.site]) for name, patch in by_name.items()}
        self.rows = {key: self.rows[key] for key in keys.values() if key in self.rows}

        def measure(name: str) -> dict[BandKey, Moments]:
            try:
                return measure_patch(by_name[name])
            except DatasetError:
                if name in needed:
                    raise
                return {}

        todo = sorted((n for n in keys if keys[n] not in self.rows), key=lambda n: n not in needed)
        for name, moments in zip(todo, map_with_progress(measure, todo, host), strict=True):
            self.bands = self.bands if self.rows else list(moments)
            if moments and list(moments) == self.bands:
                self.rows[keys[name]] = np.array(list(moments.values()), float)
            elif name in needed:
                raise DatasetError(f"{name} has other bands than the other patches.")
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
            moments[source.name, index] = Moments.of(
                _select(band, source_valid & has_data(band, nodata))
            )
    return moments


def source_nodata(manifest: Manifest, source: SourceRecord) -> float | None:
    """Return the value that marks missing pixels in a source's patches, if there is one."""
    notes = manifest.source_notes(source.name)
    nodata = source.fingerprint.get("nodata")
    if "stretch" in notes or "palette" in notes or not isinstance(nodata, int | float):
        return None  # after a conversion the file's NoData value is an ordinary one
    return nodata


def _select(band: Array, valid: Bools) -> Array:
    return band if valid.all() else band[valid]


def _validity_settings(manifest: Manifest) -> str:
    """Return the manifest's settings that decide which pixels are valid, as text."""
    sources = [(s.name, s.data.get("bands"), source_nodata(manifest, s)) for s in manifest.sources]
    return compact_json([sources, manifest.ignore_index])


def _cache_key(patch: SitePatch, settings: str) -> str:
    entry, folder = patch.entry, patch.manifest.folder
    parts: list[Any] = [patch.name, settings, entry.get("patchmill", {}).get("missing")]
    parts.append(entry["summary"].get("empty_ratio"))
    for relative in entry["files"].values():
        with suppress(OSError):
            status = os.stat(f"{folder}/{relative}")  # noqa: PTH116 (there may be very many)
            parts += [status.st_size, status.st_mtime_ns]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]
