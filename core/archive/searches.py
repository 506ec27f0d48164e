"""Searching a catalogue for an area, or for each group of nearby sites.

A part is the whole area of a request, or one of its sites.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

import shapely

from ..catalog.providers.base import Provider
from ..catalog.scene import Scene, parse_scene
from ..catalog.sensors import Sensor
from ..catalog.stac import PARSE_ERRORS
from ..errors import InputError, OutageError, ServiceError, join_names
from ..parallel.progress import Progress
from ..parallel.threads import parallel_map
from ..remedies import CHECK_NETWORK
from ..report import Report
from .area import SceneArea
from .nearby import search_groups
from .time_windows import Days, TimeWindow, merge_adjacent

SITE_SEARCH_WORKERS = 4


class Search(NamedTuple):
    parts: list[SceneArea]
    days: Days


class FoundScenes(NamedTuple):
    scenes: list[Scene]
    near: dict[SceneArea, dict[Scene, None]]  # by part: what its own searches found


def find_scenes(
    provider: Provider,
    sensor: Sensor,
    windows: Mapping[SceneArea, Sequence[TimeWindow]],
    skipped: Counter[str],
    report: Report,
) -> FoundScenes:
    """Search for each part's time windows. Items that are left out are counted in `skipped`."""
    scenes: dict[str, Scene] = {}
    deprecated, malformed = set[str](), set[str]()

    def run(search: Search, _stop: object) -> tuple[Search, list[Scene]]:
        interval = f"{search.days.first}T00:00:00Z/{search.days.last}T23:59:59.999Z"
        area, found = shapely.union_all([part.shape for part in search.parts]), []
        for item in provider.search(sensor.name, interval, area):
            name = str(item.record.get("id"))[:80]
            try:
                if item.is_deprecated:
                    deprecated.add(name)
                else:  # all searches get the same object, whichever thread parses it first
                    scene = scenes.get(item.id) or parse_scene(
                        item, sensor, provider.options.bands or {}
                    )
                    found.append(scenes.setdefault(item.id, scene))
            except (*PARSE_ERRORS, InputError, RecursionError):
                malformed.add(name)
        return search, found

    searches, client = list(plan_searches(windows)), provider.client
    near: dict[SceneArea, dict[Scene, None]] = {part: {} for part in windows}
    progress = Progress(client.host, len(searches), "searches")
    workers = SITE_SEARCH_WORKERS if len(windows) > 1 else 1
    try:
        results = parallel_map(run, searches, client.host, workers, ordered=False, stop=client.stop)
        with closing(results):
            for search, found in results:
                for part in search.parts:
                    near[part] |= dict.fromkeys(found)
                if len(searches) > 1:
                    progress.advance()
    except ServiceError as error:
        raise _search_error(error) from None
    skipped["that are deprecated"] += len(deprecated)
    skipped["that are malformed"] += len(malformed)
    if malformed:
        names = join_names(sorted(malformed), 5)
        report.warn(f"The catalogue's records of these scenes are malformed: {names}.")
    return FoundScenes(sorted(scenes.values(), key=lambda scene: (scene.date, scene.id)), near)


def plan_searches(windows: Mapping[SceneArea, Sequence[TimeWindow]]) -> Iterator[Search]:
    """Yield a search for each group of nearby parts, and each range of days that some need."""
    parts = [part for part, own in windows.items() if own]
    for indexes in search_groups([part.shape for part in parts]) if parts else ():
        group = [parts[index] for index in indexes]
        for days in merge_adjacent(window for part in group for window in windows[part]):
            needing = (
                p for p in group if any(days.first <= w.start <= days.last for w in windows[p])
            )
            yield Search(list(needing), days)


def _search_error(error: ServiceError) -> ServiceError:
    problem = f"The search service failed: {error}. "
    if isinstance(error, OutageError):
        return OutageError(problem + "Running again continues the search. " + CHECK_NETWORK)
    return type(error)(problem + "Check the catalogue's address. " + CHECK_NETWORK)
