"""Fitting a request to the archive that its folder already holds.

A row is one line of the archive's items.jsonl: the record of one scene or composite.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import DatasetError, join_names, pluralize
from ..host import Host
from ..report import Report
from . import store
from .area import SceneArea, read_aoi, read_site_area, with_scattered_sites
from .grids import SITE_DIGEST_KEY
from .request import request_differences, request_record, with_archive_defaults
from .settings import Request
from .sites import recorded_sites, site_of_grid
from .store import Row
from .time_windows import recorded_windows

IGNORED_FILES = ("thumbs.db", "desktop.ini")


class ResolvedRequest(NamedTuple):
    request: Request  # with what it takes from the archive
    area: SceneArea
    old_manifest: dict[str, Any]  # {} for a new archive; without replaced sites and empty years


def resolve_request(request: Request, host: Host, report: Report) -> ResolvedRequest:
    """Read a request's area and its folder's manifest, and check that they belong together."""
    aoi = read_aoi(request.aoi, host, report) if request.aoi else None
    manifest = _existing_manifest(request, aoi.digest if aoi else None)
    area = _with_sites(request, aoi, manifest, host, report)
    if request.sites and manifest:
        manifest = _without_replaced_sites(request.folder, manifest, area, report)
    request = with_archive_defaults(request, manifest)
    if not manifest:
        return ResolvedRequest(request, area, manifest)
    rows, _ = store.read_rows(request.folder, manifest)
    acquired = [row for row in rows.values() if row["status"] == "acquired"]
    request = _with_earlier_scenes(request, acquired)
    return ResolvedRequest(request, area, _without_empty_years(manifest, acquired))


def read_area(request: Request, host: Host, report: Report) -> SceneArea:
    """Read a request's area and sites, as for a new archive."""
    aoi = read_aoi(request.aoi, host, report) if request.aoi else None
    return _with_sites(request, aoi, {}, host, report)


def _with_sites(
    request: Request, aoi: SceneArea | None, manifest: dict[str, Any], host: Host, report: Report
) -> SceneArea:
    recorded = recorded_sites(manifest)
    if request.sites:
        return read_site_area(request.sites, recorded, host, report)
    assert aoi  # nosec B101 (a request has one or the other)
    if manifest:  # an archive keeps the sites that it began with, or its lack of them
        return replace(aoi, sites=tuple(recorded.values()))
    return aoi if request.grid_crs == "native" else with_scattered_sites(aoi)


def _existing_manifest(request: Request, area_digest: str | None) -> dict[str, Any]:
    """Return the manifest that the request would add to, or {} for a new archive.

    An archive of a different request counts as new if it holds no imagery.
    """
    folder = request.folder
    if not (folder / store.MANIFEST_NAME).exists():
        names = (path.name for path in folder.iterdir()) if folder.is_dir() else ()
        if others := [n for n in names if not n.startswith(".") and n.lower() not in IGNORED_FILES]:
            raise DatasetError(
                f"{folder} is not a scene archive, and holds {join_names(sorted(others), 3)}. "
                "Choose a new or empty folder."
            )
        return {}
    manifest = store.read_manifest(folder)
    new_record = request_record(with_archive_defaults(request, manifest), area_digest)
    if changed := request_differences(manifest.get("request", {}), new_record):
        if not any(row.get("files") for row in store.read_rows(folder, manifest)[0].values()):
            return {}
        problem = f"{folder} holds an archive of another request. Choose a new folder, or match it:"
        raise DatasetError("\n  ".join([problem, *changed]))
    return manifest


def _with_earlier_scenes(request: Request, acquired: list[Row]) -> Request:
    """Extend `filters.scenes`, if it is set, by the scenes that the archive already has."""
    if not request.filters.scenes:
        return request
    earlier = {scene["itemId"] for row in acquired for scene in store.row_scenes(row)}
    scenes = tuple(sorted({*request.filters.scenes, *earlier}))
    return replace(request, filters=replace(request.filters, scenes=scenes))


def _without_empty_years(manifest: dict[str, Any], acquired: list[Row]) -> dict[str, Any]:
    """Drop the time windows of the years that gave no imagery, such as those of a cancelled run."""
    years = {row.get("seasonYear") for row in acquired}
    kept = [window.record() for window in recorded_windows(manifest) if window.season_year in years]
    return manifest | {"coverage": manifest.get("coverage", {}) | {"timeWindows": kept}}


def _without_replaced_sites(
    folder: Path, manifest: dict[str, Any], area: SceneArea, report: Report
) -> dict[str, Any]:
    """Drop the grids of the sites that were moved or renamed, unless most of them were."""
    digests = {site.name: site.digest for site in area.all_sites}
    kept: dict[str, dict[str, Any]] = {}
    fetched, replaced = set(), set()
    for sensor, records in manifest.get("grids", {}).items():
        for name, record in records.items():
            fetched.add(site := site_of_grid(name))
            if record.get(SITE_DIGEST_KEY) == digests.get(site):
                kept.setdefault(sensor, {})[name] = record
            else:
                replaced.add(site)
    names = join_names(sorted(replaced), 5)
    if 2 * len(replaced) > max(len(fetched), 2):
        raise DatasetError(
            f"{len(replaced):,} of the {pluralize(len(fetched), 'site')} in {folder} have another "
            f"place or name in this request: {names}. Choose a new folder."
        )
    if replaced:
        report.warn(f"These sites were moved or renamed, so their scenes are replaced: {names}.")
    return manifest | {"grids": kept}


def rows_of_kept_grids(manifest: dict[str, Any], rows: dict[str, Row]) -> dict[str, Row]:
    grids = manifest.get("grids", {})
    return {
        k: row for k, row in rows.items() if row.get("grid") in grids.get(row.get("sensor"), ())
    }


def drop_replaced_sites(folder: Path, manifest: dict[str, Any], rows: dict[str, Row]) -> None:
    """Delete the files and the rows of the grids that `resolve_request` dropped."""
    for key in rows.keys() - rows_of_kept_grids(manifest, rows).keys():
        for file in rows.pop(key).get("files") or ():
            (folder / file["path"]).unlink(missing_ok=True)
