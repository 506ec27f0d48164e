"""Reading an archive, even while a run is writing to it.

A row is one line of the archive's items.jsonl: the record of one scene or composite.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any

import shapely
from shapely import Geometry

from .. import files
from ..catalog import lonlat
from ..catalog.stac import PARSE_ERRORS, Item
from ..errors import DatasetError, RecipeError, join_names, pluralize
from ..host import Host
from ..settings.blocks import Block
from ..settings.kinds import KeyPath
from . import store
from .grids import grid_from_record
from .sensor_settings import SensorSettings
from .sites import (
    ArchiveSite,
    empty_reason,
    empty_site_lines,
    empty_sites,
    recorded_sites,
    rows_by_site,
)
from .store import EXTENSION_KEY, Row, row_date

MAX_EXAMPLES = 10


class Archive:
    """A scene archive. `manifest` is read once, on opening; each method reads the rows again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.manifest = store.read_manifest(self.folder)

    def items(
        self,
        status: str | None = "acquired",
        *,
        sensor: str | None = None,
        grid: str | None = None,
        start: str | date | None = None,
        end: str | date | None = None,
    ) -> Iterator[Row]:
        """Yield rows by date. `status=None` gives every row; `start` and `end` are included."""
        rows, _ = store.read_rows(self.folder, self.manifest)
        filters = {"status": status, "sensor": sensor, "grid": grid}
        first, last = str(start or ""), str(end or "")
        for row in sorted(rows.values(), key=lambda row: (row_date(row), row["key"])):
            day = row_date(row)
            is_in_range = first <= day and day[: len(last)] <= last  # `end` may be just a year
            if is_in_range and all(value in (None, row.get(key)) for key, value in filters.items()):
                yield row

    def files(
        self, band_set: str | None = "bands", **where: Any
    ) -> Iterator[tuple[Path, Row, dict[str, Any]]]:
        """Yield the path, row and record of each file. `where` takes the keywords of `items`."""
        for row in self.items(**where):
            for file in row.get("files") or ():
                if band_set in (None, file.get("bandSet")):
                    yield self.folder / file["path"], row, file

    def sensor_settings(self, name: str) -> SensorSettings:
        """Return what the archive's request says of a sensor, such as its band mapping."""
        recorded = self.manifest.get("request", {}).get("sensors")
        blocks = (keys for keys in recorded or () if isinstance(keys, dict))
        block = next((keys for keys in blocks if keys.get("name") == name), {})
        keys = {"name": name} | {key: block.get(key) for key in ("orbit", "bands", "quality")}
        try:
            settings: SensorSettings = Block(SensorSettings).parse(keys, KeyPath("sensors", Path()))
        except RecipeError as error:
            raise DatasetError(f"The manifest of {self.folder} is damaged: {error}") from None
        return settings

    def status(self) -> dict[str, Any]:
        """Return the number of rows by status, grid and year, with examples of failures.

        An archive of sites also has `emptySites`: why each site without imagery has none.
        """
        rows = list(self.items(None))
        by_grid: dict[str, Counter[str]] = defaultdict(Counter)
        by_year: dict[str, Counter[str]] = defaultdict(Counter)
        for row in rows:
            by_grid[f"{row.get('sensor')}/{row.get('grid')}"][row["status"]] += 1
            by_year[str(row.get("seasonYear"))][row["status"]] += 1
        failed = [row for row in rows if row["status"] == "failed"][:MAX_EXAMPLES]
        sites = recorded_sites(self.manifest).values()
        return ({"emptySites": empty_sites(sites, rows)} if sites else {}) | {
            "byStatus": dict(Counter(row["status"] for row in rows)),
            "byGrid": {key: dict(counts) for key, counts in sorted(by_grid.items())},
            "bySeasonYear": {key: dict(counts) for key, counts in sorted(by_year.items())},
            "failedExamples": [
                {key: row.get(key) for key in ("key", "attempts", "error")} for row in failed
            ],
        }

    def verify(self) -> list[str]:
        """Return a message for each file that is missing or has changed."""
        return find_problems(self, Host())


def find_problems(archive: Archive, host: Host, *, checksums: bool = True) -> list[str]:
    """Return a message for each damaged row, and each file that is missing or has changed."""
    _, problems = store.read_rows(archive.folder, archive.manifest)
    entries = list(archive.files(None))
    for done, (path, _, file) in enumerate(entries, 1):
        host.stop_if_cancelled()
        name = file["path"]
        if not path.is_file():
            problems.append(f"{name} is missing.")
        elif (size := path.stat().st_size) != file["bytes"]:
            problems.append(f"{name} has {size:,} bytes, not {file['bytes']:,}.")
        elif checksums and file.get("sha256") and files.sha256(path) != file["sha256"]:
            advice = "Delete it to fetch it again."
            problems.append(f"{name} has changed: its checksum differs. {advice}")
        host.progress(done, len(entries), None, "files")
    return problems


