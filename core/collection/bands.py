"""What the bands of a dataset's images hold: their names, their dates and their missing value.

A source is one imagery of the recipe. A time stack is a source that holds the same bands for each
of several steps, one step after the other.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import repeat
from typing import NamedTuple

import numpy as np

from ..dataset.header import SourceRecord
from ..dataset.manifest import Manifest
from ..dataset.moments import Moments
from ..tasks.registry import task_class

BandKey = tuple[str, int]  # the source's name and the band's index


class Period(NamedTuple):
    """The date of an image, or a step of a time stack."""

    label: str  # such as 2023, 2023-08 or 2023-08-15
    first_day: date
    last_day: date

    @classmethod
    def parse(cls, label: str, days: Sequence[str] | None) -> Period:
        """Make a period of its first and last day, or of its label if they are not recorded."""
        if days:
            return cls(label, *map(date.fromisoformat, days))
        moment = np.array(label, "datetime64")  # its unit is the year, the month or the day
        first, after = (value.astype("datetime64[D]") for value in (moment, moment + 1))
        return cls(label, first.item(), (after - 1).item())

    def overlaps(self, other: Period) -> bool:
        return self.first_day <= other.last_day and other.first_day <= self.last_day


class SourceBands(NamedTuple):
    """The bands of one source."""

    bands: list[str]  # the names of one date's bands
    periods: list[Period]  # one for each step of a time stack; otherwise one, or none if undated
    is_time_stack: bool

    @property
    def dates(self) -> list[str]:
        return [period.label for period in self.periods]

    @property
    def step_count(self) -> int:
        return len(self.periods) if self.is_time_stack else 1


def source_bands(manifest: Manifest) -> dict[str, SourceBands]:
    """Return the bands of each source, by its name."""
    return {source.name: _read_bands(manifest, source) for source in manifest.sources}


def _read_bands(manifest: Manifest, source: SourceRecord) -> SourceBands:
    notes = manifest.source_notes(source.name)
    with suppress(KeyError, TypeError, ValueError, AttributeError):  # then it is no time stack
        names, days = notes["time_stack"]["bands"], notes["time_stack"].get("periods")
        labels = [band.partition("_")[0] for band in source.bands[:: len(names)]]
        periods = list(map(Period.parse, labels, days or repeat(None)))
        return SourceBands(list(names), periods, is_time_stack=True)
    periods = []
    with suppress(KeyError, TypeError, ValueError):
        record = notes.get("archive", notes)
        periods = [Period.parse(str(record["date"]), record.get("period"))]
    return SourceBands(list(source.bands), periods, is_time_stack=False)


def has_alike_sources(manifest: Manifest) -> bool:
    """Return whether the sources are several dates of the same bands.

    Single bands without names, such as heights and slopes, are not, except in a change pair.
    """
    first, *others = (source.bands for source in source_bands(manifest).values())
    if task_class(manifest.task).detects_change:
        return all(len(bands) == len(first) for bands in others)
    dtypes = {manifest.source_notes(s.name).get("widened_from", s.dtype) for s in manifest.sources}
    is_same = bool(others) and len(dtypes) == 1 and all(bands == first for bands in others)
    return is_same and first not in ([], ["b1"])


def pooled_over_time(
    manifest: Manifest, totals: Mapping[BandKey, Moments]
) -> dict[BandKey, Moments]:
    """Return, for each band, the moments of that band over all its dates."""
    sources, is_alike = source_bands(manifest), has_alike_sources(manifest)
    groups = {}
    for name, index in (key for key in totals if key[0] in sources):
        position = index % len(sources[name].bands) if sources[name].is_time_stack else index
        groups[name, index] = "" if is_alike else name, position
    pooled: dict[BandKey, Moments] = {}
    for key, group in groups.items():
        pooled[group] = pooled.get(group, Moments()).merged(totals[key])
    return {key: pooled[group] for key, group in groups.items()}


def source_nodata(manifest: Manifest, source: SourceRecord) -> float | None:
    """Return the value that marks missing pixels in a source's patches, if there is one."""
    notes = manifest.source_notes(source.name)
    # After these conversions, the file's NoData value is an ordinary one.
    is_converted = "stretch" in notes or "palette" in notes
    nodata = notes.get("nodata", None if is_converted else source.fingerprint.get("nodata"))
    if nodata == "nan":
        return math.nan
    return nodata if isinstance(nodata, int | float) else None


def band_names_or_default(source: SourceRecord, count: int) -> list[str]:
    """Return the manifest's band names, or b1, b2 and so on if their number is not `count`."""
    names = source.bands
    return list(names) if len(names) == count else [f"b{n + 1}" for n in range(count)]


def joined_names(names_by_source: Mapping[str, list[str]]) -> list[str]:
    """Return the band names of one image. Of several sources, each starts with its source's."""
    is_single = len(names_by_source) == 1
    items = names_by_source.items()
    return [band if is_single else f"{name}_{band}" for name, bands in items for band in bands]
