"""Grouping scenes by overpass: the scenes that one satellite took in one pass."""

from collections.abc import Iterable
from datetime import timedelta

from ..catalog.scene import Scene
from ..formats.times import parse_utc

MAX_OVERPASS = timedelta(minutes=45)  # under half an orbit


def by_overpass(scenes: Iterable[Scene]) -> list[list[Scene]]:
    """Group scenes by overpass, each group with the latest processing first.

    Neighbouring tiles and rows repeat an observation where they overlap. The date would not do as
    a key: a pass can span midnight in UTC, and near the poles there are several a day.
    """
    times = {scene: parse_utc(scene.datetime) for scene in scenes}
    overpasses: list[list[Scene]] = []
    latest: dict[str, list[Scene]] = {}  # by platform
    for scene in sorted(times, key=times.__getitem__):
        overpass = latest.get(scene.platform_key)
        if not overpass or times[scene] - times[overpass[0]] > MAX_OVERPASS:
            overpasses.append(overpass := [])
            latest[scene.platform_key] = overpass
        overpass.append(scene)
    return [sorted(overpass, key=version_order, reverse=True) for overpass in overpasses]


def version_order(scene: Scene) -> tuple[str, ...]:
    """Return a sort key by which the latest processing of an acquisition comes last."""
    return scene.baseline or "", scene.generation_time or "", scene.id
