"""Inferring from pixels whether a Sentinel-2 scene's values include ESA's offset of 1000.

This is needed only where the metadata is ambiguous. SCL is Sentinel-2's scene classification.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from ..errors import InputError, PassingError, ServiceError
from ..formats.times import parse_utc
from ..grid import Array, Grid
from ..raster.source import Source
from ..raster.warp import to_grid
from .quality import SCL
from .scaling import ESA_OFFSET, Scaling, declared_offset, declared_scale
from .scene import Scene

VEGETATION, BARE, WATER = 4, 5, 6  # SCL classes
# With the offset, this stored value is a reflectance of -0.02, which hardly any pixel has.
DARK_VALUE = 800
# The stored red of dense vegetation and clear water, if it includes the offset.
DARK_RANGE_WITH_OFFSET = (950, 1500)
MIN_FRACTION = 0.02  # of a scene's pixels, to count as evidence
TOLERANCE = 0.03  # how far the same ground's median reflectance may differ between two dates
MAX_NEIGHBOURS = 3

ReadPreview = Callable[[Scene, str], Source]  # returns a band of a whole scene, in coarse pixels
Decision = dict[str, Any]  # the `offset` and its evidence, for the provenance


class UnclearOffsetError(ServiceError):
    """Neither a scene's metadata, its pixels nor other scenes show its offset."""


def band_scalings(
    scene: Scene, in_files: Mapping[str, Scaling], others: Iterable[Scene], preview: ReadPreview
) -> tuple[dict[str, Scaling], Decision | None]:
    """Return the scaling of each band, and the evidence if the offset had to be inferred.

    `in_files` has the scaling that each band's file states. `others` may serve for comparison.
    """
    offsets = {band: declared_offset(scene, band, stated) for band, stated in in_files.items()}
    decision = None
    if None in offsets.values():
        decision = _infer_offset(scene, list(in_files), others, cache(preview))
    inferred = decision["offset"] if decision else 0.0
    scalings = {
        band: Scaling(
            declared_scale(scene, band, in_files[band]), inferred if offset is None else offset
        )
        for band, offset in offsets.items()
    }
    return scalings, decision


def neighbours(scene: Scene, others: Iterable[Scene]) -> list[Scene]:
    """Return the scenes to compare with if the offset is unclear: the nearest in time."""
    band = _compared_band(scene)
    if band is None or declared_offset(scene, band) is not None:
        return []
    overlapping = [
        other
        for other in others
        if other.id != scene.id
        and other.sensor.has_baselines
        and band in other.assets
        and not (scene.footprint and other.footprint and scene.footprint.disjoint(other.footprint))
    ]
    time = parse_utc(scene.datetime)
    overlapping.sort(key=lambda other: (abs(parse_utc(other.datetime) - time), other.id))
    # Unclear records come in runs of months, so the nearest clear ones get places of their own.
    declared = [other for other in overlapping if declared_offset(other, band) is not None]
    return list(dict.fromkeys([*overlapping[:MAX_NEIGHBOURS], *declared[:MAX_NEIGHBOURS]]))


def dark_fraction(values: Array) -> float:
    """Return the fraction of a band's stored values that are too low to include the offset."""
    return _fraction((values > 0) & (values < DARK_VALUE), values)


def _infer_offset(
    scene: Scene, bands: Sequence[str], others: Iterable[Scene], preview: ReadPreview
) -> Decision:
    band = _compared_band(scene) or bands[0]
    if decision := _from_own_pixels(scene, list(dict.fromkeys([band, *bands])), preview):
        return decision
    offsets = {}
    for other in neighbours(scene, others):
        try:
            offset = _from_other_scene(scene, other, band, preview)
        except PassingError:
            raise
        except (ServiceError, InputError):
            continue  # a scene whose files are gone or damaged is no evidence
        if offset is not None:
            offsets[other.id] = offset
    if len(agreed := set(offsets.values())) != 1:
        raise UnclearOffsetError(
            "neither its record, its pixels nor other scenes of the same ground show whether its "
            "values include ESA's offset of 1000"
        )
    return {"by": "scenes", "offset": agreed.pop(), "scenes": list(offsets)}


def _compared_band(scene: Scene) -> str | None:
    """Return red if the scene has it, since it is dark over both plants and water."""
    bands = (band for band in ("red", *scene.assets) if band != SCL.name)
    return next((band for band in bands if band in scene.assets), None)


def _from_own_pixels(scene: Scene, bands: Sequence[str], preview: ReadPreview) -> Decision | None:
    """Judge by the scene's darkest ground. Desert, snow and cloud have none, and give None."""
    for band in bands:
        if (dark := dark_fraction(_read(preview(scene, band)))) >= MIN_FRACTION:
            return {"by": "pixels", "offset": 0.0, "shareUnder800": dark}
    if "red" not in bands or SCL.name not in scene.assets:
        return None
    red, (low, high) = preview(scene, "red"), DARK_RANGE_WITH_OFFSET
    values, classes = _read(red), _read(preview(scene, SCL.name), red.profile.grid)
    is_dark_ground = np.isin(classes, (VEGETATION, WATER)) & (values > 0)
    dark = _fraction(is_dark_ground & (values < high), values)
    if dark >= MIN_FRACTION and np.quantile(values[is_dark_ground], MIN_FRACTION) >= low:
        return {"by": "pixels", "offset": ESA_OFFSET, "shareUnder1500": dark}
    return None


def _from_other_scene(scene: Scene, other: Scene, band: str, preview: ReadPreview) -> float | None:
    """Return the offset with which the ground that both scenes show is equally bright, if any."""
    known = declared_offset(other, band)
    if known is None and (decision := _from_own_pixels(other, [band], preview)):
        known = decision["offset"]
    if known is None:
        return None
    grid = preview(scene, band).profile.grid
    ours, theirs = (_read(preview(s, band), grid) for s in (scene, other))
    is_comparable = (ours > 0) & (theirs > 0)
    classes = [_read(preview(s, SCL.name), grid) for s in (scene, other) if SCL.name in s.assets]
    for scl in classes:  # a field that has been harvested between the dates changes its class
        is_comparable &= np.isin(scl, (VEGETATION, BARE, WATER)) & (scl == classes[0])
    if _fraction(is_comparable, ours) < MIN_FRACTION:
        return None
    reflectance = Scaling(declared_scale(other, band), known).apply(theirs[is_comparable])
    gap = np.median(reflectance - ours[is_comparable] * declared_scale(scene, band))
    return next((offset for offset in (0.0, ESA_OFFSET) if abs(gap - offset) <= TOLERANCE), None)


def _read(band: Source, grid: Grid | None = None) -> Array:
    """Return all of a band's values, on its own grid or on another."""
    source = to_grid(band, grid, "nearest") if grid else band
    return np.asarray(source.read(source.profile.grid.window).values[0])


def _fraction(mask: Array, values: Array) -> float:
    """Return the size of a mask, as a fraction of the pixels that have data."""
    return round(int(np.count_nonzero(mask)) / max(int(np.count_nonzero(values)), 1), 4)
