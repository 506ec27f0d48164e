"""Finding the scenes that match a request, without downloading any."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import shapely

from ..catalog.providers.base import Provider
from ..catalog.scene import Scene, parse_scene
from ..catalog.sensors import SENSORS
from ..catalog.stac import PARSE_ERRORS
from ..errors import EmptyError, InputError, ServiceError, join_names
from ..report import Report
from .area import SceneArea
from .grids import ArchiveGrid, assign_grids
from .processing_versions import choose_versions
from .settings import Request, SensorSettings
from .time_windows import TimeWindow, merge_adjacent, time_windows


@dataclass(frozen=True, eq=False)
class MatchedScene:
    """A scene, with the grid and the time window that it belongs to in the archive."""

    scene: Scene
    grid: ArchiveGrid
    window: TimeWindow

    @property
    def grid_key(self) -> str:
        return f"{self.scene.sensor.name}/{self.grid.name}"

    @property
    def key(self) -> str:
        return f"{self.grid_key}/{self.scene.id}"

    @property
    def composite_key(self) -> str:
        return f"{self.grid_key}/composite/{self.window.label}"

    @property
    def file_id(self) -> str:
        return re.sub(r"[^A-Za-z0-9_.-]", "_", self.scene.id)


@dataclass
class Discovery:
    """The result of searching for a request's scenes."""

    request: Request
    area: SceneArea
    windows: list[TimeWindow]
    matches: list[MatchedScene] = field(default_factory=list)
    excluded: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # versions, by sensor
    skipped: Counter[str] = field(default_factory=Counter)  # records, by reason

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
        which = "of the chosen ones" if request.filters.scenes else f"in {names}"
        head = f"No scenes match: {provider.title} answered, but has none {which} for this area"
        return EmptyError("\n".join([f"{head} {dates}.", *self.skipped_lines()]))


def discover(
    request: Request, provider: Provider, area: SceneArea, recorded: dict[str, Any], report: Report
) -> Discovery:
    """Search for a request's scenes, filter them and assign each to a grid.

    `recorded` holds the grids that the archive already has, by sensor and name.
    """
    discovery = Discovery(request, area, time_windows(request.time))
    shapely.prepare(area.shape)
    for settings in request.sensors:
        try:
            scenes = {s.id: s for s in _search_scenes(provider, settings, discovery, report)}
        except ServiceError as error:
            raise ServiceError(
                f"The search service failed: {error}. Try again later, or check the connection, "
                "the proxy and provider_options.stac_url."
            ) from None
        kept, excluded = choose_versions(
            _filter_scenes(scenes, settings, discovery), settings.processing_version_policy
        )
        if excluded:
            discovery.excluded[settings.name] = excluded
            discovery.skipped["of another processing version"] += len(excluded)
        kept.sort(key=lambda scene: (scene.date, scene.id))
        for scene, grid in assign_grids(kept, request, area, recorded.get(settings.name, {})):
            if window := _window_of(scene, discovery.windows):
                discovery.matches.append(MatchedScene(scene, grid, window))
    ids = {match.scene.id for match in discovery.matches}
    if unknown := sorted(set(request.filters.scenes or ()) - ids):
        report.warn(f"These chosen scenes do not match the request: {join_names(unknown, 5)}.")
    return discovery


def _search_scenes(
    provider: Provider, settings: SensorSettings, discovery: Discovery, report: Report
) -> Iterator[Scene]:
    sensor, malformed = SENSORS[settings.name], []
    for start, end in merge_adjacent(discovery.windows):
        interval = f"{start}T00:00:00Z/{end}T23:59:59.999Z"
        for item in provider.search(sensor.name, interval, discovery.area.shape):
            try:
                yield parse_scene(item, sensor, provider.options.bands or {})
            except (*PARSE_ERRORS, InputError, RecursionError):
                malformed.append(str(item.record.get("id"))[:80])
    if malformed:
        discovery.skipped["that are malformed"] += len(malformed)
        report.warn(
            f"The catalogue's records of these scenes are malformed: {join_names(malformed, 5)}."
        )


def _filter_scenes(
    scenes: dict[str, Scene], settings: SensorSettings, discovery: Discovery
) -> Iterator[Scene]:
    request = discovery.request
    chosen = set(request.filters.scenes or ())
    for scene in scenes.values():
        shape = scene.footprint
        if request.grid_crs != "native" and shape and not discovery.area.shape.intersects(shape):
            discovery.skipped["beside the area"] += 1
        elif _window_of(scene, discovery.windows) is None:
            discovery.skipped["outside the dates"] += 1
        elif settings.platforms and scene.platform_key not in settings.platforms:
            discovery.skipped["of other platforms"] += 1
        elif chosen and scene.id not in chosen:
            discovery.skipped["that were not chosen"] += 1
        else:
            yield scene


def _window_of(scene: Scene, windows: list[TimeWindow]) -> TimeWindow | None:
    window = windows[bisect_right(windows, scene.date, key=lambda window: window.start) - 1]
    return window if window.start <= scene.date <= window.end else None
