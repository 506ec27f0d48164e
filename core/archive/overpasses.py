"""Group scenes by overpass: what one satellite took in one pass over the area."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import TypeVar

from ..catalog.scene import Scene
from ..formats.times import parse_utc

MAX_OVERPASS = timedelta(minutes=45)  # under half an orbit

T = TypeVar("T")


def group_overpasses(
    scenes: Sequence[T], time: Callable[[T], datetime], platform: Callable[[T], object]
) -> list[list[T]]:
    """Return the overpasses in the order of time. Within one, the scenes keep their order.

    Neighbouring tiles and rows repeat an observation where they overlap. The date would not do as
    a key: a pass can span midnight in UTC, and one day can have several.
    """
    times = list(map(time, scenes))
    overpasses: list[list[int]] = []
    latest: dict[object, list[int]] = {}  # by platform
    for number in sorted(range(len(scenes)), key=times.__getitem__):
        overpass = latest.get(platform(scenes[number]))
        if not overpass or times[number] - times[overpass[0]] > MAX_OVERPASS:
            overpasses.append(overpass := [])
            latest[platform(scenes[number])] = overpass
        overpass.append(number)
    return [[scenes[number] for number in sorted(overpass)] for overpass in overpasses]


def by_overpass(scenes: Iterable[Scene]) -> list[list[Scene]]:
    """Group a catalogue's scenes by overpass, each group with the latest processing first."""
    latest_first = sorted(scenes, key=version_order, reverse=True)
    return group_overpasses(latest_first, lambda s: parse_utc(s.datetime), lambda s: s.platform_key)


def version_order(scene: Scene) -> tuple[str, ...]:
    """Return a sort key by which the latest processing of an acquisition comes last."""
    return scene.baseline or "", scene.generation_time or "", scene.id
