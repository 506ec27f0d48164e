"""Previewing what a request would fetch, from the catalogue alone.

A row is one line of the archive's items.jsonl: the record of one scene or composite.
"""

import math
from collections import Counter
from collections.abc import Sequence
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
from .area import read_scene_area
from .discovery import MatchedScene, discover
from .fetch import existing_manifest, open_provider, with_earlier_scenes
from .product import Product
from .request import with_recorded_mask
from .settings import Request
from .store import Row
from .time_windows import time_windows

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
    area = read_scene_area(request.aoi, host, report)
    with open_provider(request, host) as provider:
        discovery = discover(request, provider, area, {}, report)
    limit = request.filters.max_cloud_percent
    clear = [match for match in discovery.matches if (match.scene.cloud or 0) <= limit]
    scenes = [match.scene for match in clear]
    discovery.skipped[f"with over {limit:g}% cloud"] = len(discovery.matches) - len(scenes)
    if not scenes:
        raise discovery.no_match_error(provider)
    scenes_with_bytes = [(match.scene, _band_bytes(match, provider)) for match in clear]
    return scenes_with_bytes, FetchPlan(
        [_count_line(scenes), *discovery.skipped_lines()], report.warnings
    )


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
    """Run the checks that need no network, and return the warnings."""
    read_scene_area(request.aoi, host, Report())
    time_windows(request.time)
    with open_provider(request, host) as provider:
        return _login_warnings(provider)


def plan_fetch(request: Request, host: Host) -> FetchPlan:
    """Describe the scenes, the grids and the size of what a run would add to the archive."""
    report = Report()
    area = read_scene_area(request.aoi, host, report)
    old_manifest = existing_manifest(request, area)
    request = with_earlier_scenes(with_recorded_mask(request, old_manifest), old_manifest)
    with open_provider(request, host) as provider:
        discovery = discover(request, provider, area, old_manifest.get("grids", {}), report)
    if not discovery.matches:
        raise discovery.no_match_error(provider)
    rows = store.read_rows(request.folder, old_manifest)[0] if old_manifest else {}
    sizes, keys_to_fetch = dict[str, float](), set()
    for match in discovery.matches:
        key = match.composite_key if request.is_composite else match.key
        sizes[key] = max(sizes.get(key, 0), _stored_bytes(match, request))
        if _needs_fetch(match, rows.get(key, {}), rows, request):
            keys_to_fetch.add(key)
    exhausted = {key for key in keys_to_fetch if _is_exhausted(rows.get(key, {}), request)}
    new_sizes = [sizes[key] for key in keys_to_fetch - exhausted]
    scenes_per_grid = Counter(match.grid_key for match in discovery.matches)
    lines = [_count_line([match.scene for match in discovery.matches])]
    for grid_key, archive_grid in sorted(discovery.grids.items()):
        grid = archive_grid.grid
        scenes = pluralize(scenes_per_grid[grid_key], "scene")
        lines.append(
            f"  {grid_key}: {scenes}, {grid.width:,} x {grid.height:,} pixels of "
            f"{archive_grid.record.get('resolutionM'):g} m in {crs.display_name(grid.crs)}"
        )
    kind = "composites" if request.is_composite else "scenes"
    caveat = ", before the cloud filter" if request.filters.filters_by_cloud else ""
    counts, size = f"{len(new_sizes):,} of {len(sizes):,} {kind}", files.format_size(sum(new_sizes))
    lines.append(f"To fetch{caveat}: {counts}, about {size} on disk")
    if exhausted:
        lines.append("Failed, and tried again only with " + RETRY_OPTION + f": {len(exhausted):,}")
    warnings = [*_login_warnings(provider), *report.lines(), *report.warnings]
    return FetchPlan([*lines, *discovery.skipped_lines()], warnings)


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
    pixels = side**2 if provider.supports_ranges else WHOLE_FILE_PIXELS
    return float(pixels) * np.dtype(scene.sensor.dtype).itemsize * COMPRESSION_RATIO["native"]


def _covered_area(match: MatchedScene) -> float:
    """Return the area of the part of its grid that a scene covers."""
    grid, footprint = match.grid, match.scene.footprint
    region = grid.area if grid.skips_outside else shapely.box(*grid.grid.bounds)
    return float((lonlat.to_crs(footprint, grid.grid.crs) & region if footprint else region).area)
