"""From a request to the scenes that it means, without downloading any."""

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
    """A scene, with its place in the archive."""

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
        """By sensor and name, as in `landsat/aoi`."""
        return {sighting.grid_key: sighting.grid for sighting in self.matches}

    def skipped_lines(self) -> list[str]:
        return [f"Records {reason}: {count:,}" for reason, count in self.skipped.items() if count]

    def no_match_error(self, provider: Provider) -> EmptyError:
        dates = f"from {self.windows[0].start} to {self.windows[-1].end}"
        request = self.request
        names = join_names(provider.collection(choice.name) for choice in request.sensors)
        which = "of the chosen ones" if request.filters.scenes else f"in {names}"
        head = f"No scenes match: {provider.title} answered, but has none {which} for this area"
        return EmptyError("\n".join([f"{head} {dates}.", *self.skipped_lines()]))


def discover(
    request: Request, provider: Provider, area: SceneArea, recorded: dict[str, Any], report: Report
) -> Discovery:
    """`recorded` holds the grids that the archive has already, by sensor and name."""
    found = Discovery(request, area, time_windows(request.time))
    shapely.prepare(area.shape)
    for choice in request.sensors:
        try:
            scenes = {s.id: s for s in _search_scenes(provider, choice, found, report)}
        except ServiceError as error:
            raise ServiceError(
                f"The search service failed: {error}. Try again later, or check the connection, "
                "the proxy and provider_options.stac_url."
            ) from None
        kept, excluded = choose_versions(
            _filter_scenes(scenes, choice, found), choice.processing_version_policy
        )
        if excluded:
            found.excluded[choice.name] = excluded
            found.skipped["of another processing version"] += len(excluded)
        kept.sort(key=lambda scene: (scene.date, scene.id))
        for scene, grid in assign_grids(kept, request, area, recorded.get(choice.name, {})):
            if window := _window_of(scene, found.windows):
                found.matches.append(MatchedScene(scene, grid, window))
    ids = {sighting.scene.id for sighting in found.matches}
    if unknown := sorted(set(request.filters.scenes or ()) - ids):
        report.warn(f"These chosen scenes do not match the request: {join_names(unknown, 5)}.")
    return found


def _search_scenes(
    provider: Provider, choice: SensorSettings, found: Discovery, report: Report
) -> Iterator[Scene]:
    sensor, unreadable = SENSORS[choice.name], []
    for start, end in merge_adjacent(found.windows):
        interval = f"{start}T00:00:00Z/{end}T23:59:59.999Z"
        for item in provider.search(sensor.name, interval, found.area.shape):
            try:
                yield parse_scene(item, sensor, provider.options.bands or {})
            except (*PARSE_ERRORS, InputError, RecursionError):
                unreadable.append(str(item.record.get("id"))[:80])
    if unreadable:
        found.skipped["that are malformed"] += len(unreadable)
        report.warn(
            f"The catalogue's records of these scenes are malformed: {join_names(unreadable, 5)}."
        )


def _filter_scenes(
    scenes: dict[str, Scene], choice: SensorSettings, found: Discovery
) -> Iterator[Scene]:
    request = found.request
    chosen = set(request.filters.scenes or ())
    for scene in scenes.values():
        shape = scene.footprint
        if request.grid_crs != "native" and shape and not found.area.shape.intersects(shape):
            found.skipped["beside the area"] += 1
        elif _window_of(scene, found.windows) is None:
            found.skipped["outside the dates"] += 1
        elif choice.platforms and scene.platform_key not in choice.platforms:
            found.skipped["of other platforms"] += 1
        elif chosen and scene.id not in chosen:
            found.skipped["that were not chosen"] += 1
        else:
            yield scene


def _window_of(scene: Scene, windows: list[TimeWindow]) -> TimeWindow | None:
    window = windows[bisect_right(windows, scene.date, key=lambda window: window.start) - 1]
    return window if window.start <= scene.date <= window.end else None
