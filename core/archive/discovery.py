"""Finding the scenes that match a request, without downloading any."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import shapely

from ..catalog.providers.base import Provider
from ..catalog.scene import Scene
from ..catalog.sensors import MIXED_ORBITS
from ..errors import EmptyError, join_names
from ..report import Report
from .area import SceneArea
from .grids import ArchiveGrid, assign_grids
from .overpasses import by_overpass, version_order
from .searches import find_scenes
from .sensor_settings import SensorSettings
from .settings import Request
from .sites import site_of_grid
from .time_windows import TimeWindow, recorded_windows, time_windows, widened, windows_within

MIN_NEW_AREA = 0.02  # as a fraction of a footprint; a smaller difference is noise
FOOTPRINT_ERROR = 0.01  # degrees; how far a footprint may lie outside its scene's pixels


@dataclass(frozen=True, eq=False)
class MatchedScene:
    """A scene, with the grid and the time window that it belongs to in the archive."""

    scene: Scene
    grid: ArchiveGrid
    window: TimeWindow
    orbit: str | None = None  # the radar's direction, unless the request mixes the two

    @property
    def grid_key(self) -> str:
        return f"{self.scene.sensor.name}/{self.grid.name}"

    @property
    def folder(self) -> str:
        """Where new files go. A site's name alone would not do: it can pass to another place."""
        site = self.grid.part.site
        return f"{self.grid_key}_{site.short_digest}" if site else self.grid_key

    @property
    def key(self) -> str:
        return f"{self.grid_key}/{self.scene.id}"

    @property
    def cache_key(self) -> str:
        """The key of results that are kept between runs. It changes when a site is moved."""
        site = self.grid.part.site
        return f"{self.key}@{site.digest}" if site else self.key

    @property
    def composite_key(self) -> str:
        return "/".join(filter(None, (self.grid_key, "composite", self.orbit, self.window.label)))

    @property
    def file_id(self) -> str:
        """The scene ID, made safe for a file name."""
        return re.sub(r"[^A-Za-z0-9_.-]", "_", self.scene.id)


@dataclass
class Discovery:
    """The result of searching for a request's scenes."""

    request: Request
    area: SceneArea
    windows: list[TimeWindow]
    matches: list[MatchedScene] = field(default_factory=list)
    # The processing versions that were left out, by sensor.
    excluded: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    skipped: Counter[str] = field(default_factory=Counter)  # STAC items left out, by reason

    @property
    def grids(self) -> dict[str, ArchiveGrid]:
        """The grids in use, by a key such as `landsat/aoi`."""
        return {match.grid_key: match.grid for match in self.matches}

    def skipped_lines(self) -> list[str]:
        return [f"Records {reason}: {count:,}" for reason, count in self.skipped.items() if count]

    def no_match_error(self, provider: Provider) -> EmptyError:
        dates = f"from {self.windows[0].start} to {self.windows[-1].end}"
        request = self.request
        names = join_names(provider.collection(settings.name) for settings in request.sensors)
        scope = "of the chosen ones" if request.filters.scenes else f"in {names}"
        place = "these sites" if request.sites else "this area"
        summary = f"No scenes match: {provider.title} answered, but has none {scope} for {place}"
        return EmptyError("\n".join([f"{summary} {dates}.", *self.skipped_lines()]))


