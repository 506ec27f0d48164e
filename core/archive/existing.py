"""Fitting a request to the archive that its folder already holds.

A row is one line of the archive's items.jsonl: the record of one scene or composite.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from ..errors import DatasetError, join_names
from ..host import Host
from ..report import Report
from . import store
from .area import SceneArea, read_aoi, read_site_area, with_scattered_sites
from .request import request_differences, request_record, with_archive_defaults
from .settings import Request
from .site_changes import with_recorded_sites, with_renamed_grids
from .sites import recorded_sites
from .store import Row
from .time_windows import recorded_windows

IGNORED_FILES = ("thumbs.db", "desktop.ini")


class ResolvedRequest(NamedTuple):
    request: Request  # with what it takes from the archive
    area: SceneArea
    old_manifest: dict[str, Any]  # {} for a new archive; with new site names, without empty years


def resolve_request(request: Request, host: Host, report: Report) -> ResolvedRequest:
    """Read a request's area and its folder's manifest, and check that they belong together."""
    aoi = read_aoi(request.aoi, host, report) if request.aoi else None
    manifest = _existing_manifest(request, aoi.digest if aoi else None)
    area = _with_sites(request, aoi, manifest, host, report)
    request = with_archive_defaults(request, manifest)
    if not manifest:
        return ResolvedRequest(request, area, manifest)
    rows, _ = store.read_rows(request.folder, manifest)
    acquired = [row for row in rows.values() if row["status"] == "acquired"]
    request = _with_earlier_scenes(request, acquired)
    manifest = with_renamed_grids(_without_empty_years(manifest, acquired), area.renamed)
    former_names = {site.name for site in area.former_sites}
    if moved := [old for old, new in area.renamed.items() if new in former_names]:
        report.warn(
            f"These sites were moved: {join_names(moved, 5)}. The scenes of their old places stay "
            "in the archive, but are no longer cut."
        )
    return ResolvedRequest(request, area, manifest)


def read_area(request: Request, host: Host, report: Report) -> SceneArea:
    """Read a request's area and sites, as for a new archive."""
    aoi = read_aoi(request.aoi, host, report) if request.aoi else None
    return _with_sites(request, aoi, {}, host, report)


def _with_sites(
    request: Request, aoi: SceneArea | None, manifest: dict[str, Any], host: Host, report: Report
) -> SceneArea:
    recorded = recorded_sites(manifest)
    if request.sites:
        return with_recorded_sites(read_site_area(request.sites, recorded, host, report), manifest)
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
