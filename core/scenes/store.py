"""An archive's manifest and rows on disk, checked before anything relies on them."""

import json
from collections.abc import Iterable
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from ..dataset.rules import (
    BLOCK,
    NUMBER,
    TEXT,
    WHOLE,
    holding,
    is_inside,
    is_transform,
    list_of,
    map_of,
    optional,
)
from ..errors import DatasetError
from ..files import write_whole
from ..version import version

SCHEMA, SCHEMA_VERSION = "dataloader-manifest", "1.1"
MANIFEST_NAME, ITEMS_NAME = "manifest.json", "items.jsonl"
REQUEST_NAME, AREA_NAME = "request.yaml", "area.geojson"
STATE = ".state"
LOCK, JOURNAL = f"{STATE}/lock", f"{STATE}/journal.jsonl"
OURS, OUR_FORMAT = "patchmill", 1
STATUSES = ("acquired", "failed", "pending", "filtered")

Row = dict[str, Any]


def _fits_a_float(value: Any) -> bool:
    """Readers pass over a figure that is no number."""
    return type(value) is not int or WHOLE(value)


def _is_day(value: Any) -> bool:
    try:
        return bool(datetime.fromisoformat(value)) and len(value) == len("2000-01-01")
    except (TypeError, ValueError):
        return False


BANDS = optional(list_of(holding({"name": TEXT})))
GRID = holding({"transform": is_transform, "width": WHOLE, "height": WHOLE, "resolutionM": NUMBER})
MANIFEST = {
    **dict.fromkeys(("request", "processing", "coverage"), optional(BLOCK)),
    "dataset": optional(holding({"runs": optional(list_of(BLOCK))})),
    "products": optional(map_of(BLOCK)),
    "bandSets": optional(map_of(holding({"bands": BANDS, "indices": BANDS}))),
    "grids": optional(map_of(map_of(GRID))),
    "items": optional(is_inside),
}
FILE = {
    "path": is_inside,
    "bytes": WHOLE,
    "bandScaleOffset": optional(map_of(list_of(NUMBER, 2))),
}
ROW = holding(
    {
        **dict.fromkeys(("key", "status"), TEXT),
        **dict.fromkeys(("sensor", "grid", "itemId", "updated"), optional(TEXT)),
        **dict.fromkeys(("date", "windowStart", "windowEnd"), optional(_is_day)),
        **dict.fromkeys(("attempts", "seasonYear"), optional(WHOLE)),
        **dict.fromkeys(("sources", "failedSources"), optional(list_of(holding({"itemId": TEXT})))),
        **dict.fromkeys(("eo:cloud_cover", "validFraction"), _fits_a_float),
        **dict.fromkeys(("provenance", OURS), optional(BLOCK)),
        "files": optional(list_of(holding(FILE))),
        "sourceMetadata": optional(is_inside),
    }
)


def is_archive(folder: Path) -> bool:
    path = folder / MANIFEST_NAME
    return folder.is_dir() and path.is_file() and SCHEMA.encode() in path.read_bytes()


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST_NAME
    try:
        manifest = json.loads(path.read_bytes())
    except OSError as error:
        raise DatasetError(
            f"{folder} is not a scene archive: it has no {MANIFEST_NAME}."
        ) from error
    except (ValueError, RecursionError) as error:
        raise DatasetError(f"{path} is damaged: {error}.") from error
    if not BLOCK(manifest) or manifest.get("schema") != SCHEMA:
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
    """Return the rows by key, those of a run in progress included, and any damaged lines."""
    # The journal first: a checkpoint between the two reads then loses nothing.
    journal, _ = read_lines(folder / JOURNAL)  # its last line may be half written
    name = manifest.get("items", ITEMS_NAME)
    rows, damaged = read_lines(folder / name)
    by_key = {row["key"]: row for row in (*rows, *journal)}
    return by_key, [f"{name}, line {number} is damaged." for number in damaged]


def read_lines(path: Path) -> tuple[list[Row], list[int]]:
    """Return the rows of a JSON Lines file, and the numbers of the lines that are none."""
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
    def place(row: Row) -> tuple[str, ...]:
        return row.get("sensor") or "", row.get("grid") or "", day_of(row), row["key"]

    lines = (f"{json.dumps(row)}\n" for row in sorted(rows.values(), key=place))
    write_whole(folder / manifest.get("items", ITEMS_NAME), "".join(lines), durable=True)
    (folder / JOURNAL).write_bytes(b"")


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    write_whole(folder / MANIFEST_NAME, f"{json.dumps(manifest, indent=2)}\n", durable=True)


def day_of(row: Row) -> str:
    return row.get("date") or row.get("windowStart") or ""


def scenes_of(row: Row) -> list[Row]:
    """Return the scenes that a composite was made from, or else the row itself."""
    return row.get("sources") or [row]


def has_its_files(folder: Path, row: Row) -> bool:
    """Say whether a row is acquired and its files are there, at their recorded size."""
    paths = [(folder / file["path"], file["bytes"]) for file in row.get("files") or ()]
    is_whole = all(path.is_file() and path.stat().st_size == size for path, size in paths)
    return row.get("status") == "acquired" and bool(paths) and is_whole


def now() -> str:
    return datetime.now(timezone.utc).isoformat(timespec="seconds")


def software() -> dict[str, Any]:
    """We never claim to be DataLoader."""
    return {
        "dataloaderVersion": None,
        "gitCommit": None,
        "gitDirty": None,
        "patchmillVersion": version(),
    }


def lacking_sources(rows: Iterable[Row]) -> list[str]:
    """Return the scenes that failed, and that composites were made without."""
    made = (row for row in rows if row["status"] == "acquired")
    return [source["itemId"] for row in made for source in row.get("failedSources") or ()]
