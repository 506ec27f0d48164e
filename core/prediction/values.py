"""Checking that the imagery's values mean what those of a dataset's patches do."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..collection.bands import source_nodata
from ..collection.compatibility import records_scale, scale_text
from ..cut.layout import source_notes
from ..dataset.header import SourceRecord
from ..dataset.manifest import Manifest
from ..dataset.patch_files import read_images
from ..errors import (
    DatasetError,
    EmptyError,
    InputError,
)
from ..grid import Array, Window
from ..host import Host
from ..raster.convert import WithNoData
from ..raster.nodata import has_data
from ..raster.sampling import spread_order
from ..raster.source import Pixels, Source
from ..raster.stretch import sample_values
from ..report import Report
from ..sources.aligned import AlignedSource
from ..sources.base import Imagery

# How much larger or smaller than the patches' the high values of imagery can be. Haze or other
# ground can explain the first, and snow or open water the third. The second is 11 against 14 bits.
NOTABLE_RATIO, MAX_RATIO, MAX_DECLARED_RATIO = 2, 6, 200
SAMPLED_WINDOWS, SAMPLED_PATCHES = 8, 16


def require_same_values(
    blocks: Sequence[Imagery],
    imagery: Sequence[AlignedSource],
    manifest: Manifest,
    area: Array | None,
    host: Host,
    report: Report,
) -> None:
    """Raise unless a value of the unstretched imagery means what it did for the patches."""
    for block, item, record in zip(blocks, imagery, manifest.sources, strict=True):
        profile, recorded = item.source.profile, manifest.source_notes(record.name)
        notes, name = source_notes(profile), profile.product_id
        units = _unit(notes), _unit(recorded)
        if all(units) and units[0] != units[1]:
            raise InputError(f"{name} holds {units[0]}, but the patches hold {units[1]}.")
        if records_scale(manifest, recorded) and scale_text(notes) != scale_text(recorded):
            raise InputError(
                f"{name} is stored with {scale_text(notes)}, but the patches' imagery with "
                f"{scale_text(recorded)}."
            )
        high = max(map(abs, recorded.get("stretch", {}).get("max", ())), default=0)
        if profile.dtype == "uint8" and high > np.iinfo(np.uint8).max:
            raise InputError(
                f"{name} has 8 bits, but the patches were stretched from values up to {high:g}. "
                "Use the imagery in its original values."
            )
        if profile.fingerprint != record.fingerprint and profile.dtype != "uint8":
            is_declared = all(units) or _has_scale(block)
            own, expected = (
                _own_magnitude(item, area, host),
                high or _patch_magnitude(manifest, record),
            )
            _compare_magnitudes(name, own, expected, report, is_declared=is_declared)


def _unit(notes: Mapping[str, Any]) -> str | None:
    unit: str | None = notes.get("archive", notes).get("unit")
    return unit


def _has_scale(block: Imagery) -> bool:
    return bool(getattr(block, "scale", None))


def _compare_magnitudes(
    name: str, own: float, expected: float, report: Report, *, is_declared: bool
) -> None:
    """Raise for a unit that no metadata shows, such as 16 bits in place of 11."""
    if not (own and expected):
        return
    ratio = max(own / expected, expected / own)
    difference = (
        f"The values of {name} reach about {own:.3g}, but those of the patches' imagery "
        f"{expected:.3g}"
    )
    if ratio >= (MAX_DECLARED_RATIO if is_declared else MAX_RATIO):
        raise InputError(
            f"{difference}, so they seem to be in different units. Give its path with a scale, in "
            "a YAML file as the imagery. If the ground itself is so different, the scale is 1."
        )
    if ratio >= NOTABLE_RATIO:
        report.warn(f"{difference}. The model may not know such values, so check the map.")


def _own_magnitude(item: AlignedSource, area: Array | None, host: Host) -> float:
    try:
        return _magnitude(sample_values([item.source], area, host, SAMPLED_WINDOWS))
    except EmptyError:  # the run reports that
        return 0


def _patch_magnitude(manifest: Manifest, record: SourceRecord) -> float:
    """Return the magnitude of a source's values in a few patches, or 0 if there are none."""
    samples, nodata = [], source_nodata(manifest, record)
    for index in spread_order(len(manifest.entries))[:SAMPLED_PATCHES].tolist():
        with suppress(DatasetError):  # a prediction does not need the patches
            values = read_images(manifest, manifest.entries[index])[record.name]
            samples.append([band[has_data(band, nodata)] for band in values])
    return _magnitude(zip(*samples, strict=True))


def _magnitude(samples: Iterable[Sequence[Array]]) -> float:
    """Return the value that nearly all pixels of the brightest band stay below."""
    bands = (np.abs(np.concatenate(band), dtype=float) for band in samples if any(map(len, band)))
    return float(max((np.percentile(values, 98) for values in bands), default=0))


def with_same_types(
    blocks: Sequence[Imagery], imagery: Sequence[AlignedSource], manifest: Manifest
) -> list[AlignedSource]:
    """Give imagery the patches' data type, if a stack widened it or it has a scale, or raise."""
    converted = []
    for block, item, record in zip(blocks, imagery, manifest.sources, strict=True):
        profile, nodata = item.source.profile, source_nodata(manifest, record)
        if not record.dtype or profile.dtype == record.dtype:
            converted.append(item)
        elif profile.dtype == manifest.source_notes(record.name).get("widened_from"):
            converted.append(item.wrap(partial(WithNoData, dtype=record.dtype, nodata=nodata)))
        elif _has_scale(block) and np.dtype(record.dtype).kind in "iu":
            converted.append(item.wrap(partial(_Rounded, dtype=record.dtype, nodata=nodata)))
        else:
            raise InputError(
                f"{profile.product_id} holds {profile.dtype}, but the patches hold "
                f"{record.dtype}, so the same ground may have other values. Give its path with "
                "the scale that turns them into the patches', in a YAML file as the imagery."
            )
    return converted


class _Rounded(Source):
    """A source of floats as integers."""

    def __init__(self, source: Source, dtype: str, nodata: float | None) -> None:
        self._source = source
        self.profile = replace(source.profile, dtype=dtype, nodata=nodata)

    def read(self, window: Window) -> Pixels:
        (values, valid), limits = self._source.read(window), np.iinfo(self.profile.dtype)
        values = np.nan_to_num(values, nan=self.profile.nodata or 0)
        return Pixels(np.rint(values).clip(limits.min, limits.max).astype(limits.dtype), valid)