def discover(
    request: Request, provider: Provider, area: SceneArea, manifest: dict[str, Any], report: Report
) -> Discovery:
    """Search for a request's scenes, filter them and assign each to a grid.

    `manifest` is that of the archive to add to, or {}.
    """
    provider.check_area(area.shape)
    discovery = Discovery(request, area, request_windows(request, area))
    if request.is_composite:
        discovery.windows = _with_earlier_days(discovery.windows, manifest, report)
    windows = {part: _windows_of(part, discovery) for part in area.parts}
    shapely.prepare(area.shape)
    usable_ids = set()
    for settings in request.sensors:
        found = find_scenes(provider, settings.sensor, windows, discovery.skipped, report)
        candidates = _filter_scenes(found.scenes, settings, discovery)
        selected, excluded = _choose_versions(candidates, settings.processing_version_policy)
        if excluded:
            discovery.excluded[settings.name] = excluded
            discovery.skipped["of another processing version"] += len(excluded)
        records = _by_site(manifest.get("grids", {}).get(settings.name, {}), area)
        usable, matches = set(selected), list[MatchedScene]()
        for part in area.parts:
            scenes = [scene for scene in found.near[part] if scene in usable]
            recorded = records[part.site.name if part.site else None]
            matches += _match_scenes(scenes, part, windows[part], recorded, settings, request)
        discovery.matches += matches
        used = {match.scene for match in matches}
        if area.sites:
            discovery.skipped["that no site needs"] += len(usable - used)
        usable_ids |= {scene.id for scene in (usable if area.sites else used)}
    if unknown := sorted(set(request.filters.scenes or ()) - usable_ids):
        report.warn(f"These chosen scenes do not match the request: {join_names(unknown, 5)}.")
    return discovery


def request_windows(request: Request, area: SceneArea) -> list[TimeWindow]:
    """Return the request's time windows. If it has no dates, they span those of all sites."""
    time = request.time
    if not time.has_dates:
        days = [day for site in area.all_sites for day in site.days or ()]
        time = replace(time, start_date=min(days), end_date=max(days))
    return time_windows(time)


def _with_earlier_days(
    windows: list[TimeWindow], manifest: dict[str, Any], report: Report
) -> list[TimeWindow]:
    """Widen windows over the days of their existing composites, which would otherwise be lost."""
    earlier = recorded_windows(manifest)
    wider = [widened(window, earlier) for window in windows]
    for window in sorted(set(wider) - set(windows)):
        report.warn(
            f"The composite {window.label} keeps its earlier dates, so it covers {window.start} to "
            f"{window.end}. For the new dates alone, choose a new folder."
        )
    return wider


def _windows_of(part: SceneArea, discovery: Discovery) -> list[TimeWindow]:
    if part.site and part.site.days:
        return windows_within(discovery.windows, part.site.days, discovery.request.time)
    return [] if part.site and part.site.lacks_date else discovery.windows


def _by_site(records: dict[str, Any], area: SceneArea) -> dict[str | None, dict[str, Any]]:
    """Group grid records by their site's name, or under None if the area has no sites."""
    groups: dict[str | None, dict[str, Any]] = defaultdict(dict)
    for name, record in records.items():
        groups[site_of_grid(name) if area.sites else None][name] = record
    return groups


def _match_scenes(
    scenes: Sequence[Scene],
    part: SceneArea,
    windows: list[TimeWindow],
    recorded: dict[str, Any],
    settings: SensorSettings,
    request: Request,
) -> Iterator[MatchedScene]:
    """Yield the scenes that the area or a site needs, by date, each with its grid and window."""
    by_scene = {scene: window for scene in scenes if (window := _window_of(scene, windows))}
    if part.site:
        by_scene = {
            s: w for s, w in by_scene.items() if part.shape.intersects(s.footprint or part.shape)
        }
    by_date = sorted(by_scene, key=lambda scene: (scene.date, scene.id))
    grids = dict(assign_grids(by_date, request, part, recorded))
    has_repeats = part.site and settings.processing_version_policy != "allow_mixed"
    for scene in _without_repeats(grids, part) if has_repeats else grids:
        orbit = None if settings.orbit == MIXED_ORBITS else scene.orbit_direction
        yield MatchedScene(scene, grids[scene], by_scene[scene], orbit)


def _without_repeats(scenes: Iterable[Scene], part: SceneArea) -> Iterator[Scene]:
    """Yield one scene of each overpass if it holds all of a site, and otherwise all of them."""
    surroundings = shapely.buffer(part.shape.envelope, FOOTPRINT_ERROR, join_style="mitre")
    for overpass in by_overpass(scenes):
        whole = [s for s in overpass if s.footprint and s.footprint.covers(surroundings)]
        yield from whole[:1] or overpass


