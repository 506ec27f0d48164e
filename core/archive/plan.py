"""What a request would fetch, from the catalogue alone."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import shapely

from .. import crs, files
from ..catalog import lonlat
from ..catalog.providers.base import Provider
from ..catalog.scaling import UNSCALED
from ..catalog.scene import Scene
from ..errors import RecipeError, pluralize
from ..host import Host
from ..remedies import remedy
from ..report import Report
from . import store
from .area import read_scene_area
from .discovery import MatchedScene, discover
from .fetch import existing_manifest, open_provider, with_earlier_scenes
from .product import Product
from .settings import Request
from .store import Row
from .time_windows import time_windows

# Deflated reflectance, as a share of its raw size.
COMPRESSION_RATIO = {"native": 0.7, "float32": 0.75}
SOURCE_PIXEL_BYTES, BLOCK_SIDE, WHOLE_FILE_PIXELS = 2, 512, 5000**2


class FetchPlan(NamedTuple):
    lines: list[str]
    warnings: list[str]


def search(request: Request, host: Host) -> tuple[list[tuple[Scene, float]], FetchPlan]:
    """Return the scenes of a request, each with the bytes to download for one band.

    Cloud is the catalogue's figure, since no file is read.
    """
    report = Report()
    area = read_scene_area(request.aoi, host, report)
    with open_provider(request, host) as provider:
        found = discover(request, provider, area, {}, report)
    limit = request.filters.max_cloud_percent
    clear = [s for s in found.matches if (s.scene.cloud or 0) <= limit]
    scenes = [sighting.scene for sighting in clear]
    found.skipped[f"with over {limit:g}% cloud"] = len(found.matches) - len(scenes)
    if not scenes:
        raise found.no_match_error(provider)
    sized = [(sighting.scene, _band_bytes(sighting, provider)) for sighting in clear]
    return sized, FetchPlan([_count_line(scenes), *found.skipped_lines()], report.warnings)


def _count_line(scenes: Sequence[Scene]) -> str:
    days = sorted({scene.date for scene in scenes})
    counts = f"{pluralize(len(scenes), 'scene')} on {pluralize(len(days), 'date')}"
    return f"{counts}, {days[0]} to {days[-1]}"


def _login_warnings(provider: Provider) -> list[str]:
    try:
        provider.check_login()
    except RecipeError as error:
        return [str(error)]
    return []


def check_request(request: Request, host: Host) -> list[str]:
    """Check what needs no service, and return the warnings."""
    read_scene_area(request.aoi, host, Report())
    time_windows(request.time)
    with open_provider(request, host) as provider:
        return _login_warnings(provider)


def plan_fetch(request: Request, host: Host) -> FetchPlan:
    report = Report()
    area = read_scene_area(request.aoi, host, report)
    old = existing_manifest(request, area)
    request = with_earlier_scenes(request, old)
    with open_provider(request, host) as provider:
        found = discover(request, provider, area, old.get("grids", {}), report)
    if not found.matches:
        raise found.no_match_error(provider)
    rows = store.read_rows(request.folder, old)[0] if old else {}
    sizes, lacking = dict[str, float](), set()
    for sighting in found.matches:
        key = sighting.composite_key if request.is_composite else sighting.key
        sizes[key] = max(sizes.get(key, 0), _stored_bytes(sighting, request))
        lacking |= {key} if _needs_fetch(sighting, rows.get(key, {}), rows, request) else set()
    failed = [key for key in lacking if rows.get(key, {}).get("status") == "failed"]
    spent = {key for key in failed if (rows[key].get("attempts") or 0) >= request.max_attempts}
    spent = set() if request.is_composite else spent
    due = [sizes[key] for key in lacking - spent]
    per_grid = Counter(sighting.grid_key for sighting in found.matches)
    lines = [_count_line([sighting.scene for sighting in found.matches])]
    for shelf, item in sorted(found.grids.items()):
        grid = item.grid
        scenes = pluralize(per_grid[shelf], "scene")
        lines.append(
            f"  {shelf}: {scenes}, {grid.width:,} x {grid.height:,} pixels of "
            f"{item.record.get('resolutionM'):g} m in {crs.display_name(grid.crs)}"
        )
    kind = "composites" if request.is_composite else "scenes"
    caveat = ", before the cloud filter" if request.filters.filters_by_cloud else ""
    lines.append(
        f"To fetch{caveat}: {len(due):,} of "
        f"{len(sizes):,} {kind}, about {files.format_size(sum(due))} on disk"
    )
    if spent:
        retry = remedy(
            cli="--retry-failed",
            python="retry_failed=True",
            algorithm="RETRY_FAILED",
            dock="Retry Failed",
        )
        lines.append("Failed, and tried again only with " + retry + f": {len(spent):,}")
    warnings = [*_login_warnings(provider), *report.lines(), *report.warnings]
    return FetchPlan([*lines, *found.skipped_lines()], warnings)


def _needs_fetch(sighting: MatchedScene, row: Row, rows: dict[str, Row], request: Request) -> bool:
    """A composite is made again if it lacks a scene that no filter has left out."""
    if not store.is_on_disk(request.folder, row):
        return True
    sources = {scene["itemId"] for scene in store.row_scenes(row)}
    is_filtered = rows.get(sighting.key, {}).get("status") == "filtered"
    return not (sighting.scene.id in sources or is_filtered)


def _stored_bytes(sighting: MatchedScene, request: Request) -> float:
    grid, product = sighting.grid.grid, Product.of(request, sighting.scene.sensor)
    pixels = grid.window.area if request.is_composite else _covered_area(sighting) / grid.pixel_area
    pixel_bytes = sum(
        product.fill_values(band_set).nbytes for band_set in product.file_bands(UNSCALED)
    )
    return float(pixels * pixel_bytes * COMPRESSION_RATIO[request.output.encoding])


def _band_bytes(sighting: MatchedScene, provider: Provider) -> float:
    """A band comes in whole blocks, or as the whole file where ranges cannot be read."""
    side = math.sqrt(_covered_area(sighting)) / sighting.scene.sensor.resolution + BLOCK_SIDE
    pixels = side**2 if provider.supports_ranges else WHOLE_FILE_PIXELS
    return pixels * SOURCE_PIXEL_BYTES * COMPRESSION_RATIO["native"]


def _covered_area(sighting: MatchedScene) -> float:
    """Return the area that a scene fills of its grid."""
    grid, footprint = sighting.grid, sighting.scene.footprint
    inside = grid.area if grid.skips_outside else shapely.box(*grid.grid.bounds)
    return float((lonlat.to_crs(footprint, grid.grid.crs) & inside if footprint else inside).area)