def scene_statuses(archive: Archive) -> dict[str, tuple[str, str]]:
    """Return each scene's status and reason, by ID. A failed row takes precedence."""
    statuses = {}
    precedence = {"acquired": 1, "failed": 2}  # a scene has a row for each of its sites
    for row in sorted(archive.items(None), key=lambda row: precedence.get(row["status"], 0)):
        for scene in store.row_scenes(row):
            reason = row.get("error") or row.get("reason") or ""
            statuses[scene.get("itemId", "")] = row["status"], reason
        for scene in row.get("failedSources") or ():
            statuses[scene["itemId"]] = "failed", scene.get("error") or ""
    return statuses


def status_lines(archive: Archive) -> list[str]:
    def format_counts(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {status}" for status, count in counts.items()) or "no rows"

    manifest, status = archive.manifest, archive.status()
    processing, dataset = manifest.get("processing", {}), manifest.get("dataset", {})
    sensors = join_names(manifest.get("products", ()))
    provider = manifest.get("request", {}).get("provider")
    mode = f"{processing.get('temporalMode')}, {processing.get('encoding')}"
    groups, site_lines = status["byGrid"] | status["bySeasonYear"], []
    if sites := recorded_sites(manifest):  # too many grids to list
        groups, empty = status["bySeasonYear"], status["emptySites"]
        site_lines = [
            f"{len(sites) - len(empty):,} of {pluralize(len(sites), 'site')} with imagery",
            *empty_site_lines(empty),
        ]
    lines = [
        f"{archive.folder}: {format_counts(status['byStatus'])}",
        f"{sensors} from {provider}; {mode}; updated {dataset.get('updated')}",
        *(f"  {key}: {format_counts(counts)}" for key, counts in groups.items()),
        *site_lines,
        *(f"Failed: {row['key']}: {row['error']}" for row in status["failedExamples"]),
    ]
    if missing := store.failed_sources(archive.items()):
        lines.append(f"Failed, and left out of composites: {join_names(missing, MAX_EXAMPLES)}")
    if (dataset.get("runs") or [{}])[-1].get("finished", True) is None:
        lines.append("The last run has not finished: it is still going, or was killed.")
    return lines


def footprints_geojson(archive: Archive) -> str:
    """Return the rows as GeoJSON. A row without a footprint gets the outline of its grid.

    An archive of sites has a feature for each site instead.
    """
    if sites := recorded_sites(archive.manifest):
        rows = rows_by_site(archive.items(None))
        features = [_site_feature(site, rows.get(name, [])) for name, site in sites.items()]
        return json.dumps({"type": "FeatureCollection", "features": features})
    outlines = {
        (sensor, name): _grid_outline(record)
        for sensor, grids in archive.manifest.get("grids", {}).items()
        for name, record in grids.items()
    }
    features = []
    for row in archive.items(None):
        shape = _scene_outline(archive, row) or outlines.get((row.get("sensor"), row.get("grid")))
        properties = {
            "id": row.get("itemId") or row["key"],
            "status": row["status"],
            "date": row_date(row) or None,
            "platform": row.get("platform"),
            "cloud": row.get("eo:cloud_cover"),
            "area_cloud": (row.get(EXTENSION_KEY) or {}).get("areaCloudPercent"),
            "grid": row.get("grid"),
            "why": row.get("error") or row.get("reason"),
        }
        geometry = shape.__geo_interface__ if shape else None
        features.append({"type": "Feature", "properties": properties, "geometry": geometry})
    return json.dumps({"type": "FeatureCollection", "features": features})


def _site_feature(site: ArchiveSite, rows: list[Row]) -> dict[str, Any]:
    reason, statuses = empty_reason(site, rows), {row["status"] for row in rows}
    unfinished = next((status for status in ("failed", "pending") if status in statuses), None)
    days = sorted({row_date(row) for row in rows if row["status"] == "acquired"})
    properties = {
        "id": site.name,
        "status": unfinished or ("filtered" if reason else "acquired"),
        "date": days[-1] if days else None,
        "dates": len(days),
        "why": reason,
    }
    return {"type": "Feature", "properties": properties, "geometry": site.outline.__geo_interface__}


def _grid_outline(record: dict[str, Any]) -> Geometry:
    grid = grid_from_record(record)
    return lonlat.from_bounds(grid.bounds, grid.crs)


def _scene_outline(archive: Archive, row: Row) -> Geometry | None:
    with suppress(*PARSE_ERRORS):
        return shapely.from_wkt(row[EXTENSION_KEY]["footprint"])
    with suppress(OSError, *PARSE_ERRORS):
        document = json.loads((archive.folder / row["sourceMetadata"]).read_bytes())
        return Item(document["sourceRecord"]).footprint
    return None
