"""Finding the scenes that match a request, without downloading any."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import shapely

from ..catalog.providers.base import Provider
from ..catalog.scene import Scene, parse_scene
from ..catalog.sensors import MIXED_ORBITS
from ..catalog.stac import PARSE_ERRORS
from ..errors import EmptyError, InputError, OutageError, ServiceError, join_names
from ..parallel.progress import Progress
from ..remedies import CHECK_NETWORK
from ..report import Report
from .area import SceneArea
from .grids import ArchiveGrid, assign_grids
from .sensor_settings import SensorSettings
from .settings import Request
from .time_windows import TimeWindow, merge_adjacent, time_windows

MIN_NEW_AREA = 0.02  # as a fraction of a footprint; a smaller difference is noise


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
    def key(self) -> str:
        return f"{self.grid_key}/{self.scene.id}"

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
        summary = f"No scenes match: {provider.title} answered, but has none {scope} for this area"
        return EmptyError("\n".join([f"{summary} {dates}.", *self.skipped_lines()]))


def discover(
    request: Request, provider: Provider, area: SceneArea, old_grids: dict[str, Any], report: Report
) -> Discovery:
    """Search for a request's scenes, filter them and assign each to a grid.

    `old_grids` holds the manifest's grid records, by sensor and name.
    """
    discovery = Discovery(request, area, time_windows(request.time))
    shapely.prepare(area.shape)
    for settings in request.sensors:
        try:
            scenes = {s.id: s for s in _search_scenes(provider, settings, discovery, report)}
        except ServiceError as error:
            raise _search_error(error) from None
        candidates = _filter_scenes(scenes.values(), settings, discovery)
        selected, excluded = _choose_versions(candidates, settings.processing_version_policy)
        if excluded:
            discovery.excluded[settings.name] = excluded
            discovery.skipped["of another processing version"] += len(excluded)
        selected.sort(key=lambda scene: (scene.date, scene.id))
        sensor_grids = old_grids.get(settings.name, {})
        for scene, grid in assign_grids(selected, request, area, sensor_grids):
            if window := _window_of(scene, discovery.windows):
                orbit = None if settings.orbit == MIXED_ORBITS else scene.orbit_direction
                discovery.matches.append(MatchedScene(scene, grid, window, orbit))
    ids = {match.scene.id for match in discovery.matches}
    if unknown := sorted(set(request.filters.scenes or ()) - ids):
        report.warn(f"These chosen scenes do not match the request: {join_names(unknown, 5)}.")
    return discovery


def _search_error(error: ServiceError) -> ServiceError:
    problem = f"The search service failed: {error}. "
    if isinstance(error, OutageError):
        return OutageError(problem + "Running again continues the search. " + CHECK_NETWORK)
    return type(error)(problem + "Check the catalogue's address. " + CHECK_NETWORK)


def _search_scenes(
    provider: Provider, settings: SensorSettings, discovery: Discovery, report: Report
) -> Iterator[Scene]:
    sensor, malformed = settings.sensor, []
    periods = list(merge_adjacent(discovery.windows))
    progress = Progress(provider.client.host, len(periods), "searches")
    for start, end in periods:
        interval = f"{start}T00:00:00Z/{end}T23:59:59.999Z"
        for item in provider.search(sensor.name, interval, discovery.area.shape):
            try:
                if item.is_deprecated:
                    discovery.skipped["that are deprecated"] += 1
                else:
                    yield parse_scene(item, sensor, provider.options.bands or {})
            except (*PARSE_ERRORS, InputError, RecursionError):
                malformed.append(str(item.record.get("id"))[:80])
        if len(periods) > 1:
            progress.advance()
    if malformed:
        discovery.skipped["that are malformed"] += len(malformed)
        names = join_names(malformed, 5)
        report.warn(f"The catalogue's records of these scenes are malformed: {names}.")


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


def version_order(scene: Scene) -> tuple[str, ...]:
    """Return a sort key by which the latest processing of an acquisition comes last."""
    return scene.baseline or "", scene.generation_time or "", scene.id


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
