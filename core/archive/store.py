"""Reading and writing an archive's manifest and rows. Everything is validated on reading.

A row is one line of items.jsonl, and describes one scene or one composite.
"""

import json
from collections.abc import Iterable
from datetime import datetime, timezone
from pathlib import Path
from statistics import fmean
from typing import Any

from ..errors import DatasetError
from ..files import write_atomic
from ..formats.json_schema import (
    INTEGER,
    NUMBER,
    OBJECT,
    TEXT,
    is_safe_path,
    is_transform,
    list_of,
    map_of,
    object_with,
    optional,
)
from ..version import version

SCHEMA, SCHEMA_VERSION = "dataloader-manifest", "1.1"
MANIFEST_NAME, ITEMS_NAME = "manifest.json", "items.jsonl"
RENAMED_ITEMS_NAME = "items.renamed.jsonl"  # holds the rows while their sites change names
REQUEST_NAME, AREA_NAME, SITES_NAME = "request.yaml", "area.geojson", "sites.geojson"
NAME_FIELD, FIRST_DAY_FIELD, LAST_DAY_FIELD = "name", "first_day", "last_day"  # of SITES_NAME
STATE_FOLDER = ".state"
LOCK_PATH, JOURNAL_PATH = f"{STATE_FOLDER}/lock", f"{STATE_FOLDER}/journal.jsonl"
# The format is that of eMapR's DataLoader. Patchmill's own fields go under this key.
EXTENSION_KEY, EXTENSION_FORMAT = "patchmill", 1
STATUSES = ("acquired", "failed", "pending", "filtered")

Row = dict[str, Any]


def _fits_a_float(value: Any) -> bool:
    """Accept any value except an integer that is too large to convert to a float."""
    return type(value) is not int or INTEGER(value)


def _is_iso_date(value: Any) -> bool:
    try:
        return bool(datetime.fromisoformat(value)) and len(value) == len("2000-01-01")
    except (TypeError, ValueError):
        return False


# Validators for the JSON of a manifest and of a row.
BANDS = optional(list_of(object_with({"name": TEXT})))
GRID = object_with(
    {"transform": is_transform, "width": INTEGER, "height": INTEGER, "resolutionM": NUMBER}
)
MANIFEST = {
    **dict.fromkeys(("request", "processing", "coverage"), optional(OBJECT)),
    "dataset": optional(object_with({"runs": optional(list_of(OBJECT))})),
    "products": optional(map_of(OBJECT)),
    "bandSets": optional(map_of(object_with(dict.fromkeys(("bands", "indices", "qa"), BANDS)))),
    "grids": optional(map_of(map_of(GRID))),
    "items": optional(is_safe_path),
}
FILE = {
    "path": is_safe_path,
    "bytes": INTEGER,
    "bandScaleOffset": optional(map_of(list_of(NUMBER, 2))),
}
SCENES = optional(list_of(object_with({"itemId": TEXT})))
ROW = object_with(
    {
        **dict.fromkeys(("key", "status"), TEXT),
        **dict.fromkeys(("sensor", "grid", "itemId", "updated"), optional(TEXT)),
        **dict.fromkeys(("date", "windowStart", "windowEnd"), optional(_is_iso_date)),
        **dict.fromkeys(("attempts", "seasonYear"), optional(INTEGER)),
        **dict.fromkeys(("sources", "failedSources"), SCENES),
        **dict.fromkeys(("eo:cloud_cover", "validFraction"), _fits_a_float),
        **dict.fromkeys(("provenance", EXTENSION_KEY), optional(OBJECT)),
        "files": optional(list_of(object_with(FILE))),
        "sourceMetadata": optional(is_safe_path),
    }
)


def is_archive(folder: Path) -> bool:
    path = folder / MANIFEST_NAME
    return folder.is_dir() and path.is_file() and SCHEMA.encode() in path.read_bytes()


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST_NAME
    try:
        manifest = json.loads(path.read_bytes())
    except OSError:
        raise DatasetError(f"{folder} is not a scene archive: it has no {MANIFEST_NAME}.") from None
    except (ValueError, RecursionError) as error:
        raise DatasetError(f"{path} is damaged: {error}.") from error
    if not OBJECT(manifest) or manifest.get("schema") != SCHEMA:
        raise DatasetError(f"{folder} is not a scene archive of version 1.0 or later.")
    if str(manifest.get("schemaVersion")).partition(".")[0] != "1":
        raise DatasetError(
            f"{folder} is an archive of version {manifest.get('schemaVersion')}, and this "
            "Patchmill knows only 1.x. Update Patchmill."
        )
    for key, rule in MANIFEST.items():
        if not rule(manifest.get(key)):
            raise DatasetError(f"{path} is damaged: {key} is malformed.")
    return {key: value for key, value in manifest.items() if value is not None}


