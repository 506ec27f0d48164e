"""Each patch's band statistics, kept so that those of any split need no pixels."""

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
from ..dataset.manifest import Manifest, safe_path
from ..dataset.moments import Moments
from ..dataset.patch_files import read_mask, valid_mask
from ..errors import DatasetError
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
    """A patch goes by a digest of its entry and its files' times, so a change is measured again."""

    bands: list[BandKey] = field(default_factory=list)
    rows: dict[str, Floats] = field(default_factory=dict)  # each (bands, the fields of Moments)
    follows_train: bool = False  # whether the statistics were asked for train, or for no split

    @classmethod
    def load(cls, folder: Path) -> PatchStats:
        """A file that is missing or damaged holds no sums."""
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
        self, members: Sequence[SitePatch], host: Host, others: Sequence[SitePatch] = ()
    ) -> dict[BandKey, Moments]:
        """Return the moments of `members`, measuring only the patches that have no sums yet.

        Afterwards the sums are those of `members` and of all `others` that could be read.
        """
        needed = {member.name for member in members}
        by_name = {member.name: member for member in (*others, *members)}
        sites = {member.site for member in by_name.values()}
        rules = {site: _validity_settings(site.manifest) for site in sites}
        keys = {name: _cache_key(member, rules[member.site]) for name, member in by_name.items()}
        self.rows = {key: self.rows[key] for key in keys.values() if key in self.rows}

        def measured(name: str) -> dict[BandKey, Moments]:
            try:
                return measure_patch(by_name[name])
            except DatasetError:
                if name in needed:
                    raise
                return {}

        todo = sorted((n for n in keys if keys[n] not in self.rows), key=lambda n: n not in needed)
        for name, found in zip(todo, map_with_progress(measured, todo, host), strict=True):
            self.bands = self.bands if self.rows else list(found)
            if found and list(found) == self.bands:
                self.rows[keys[name]] = np.array(list(found.values()), float)
            elif name in needed:
                raise DatasetError(f"{name} has other bands than the other patches.")
        self.rows = {key: self.rows[key] for key in keys.values() if key in self.rows}
        table = np.array([self.rows[keys[member.name]] for member in members])
        table = table.reshape(len(members), len(self.bands), len(Moments._fields))
        return {band: Moments.pooled(table[:, n]) for n, band in enumerate(self.bands)}


def measure_patch(member: SitePatch) -> dict[BandKey, Moments]:
    manifest, entry, images = member.manifest, member.entry, member.images()
    with member.site.named_errors():
        mask = read_mask(manifest, entry) if "mask" in entry["files"] else None
    shapes = {values.shape[-2:] for values in (*images.values(), mask) if values is not None}
    if len(shapes) > 1:
        raise DatasetError(f"The files of {member.name} differ in size.")
    counted = valid_mask(manifest, entry, shapes.pop())
    measured = {}
    if mask is not None and manifest.ignore_index is not None:
        counted &= mask != manifest.ignore_index
    elif mask is not None and mask.dtype.kind == "f":
        measured[TARGET, 0] = Moments.of(mask[np.isfinite(mask)])
    for source in manifest.sources:
        values, nodata = images[source.name], source_nodata(manifest, source)
        is_tiled = source.source_type == "xyz" and not manifest.extension  # black is missing
        own = counted & values.any(axis=0) if is_tiled else counted
        for index, band in enumerate(values):
            measured[source.name, index] = Moments.of(_select(band, own & has_data(band, nodata)))
    return measured


def source_nodata(manifest: Manifest, source: SourceRecord) -> float | None:
    notes = manifest.source_notes(source.name)
    nodata = source.fingerprint.get("nodata")
    if "stretch" in notes or "palette" in notes or not isinstance(nodata, int | float):
        return None  # after a conversion the file's NoData value is an ordinary one
    return nodata


def _select(band: Array, counted: Bools) -> Array:
    return band if counted.all() else band[counted]


def _validity_settings(manifest: Manifest) -> str:
    """Return what in a manifest's head decides which pixels count."""
    sources = [(s.name, s.data.get("bands"), source_nodata(manifest, s)) for s in manifest.sources]
    return compact_json([sources, manifest.ignore_index])


def _cache_key(member: SitePatch, rules: str) -> str:
    entry, folder = member.entry, member.manifest.folder
    facts: list[Any] = [member.name, rules, entry.get("patchmill", {}).get("missing")]
    facts.append(entry["summary"].get("empty_ratio"))
    for relative in entry["files"].values():
        with suppress(OSError):
            status = os.stat(f"{folder}/{relative}")  # noqa: PTH116 (there may be very many)
            facts += [status.st_size, status.st_mtime_ns]
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]
