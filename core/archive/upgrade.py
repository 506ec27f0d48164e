"""Upgrading the records of a 1.0 archive to 1.1. No imagery is rewritten.

These are versions of the archive format, which is that of eMapR's DataLoader, a scene downloader.
A row is one line of the archive's items.jsonl: the record of one scene or composite.
"""

import copy
import math
import re
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from .. import files
from ..errors import DatasetError, RecipeError
from ..formats.times import parse_time
from ..raster.storage import Storage
from . import store
from .store import Row

UPGRADED_BY = "patchmill scenes upgrade"
PastRun = tuple[datetime, str]  # when it began, and its commit


def upgrade(
    folder: Path, runs: Sequence[str] = (), check_files: int = 0, *, dry_run: bool = False
) -> list[str]:
    """Upgrade an archive, and return lines that say what changed.

    `runs` gives past runs, each as START=COMMIT. `check_files` is how many files to compare with
    their records.
    """
    history = sorted(map(_parse_run, runs))
    store.read_manifest(folder)  # check that it is an archive before creating a lock file in it
    with files.lock_folder(folder, store.LOCK_PATH):
        manifest = store.read_manifest(folder)
        rows, damaged = store.read_rows(folder, manifest)
        if damaged:
            raise DatasetError(f"{damaged[0]} Repair or remove it before upgrading.")
        old_manifest, old_rows = copy.deepcopy((manifest, rows))
        _upgrade_manifest(manifest, history)
        for row in rows.values():
            upgrade_row(row, manifest, history)
        changed = sum(row != old_rows[key] for key, row in rows.items())
        _check_files(folder, manifest, list(rows.values()), check_files)
        version = old_manifest["schemaVersion"]
        if manifest == old_manifest and not changed:
            return [f"{folder} is at version {version}, with nothing to fill in."]
        if not dry_run:
            entry = {"at": store.now(), "from": version, "to": manifest["schemaVersion"]}
            manifest["dataset"].setdefault("upgrades", []).append(entry | store.software_record())
            store.write_rows(folder, manifest, rows)
            store.write_manifest(folder, manifest)
    verb = "Would upgrade" if dry_run else "Upgraded"
    versions = f"from {version} to {manifest['schemaVersion']}"
    return [f"{verb} {folder} {versions}: {changed:,} rows filled in."]


def _parse_run(text: str) -> PastRun:
    start, _, commit = text.partition("=")
    if not (timestamp := _parse_aware_time(start)) or not commit:
        raise RecipeError(
            f"--run takes a time and a commit, like 2026-10-07T09:00+00:00=1a2b3c4, not '{text}'."
        )
    return timestamp, commit


def _parse_aware_time(text: str) -> datetime | None:
    try:
        timestamp = parse_time(text)
    except ValueError:
        return None
    return timestamp if timestamp.tzinfo else None


def _upgrade_manifest(manifest: dict[str, Any], history: Sequence[PastRun]) -> None:
    dataset = manifest.setdefault("dataset", {})
    if manifest["schemaVersion"] == "1.0":
        manifest["schemaVersion"] = store.SCHEMA_VERSION
    dataset.setdefault("gitDirty", None)
    if history or not dataset.get("runs"):
        starts = [(start.isoformat(), commit) for start, commit in history]
        reconstructed = [
            {"started": start, **store.dataloader_record(commit), "reconstructedBy": UPGRADED_BY}
            for start, commit in starts or [(dataset.get("created"), dataset.get("gitCommit"))]
        ]
        recorded = [run for run in dataset.get("runs") or () if "reconstructedBy" not in run]
        dataset["runs"] = reconstructed + recorded
    for band_set in manifest.get("bandSets", {}).values():
        for band in band_set.get("bands") or ():
            if band.get("role") == "qa" and band.get("nodata") is None:
                band["nodata"] = band_set["bands"][0].get("nodata")


def upgrade_row(row: Row, manifest: dict[str, Any], history: Sequence[PastRun] = ()) -> None:
    """Fill in the keys that version 1.1 added to a row."""
    is_native = manifest.get("processing", {}).get("encoding") == "native"
    default_scaling = {
        band["name"]: [band.get("scale", 1.0), band.get("offset", 0.0)] if is_native else [1.0, 0.0]
        for band in _band_records(manifest, row)
    }
    for file in row.get("files") or ():
        if file.get("bandSet") == "bands":
            file["bandScaleOffset"] = default_scaling | (file.get("bandScaleOffset") or {})
    family = manifest.get("products", {}).get(row.get("sensor"), {}).get("productFamily")
    for scene in (row, *(row.get("sources") or ()), *(row.get("failedSources") or ())):
        provenance = scene.get("provenance")
        if isinstance(provenance, dict) and not provenance.get("product_family"):
            provenance["product_family"] = family
        if isinstance(scene.get("error"), str):
            scene["error"] = re.sub(r"(\??<redacted>)(\??<redacted>)+", r"\1", scene["error"])
    updated = _parse_aware_time(row.get("updated") or "")
    commits = [commit for start, commit in history if updated and start <= updated]
    if commits and row["status"] in ("acquired", "failed") and not row.get("software"):
        row["software"] = store.dataloader_record(commits[-1]) | {"attributedBy": UPGRADED_BY}


def _band_records(manifest: dict[str, Any], row: Row) -> list[dict[str, Any]]:
    return manifest.get("bandSets", {}).get(row.get("sensor"), {}).get("bands") or []


def _check_files(folder: Path, manifest: dict[str, Any], rows: Sequence[Row], count: int) -> None:
    """Compare `count` evenly spaced files with their records, and raise if one differs."""
    entries = [(r, f) for r in rows for f in r.get("files") or () if f.get("bandSet") == "bands"]
    step = max(len(entries) // max(count, 1), 1)
    for row, file in entries[::step][:count]:
        bands = _band_records(manifest, row)
        with Storage(str(folder / file["path"])).open() as dataset:
            file_scalings = zip(dataset.scales, dataset.offsets, strict=True)
            pairs = zip(file_scalings, file["bandScaleOffset"].values(), strict=False)
            matches_record = (
                list(dataset.descriptions) == [band["name"] for band in bands]
                and all(all(map(math.isclose, actual, expected)) for actual, expected in pairs)
                and str(dataset.nodata) == str(float(bands[0].get("nodata", "NaN")))
            )
        if not matches_record:
            raise DatasetError(
                f"The band names, scale, offset or NoData of {file['path']} differ from its "
                "record. Nothing was changed."
            )