def read_rows(folder: Path, manifest: dict[str, Any]) -> tuple[dict[str, Row], list[str]]:
    """Return the rows by key, including the journal's, and a message per damaged line."""
    # Read the journal first, so that a checkpoint between the two reads loses nothing.
    journal, _ = read_jsonl(folder / JOURNAL_PATH)  # its last line may be half written
    name = manifest.get("items", ITEMS_NAME)
    rows, damaged = read_jsonl(folder / name)
    by_key = {row["key"]: row for row in (*rows, *journal)}
    return by_key, [f"{name}, line {number} is damaged." for number in damaged]


def read_jsonl(path: Path) -> tuple[list[Row], list[int]]:
    """Return the rows of a JSON Lines file, and the numbers of the lines that are damaged."""
    rows, damaged = [], []
    for number, line in enumerate(path.read_bytes().splitlines() if path.is_file() else (), 1):
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if ROW(row):
            rows.append(row)
        elif line.strip():
            damaged.append(number)
    return rows, damaged


def write_rows(folder: Path, manifest: dict[str, Any], rows: dict[str, Row]) -> None:
    """Rewrite items.jsonl, and empty the journal that it replaces."""

    def sort_key(row: Row) -> tuple[str, ...]:
        return row.get("sensor") or "", row.get("grid") or "", row_date(row), row["key"]

    lines = (f"{json.dumps(row)}\n" for row in sorted(rows.values(), key=sort_key))
    write_atomic(folder / manifest.get("items", ITEMS_NAME), "".join(lines), durable=True)
    (folder / JOURNAL_PATH).write_bytes(b"")


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    write_atomic(folder / MANIFEST_NAME, f"{json.dumps(manifest, indent=2)}\n", durable=True)


def row_date(row: Row) -> str:
    return row.get("date") or row.get("windowStart") or ""


def row_orbit(row: Row) -> str:
    """Return the direction of a radar row, or "" if it has none or mixes the two."""
    return str((row.get(EXTENSION_KEY) or {}).get("orbit", ""))


def row_scenes(row: Row) -> list[Row]:
    """Return the scenes that a composite was made from, or else the row itself."""
    return row.get("sources") or [row]


def valid_fraction(row: Row) -> float:
    fraction = row.get("validFraction")
    return fraction if isinstance(fraction, int | float) else 1.0


def clear_fraction(rows: Iterable[Row]) -> float:
    """Return how free of cloud the records of some scenes say they are, on average."""
    percents = (
        (row.get(EXTENSION_KEY) or {}).get("areaCloudPercent", row.get("eo:cloud_cover"))
        for row in rows
    )
    # Divide by 101, so that fully cloudy dates still rank by how much of the area they cover.
    return 1 - fmean([p for p in percents if isinstance(p, int | float)] or [0]) / 101


def is_on_disk(folder: Path, row: Row) -> bool:
    """Return whether a row is acquired and its files exist at their recorded size."""
    paths = [(folder / file["path"], file["bytes"]) for file in row.get("files") or ()]
    is_intact = all(path.is_file() and path.stat().st_size == size for path, size in paths)
    return row.get("status") == "acquired" and bool(paths) and is_intact


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def software_record() -> dict[str, Any]:
    """Return Patchmill's version for a record, with DataLoader's version keys set to null."""
    return dataloader_record(None) | {"patchmillVersion": version()}


def dataloader_record(commit: str | None) -> dict[str, Any]:
    return {"dataloaderVersion": None, "gitCommit": commit, "gitDirty": None}


def failed_sources(rows: Iterable[Row]) -> list[str]:
    """Return the IDs of the scenes that are missing from composites because they failed."""
    acquired = (row for row in rows if row["status"] == "acquired")
    return [source["itemId"] for row in acquired for source in row.get("failedSources") or ()]
