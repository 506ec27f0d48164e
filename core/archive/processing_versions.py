"""Choosing among several processing versions of one acquisition."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import shapely

from ..catalog.scene import Scene

MIN_NEW_AREA = 0.02  # as a fraction of a footprint; less is just noise between two outlines


def choose_versions(
    scenes: Iterable[Scene], policy: str
) -> tuple[list[Scene], list[dict[str, Any]]]:
    """Return the scenes to keep, and a record of each of the others."""
    if policy == "allow_mixed":
        return list(scenes), []
    pinned = policy.removeprefix("pinned:") if policy.startswith("pinned:") else None
    acquisitions = defaultdict(list)
    for scene in scenes:
        acquisitions[_acquisition_key(scene)].append(scene)
    kept, excluded = [], []
    for versions in acquisitions.values():
        parts: list[Scene] = []
        for scene in sorted(versions, key=_rank, reverse=True):
            if pinned and scene.baseline != pinned:
                excluded.append(
                    _exclusion_record(scene, f"its baseline is not the pinned {pinned}")
                )
            elif parts and not _is_another_part(scene, parts):
                record = _exclusion_record(scene, f"{parts[0].id} is a later processing of it")
                excluded.append(record | {"superseded_by": parts[0].id})
            else:
                parts.append(scene)
        kept += parts
    return kept, excluded


def _acquisition_key(scene: Scene) -> tuple[str, ...]:
    if scene.ard_tile:
        return scene.ard_tile.name, scene.platform_key, scene.date.isoformat()
    if "mgrs_tile" in scene.extra:
        datatake = re.sub(r"_N\d\d\.\d\d$", "", str(scene.extra.get("datatake_id", scene.datetime)))
        return scene.extra["mgrs_tile"], datatake
    return (scene.id,)


def _rank(scene: Scene) -> tuple[str, ...]:
    return scene.baseline or "", scene.generation_time or "", scene.id


def _is_another_part(scene: Scene, parts: list[Scene]) -> bool:
    """Return whether a scene covers other ground than `parts`, rather than reprocessing it.

    Where a datastrip ends inside a tile, one overpass gives two products that each cover a part.
    """
    start = _datastrip_start(scene)
    if scene.ard_tile or (start and start in map(_datastrip_start, parts)):
        return False
    if scene.footprint is None:
        return start is not None
    new = scene.footprint.difference(shapely.union_all([part.footprint for part in parts]))
    return bool(new.area > MIN_NEW_AREA * scene.footprint.area)


def _datastrip_start(scene: Scene) -> str | None:
    found = re.search(r"_S(\d{8}T\d{6})", str(scene.extra.get("datastrip_id")))
    return found[1] if found else None


def _exclusion_record(scene: Scene, reason: str) -> dict[str, Any]:
    return {
        "provider_item_id": scene.id,
        "upstream_product_id": scene.product_id,
        "processing_baseline": scene.baseline,
        "generation_time": scene.generation_time,
        "reason": reason,
    }
