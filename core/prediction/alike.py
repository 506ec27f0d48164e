"""Giving imagery the pixel size and the bands of a dataset's patches, or saying how it differs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median
from typing import Any, cast

import numpy as np

from .. import crs
from ..catalog.indices import INDEX_BANDS
from ..catalog.sensors import BANDS
from ..dataset.header import SourceRecord
from ..dataset.manifest import Manifest
from ..errors import (
    InputError,
    PatchmillError,
    RecipeError,
    join_names,
    pluralize,
)
from ..formats.encoders import PICTURE_FORMATS
from ..grid import Grid
from ..raster.source import UNNAMED_BAND, Profile
from ..report import Report
from ..sources.aligned import AlignedSource
from ..sources.area import Area
from ..sources.base import Imagery
from ..sources.geotiff.band_selection import colours_of
from ..sources.geotiff.settings import band_key
from ..sources.settings import TargetGrid
from ..sources.target_grid import RESOLUTION_TOLERANCE, extent_in_area

KNOWN_BANDS = {*BANDS, *INDEX_BANDS}
COARSE_RATIO, MAX_COARSE_RATIO = 1.5, 4.0  # of the imagery's pixel size to the patches'


def target_grid(
    profile: Profile,
    area: Area | None,
    manifests: Sequence[Manifest],
    original: Profile | None,
    report: Report,
) -> TargetGrid | None:
    """Return the grid that gives imagery the patches' pixel size, or None if it has it.

    `original` is the patches' own imagery, which may be coarser than they are.
    """
    known = [_pixel_metres(manifest.grid) for manifest in manifests if manifest.grid]
    if not known:
        return None
    wanted = median(math.sqrt(width * height) for width, height in known)
    if not profile.has_resolution:
        return TargetGrid(resolution=wanted)
    own = _pixel_metres(profile.grid, extent_in_area(area, profile.grid))
    if any(np.allclose(own, size, RESOLUTION_TOLERANCE, 0) for size in known):
        return None
    size = math.sqrt(math.prod(own))
    difference = f"{profile.product_id} has pixels of {size:.3g} m, and the patches {wanted:.3g} m"
    detail = wanted
    if original and original.has_resolution:
        detail = max(wanted, *_pixel_metres(original.grid))
    if size > MAX_COARSE_RATIO * detail:
        raise InputError(
            f"{difference}, so it lacks the detail that the model knows. Use finer imagery, or "
            "train on a dataset with this pixel size."
        )
    loss = ", but stays blurrier than what the model knows" if size > COARSE_RATIO * detail else ""
    report.warn(f"{difference}. It is resampled{loss}.")
    return TargetGrid(resolution=wanted)


def _pixel_metres(grid: Grid, part: Grid | None = None) -> tuple[float, float]:
    """Return the ground size of the pixel in the middle of a grid, or of a part of it."""
    left, bottom, right, top = (part or grid).bounds
    col, row = grid.to_pixels(np.array([((left + right) / 2, (bottom + top) / 2)]))[0].tolist()
    return crs.pixel_metres(grid, (col, row))


def with_same_bands(
    blocks: Sequence[Imagery],
    open_blocks: Callable[[Sequence[Imagery]], list[AlignedSource]],
    manifest: Manifest,
) -> list[AlignedSource]:
    """Open imagery with the patches' bands. If its own differ, they are selected by name."""
    differences: Sequence[str | None]
    try:
        imagery = open_blocks(blocks)
        differences = _band_differences(blocks, imagery, manifest)
        error: PatchmillError = InputError(next(filter(None, differences), ""))
    except (RecipeError, InputError) as refusal:  # it may have the bands under other numbers
        differences, error = [str(refusal)] * len(blocks), refusal
    if not any(differences):
        return imagery
    by_name = [
        _selecting(block, _recorded_bands(manifest, record)) if difference else block
        for block, record, difference in zip(blocks, manifest.sources, differences, strict=True)
    ]
    if by_name != list(blocks):
        with suppress(RecipeError, InputError):  # it lacks a band, which the first error shows
            imagery = open_blocks(by_name)
            if not any(_band_differences(by_name, imagery, manifest)):
                return imagery
    raise error


def in_colour_order(block: Any, profile: Profile, wanted: Sequence[str]) -> Imagery:
    """Reorder bands that a file tags as other colours than `wanted`, such as blue, green, red."""
    own, ordered = colours_of(profile), block
    is_reorderable = block.can_be_mosaic and block.match_bands == "name"
    if is_reorderable and own != list(wanted) and sorted(own) == sorted({*wanted}):
        numbers = profile.fingerprint.get("bands") or block.bands or range(1, len(own) + 1)
        ordered = replace(block, bands=tuple(numbers[own.index(colour)] for colour in wanted))
    return cast(Imagery, ordered)


def are_named(bands: Iterable[str]) -> bool:
    return not any(map(UNNAMED_BAND.fullmatch, bands))


def _selecting(block: Any, bands: list[str]) -> Imagery:
    can_select = hasattr(block, "bands") and are_named(bands)
    selecting: Imagery = replace(block, bands=tuple(bands)) if can_select else block
    return selecting


def _recorded_bands(manifest: Manifest, record: SourceRecord) -> list[str]:
    """Return a source's band names: of one step in a time stack, and once for a grey picture."""
    if stack := manifest.source_notes(record.name).get("time_stack"):
        return list(stack["bands"])
    is_grey = manifest.writer.image_format in PICTURE_FORMATS and len(set(record.bands)) == 1
    return record.bands[:1] if is_grey else record.bands


def _band_differences(
    blocks: Sequence[Imagery], imagery: Sequence[AlignedSource], manifest: Manifest
) -> list[str | None]:
    triples = zip(blocks, imagery, manifest.sources, strict=True)
    return [_band_difference(b, item.source.profile, manifest, r) for b, item, r in triples]


def _band_difference(
    block: Imagery, profile: Profile, manifest: Manifest, record: SourceRecord
) -> str | None:
    stack, wanted = profile.notes.get("time_stack"), _recorded_bands(manifest, record)
    names = list(stack["bands"]) if stack else [band.name for band in profile.bands]
    own_keys, wanted_keys = list(map(band_key, names)), list(map(band_key, wanted))
    # Names count only if both sides use one vocabulary. "Band 1" may well be red.
    is_comparable = {*own_keys} & {*wanted_keys} or {*own_keys, *wanted_keys} <= KNOWN_BANDS
    by_name = getattr(block, "match_bands", "name") == "name" and are_named([*names, *wanted])
    is_stacked = "time_stack" in manifest.source_notes(record.name)
    if is_stacked and not stack and len(names) == len(record.bands):
        return None  # a file that holds all steps
    if len(names) != len(wanted) or (by_name and is_comparable and own_keys != wanted_keys):
        return (
            f"{profile.product_id} has {pluralize(len(names), 'band')} ({join_names(names, 12)}), "
            f"but the patches have {len(wanted)} ({join_names(wanted, 12)})."
        )
    steps = len(profile.bands) // len(names)
    wanted_steps = len(record.bands) // len(wanted) if is_stacked else 1
    if steps != wanted_steps:
        return (
            f"{profile.product_id} gives {pluralize(steps, 'time step')}, but the patches have "
            f"{wanted_steps}. Choose its dates with start and end, in a YAML file as the imagery."
        )
    return None