def _filter_scenes(
    scenes: Iterable[Scene], settings: SensorSettings, discovery: Discovery
) -> Iterator[Scene]:
    request = discovery.request
    selected_ids = set(request.filters.scenes or ())
    for scene in scenes:
        must_touch_area = request.grid_crs != "native"  # a whole ARD tile is kept regardless
        footprint = scene.footprint
        if must_touch_area and footprint and not discovery.area.shape.intersects(footprint):
            discovery.skipped["outside the area"] += 1
        elif _window_of(scene, discovery.windows) is None:
            discovery.skipped["outside the dates"] += 1
        elif settings.platforms and scene.platform_key not in settings.platforms:
            discovery.skipped["of other platforms"] += 1
        elif not settings.allows_orbit(scene.orbit_direction, scene.extra.get("relative_orbit")):
            discovery.skipped["of other orbits"] += 1
        elif selected_ids and scene.id not in selected_ids:
            discovery.skipped["that were not chosen"] += 1
        else:
            yield scene


def _window_of(scene: Scene, windows: list[TimeWindow]) -> TimeWindow | None:
    window = windows[bisect_right(windows, scene.date, key=lambda window: window.start) - 1]
    return window if window.start <= scene.date <= window.end else None


def _choose_versions(
    scenes: Iterable[Scene], policy: str
) -> tuple[list[Scene], list[dict[str, Any]]]:
    """Choose among the processing versions of each acquisition, and record those left out."""
    if policy == "allow_mixed":
        return list(scenes), []
    pinned = policy.removeprefix("pinned:") if policy.startswith("pinned:") else None
    acquisitions = defaultdict(list)
    for scene in scenes:
        acquisitions[_acquisition_key(scene)].append(scene)
    selected, excluded = [], []
    for versions in acquisitions.values():
        retained: list[Scene] = []
        for scene in sorted(versions, key=version_order, reverse=True):
            if pinned and scene.baseline != pinned:
                reason = f"its baseline is not the pinned {pinned}"
                excluded.append(_exclusion_record(scene, reason))
            elif retained and not _adds_coverage(scene, retained):
                record = _exclusion_record(scene, f"{retained[0].id} is a later processing of it")
                excluded.append(record | {"superseded_by": retained[0].id})
            else:
                retained.append(scene)
        selected += retained
    return selected, excluded


def _acquisition_key(scene: Scene) -> tuple[str, ...]:
    """Return a key that all processing versions of one acquisition share."""
    if scene.ard_tile:
        return scene.ard_tile.name, scene.platform_key, scene.date.isoformat()
    if "mgrs_tile" in scene.extra:
        datatake = re.sub(r"_N\d\d\.\d\d$", "", str(scene.extra.get("datatake_id", scene.datetime)))
        return scene.extra["mgrs_tile"], datatake
    return (scene.id,)


def _adds_coverage(scene: Scene, retained: list[Scene]) -> bool:
    """Return whether a scene covers a new area, rather than duplicating a retained scene.

    Where a datastrip ends inside a tile, one overpass gives two products that each cover a part.
    """
    start = _datastrip_start(scene)
    if scene.ard_tile or (start and start in map(_datastrip_start, retained)):
        return False
    if scene.footprint is None:
        return start is not None
    added = scene.footprint.difference(shapely.union_all([s.footprint for s in retained]))
    return bool(added.area > MIN_NEW_AREA * scene.footprint.area)


def _datastrip_start(scene: Scene) -> str | None:
    match = re.search(r"_S(\d{8}T\d{6})", str(scene.extra.get("datastrip_id")))
    return match[1] if match else None


def _exclusion_record(scene: Scene, reason: str) -> dict[str, Any]:
    return {
        "provider_item_id": scene.id,
        "upstream_product_id": scene.product_id,
        "processing_baseline": scene.baseline,
        "generation_time": scene.generation_time,
        "reason": reason,
    }
