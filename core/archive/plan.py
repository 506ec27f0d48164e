"""Previewing what a request would fetch, from the catalogue alone.

A row is one line of the archive's items.jsonl: the record of one scene or composite.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import shapely

from .. import crs, files
from ..catalog import lonlat
from ..catalog.providers.base import Provider
from ..catalog.scene import Scene
from ..errors import RecipeError, pluralize
from ..host import Host
from ..remedies import remedy
from ..report import Report
from . import store
from .clouds import EQUAL_AREA
from .discovery import Discovery, MatchedScene, discover, request_windows
from .existing import read_area, resolve_request
from .fetch import open_provider
from .product import Product
from .settings import Request
from .site_changes import renamed_rows
from .sites import empty_site_lines, empty_sites
from .store import Row

# Deflated reflectance, as a fraction of its raw size.
COMPRESSION_RATIO = {"native": 0.7, "float32": 0.75}
QA_COMPRESSION_RATIO = 0.05
# Typical figures for a provider's files, for estimating the size of a download.
BLOCK_SIDE, WHOLE_FILE_PIXELS = 512, 5000**2
RETRY_OPTION = remedy(
    cli="--retry-failed", python="retry_failed=True", algorithm="RETRY_FAILED", dock="Retry Failed"
)


class FetchPlan(NamedTuple):
    """The text of a preview, for the user."""

    lines: list[str]
    warnings: list[str]


def search(request: Request, host: Host) -> tuple[list[tuple[Scene, float]], FetchPlan]:
    """Return a request's scenes, each with its download size per band, and a summary.

    The cloud filter uses the catalogue's figure, since no file is read.
    """
    report = Report()
    area = read_area(request, host, report)
    with open_provider(request, host) as provider:
        discovery = discover(request, provider, area, {}, report)
    # A scene that is cloudy as a whole can be clear over a site.
    limit = 100 if area.sites else request.filters.max_cloud_percent
    sizes: dict[Scene, float] = defaultdict(float)
    for match in discovery.matches:
        if (match.scene.cloud or 0) <= limit:
            sizes[match.scene] += _band_bytes(match, provider)
    cloudy = {match.scene for match in discovery.matches} - sizes.keys()
    discovery.skipped[f"with over {limit:g}% cloud"] = len(cloudy)
    if not sizes:
        raise discovery.no_match_error(provider)
    if area.sites:  # they share their reads, so no more than a scene's file is fetched
        sizes = {scene: min(size, _file_bytes(scene)) for scene, size in sizes.items()}
    lines = [_count_line(sizes), *discovery.skipped_lines()]
    return list(sizes.items()), FetchPlan(lines, [*_site_warnings(discovery), *report.warnings])


def _site_warnings(discovery: Discovery) -> list[str]:
    """Return a warning about the sites that the catalogue has nothing for."""
    covered = {match.grid.part.site for match in discovery.matches}
    empty = empty_sites((site for site in discovery.area.sites if site not in covered), ())
    return ["\n".join(empty_site_lines(empty))] if empty else []


def _count_line(scenes: Collection[Scene]) -> str:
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
    """Run the checks that need no network, and return the warnings."""
    request_windows(request, read_area(request, host, Report()))
    with open_provider(request, host) as provider:
        return _login_warnings(provider)


def plan_fetch(request: Request, host: Host) -> FetchPlan:
    """Describe the scenes, the grids and the size of what a run would add to the archive."""
    report = Report()
    request, area, old_manifest = resolve_request(request, host, report)
    with open_provider(request, host) as provider:
        discovery = discover(request, provider, area, old_manifest, report)
    if not discovery.matches:
        raise discovery.no_match_error(provider)
    rows = store.read_rows(request.folder, old_manifest)[0] if old_manifest else {}
    rows = renamed_rows(rows, area.renamed)
    sizes, keys_to_fetch = dict[str, float](), set()
    for match in discovery.matches:
        key = match.composite_key if request.is_composite else match.key
        sizes[key] = max(sizes.get(key, 0), _stored_bytes(match, request))
        if _needs_fetch(match, rows.get(key, {}), rows, request):
            keys_to_fetch.add(key)
    exhausted = {key for key in keys_to_fetch if _is_exhausted(rows.get(key, {}), request)}
    new_sizes = [sizes[key] for key in keys_to_fetch - exhausted]
    lines = [_count_line({match.scene for match in discovery.matches})]
    lines += _site_grid_lines(discovery) if area.sites else _grid_lines(discovery)
    kind = "composites" if request.is_composite else "scenes"
    caveat = ", before the cloud filter" if request.filters.filters_by_cloud else ""
    counts, size = f"{len(new_sizes):,} of {len(sizes):,} {kind}", files.format_size(sum(new_sizes))
    lines.append(f"To fetch{caveat}: {counts}, about {size} on disk")
    if exhausted:
        lines.append("Failed, and tried again only with " + RETRY_OPTION + f": {len(exhausted):,}")
    warnings = [*_login_warnings(provider), *_site_warnings(discovery), *report.lines()]
    return FetchPlan([*lines, *discovery.skipped_lines()], warnings + report.warnings)


def _grid_lines(discovery: Discovery) -> Iterator[str]:
    scenes_per_grid = Counter(match.grid_key for match in discovery.matches)
    for grid_key, archive_grid in sorted(discovery.grids.items()):
        grid = archive_grid.grid
        scenes = pluralize(scenes_per_grid[grid_key], "scene")
        yield (
            f"  {grid_key}: {scenes}, {grid.width:,} x {grid.height:,} pixels of "
            f"{archive_grid.record.get('resolutionM'):g} m in {crs.display_name(grid.crs)}"
        )


def _site_grid_lines(discovery: Discovery) -> Iterator[str]:
    """Yield a line for each sensor and CRS, since there can be thousands of grids."""
    groups = defaultdict(list)
    for grid_key, archive_grid in discovery.grids.items():
        grid, metres = archive_grid.grid, archive_grid.record["resolutionM"]
        groups[grid_key.partition("/")[0], crs.display_name(grid.crs), metres].append(grid)
    for (sensor, crs_name, metres), grids in sorted(groups.items()):
        grid = max(grids, key=lambda grid: grid.window.area)
        yield (
            f"  {sensor}: {pluralize(len(grids), 'site')} of up to {grid.width:,} x "
            f"{grid.height:,} pixels of {metres:g} m in {crs_name}"
        )


def _is_exhausted(row: Row, request: Request) -> bool:
    """Return whether a scene has used up its attempts. A composite is always tried again."""
    has_failed = row.get("status") == "failed" and not request.is_composite
    return has_failed and (row.get("attempts") or 0) >= request.max_attempts


def _needs_fetch(match: MatchedScene, row: Row, rows: dict[str, Row], request: Request) -> bool:
    """Return whether a row lacks its files, or is a composite that still needs this scene."""
    if not store.is_on_disk(request.folder, row):
        return True
    sources = {scene["itemId"] for scene in store.row_scenes(row)}
    is_filtered = rows.get(match.key, {}).get("status") == "filtered"
    return not (match.scene.id in sources or is_filtered)


def _stored_bytes(match: MatchedScene, request: Request) -> float:
    """Estimate the size on disk of a scene's row."""
    grid, product = match.grid.grid, Product.of(request, match.scene.sensor, match.scene)
    pixels = grid.window.area if request.is_composite else _covered_area(match) / grid.pixel_area
    ratios = {"qa": QA_COMPRESSION_RATIO}
    usual = COMPRESSION_RATIO[request.output.encoding]
    sizes = (
        product.fill_values(name).nbytes * ratios.get(name, usual) for name in product.band_sets
    )
    return float(pixels * sum(sizes))


def _band_bytes(match: MatchedScene, provider: Provider) -> float:
    """Estimate the download for one band: whole blocks, or the file if ranges do not work."""
    scene = match.scene
    metres = scene.resolution or match.grid.record["resolutionM"]
    side = math.sqrt(_covered_area(match)) / metres + BLOCK_SIDE
    return _compressed_bytes(side**2 if provider.supports_ranges else WHOLE_FILE_PIXELS, scene)


def _file_bytes(scene: Scene) -> float:
    """Estimate the size of one band's whole file."""
    square_metres = lonlat.to_crs(scene.footprint, EQUAL_AREA).area if scene.footprint else math.inf
    return _compressed_bytes(square_metres / (scene.resolution or 1) ** 2, scene)


def _compressed_bytes(pixels: float, scene: Scene) -> float:
    return float(pixels) * np.dtype(scene.sensor.dtype).itemsize * COMPRESSION_RATIO["native"]


def _covered_area(match: MatchedScene) -> float:
    """Return the area of the part of its grid that a scene covers."""
    grid, footprint = match.grid, match.scene.footprint
    region = grid.area if grid.skips_outside else shapely.box(*grid.grid.bounds)
    return float((lonlat.to_crs(footprint, grid.grid.crs) & region if footprint else region).area)
