"""Combine several dates: reduce them to one image, or stack them. NaN means not observed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import NamedTuple

import numpy as np

from ..formats.tiff import Band
from ..grid import Array, Bools, Window
from .source import Pixels, Source, none_if_all_valid

OBSERVED = "observed"  # the name of the band that marks gaps


def median(images: Sequence[Array]) -> Array:
    """Return the per-pixel median. It equals NumPy's `nanmedian`, but is several times faster."""
    if len(images) == 1:
        return images[0]
    stack = np.stack(images).reshape(len(images), -1)
    count = len(images) - np.isnan(stack).sum(axis=0)
    sorted_values = np.ascontiguousarray(stack.T)
    sorted_values.sort()  # NaN goes last
    starts, flattened = np.arange(len(sorted_values)) * len(images), sorted_values.ravel()
    low, high = flattened[starts + np.maximum(count - 1, 0) // 2], flattened[starts + count // 2]
    return np.asarray((low + high) / 2).reshape(images[0].shape)


def mean(images: Sequence[Array]) -> Array:
    stack = np.stack(images)
    count = np.count_nonzero(~np.isnan(stack), axis=0)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(stack, axis=0, dtype=np.float64) / count, stack.dtype)


REDUCERS = {"median": median, "mean": mean}


class Step(NamedTuple):
    """One period of a time stack, such as a month."""

    name: str
    first_day: date
    last_day: date
    season_year: int  # the year in which its season starts


@dataclass(frozen=True, kw_only=True)
class GapRules:
    """What a time stack does where a pixel was not observed."""

    fill: str  # linear, previous or none
    max_gap_steps: int  # a longer run of unobserved steps is not filled
    min_valid_steps: int
    mark_gaps: bool  # whether each step gets a band that is 1 where it was observed


class TimeStack(Source):
    """Several time steps as one source: the bands of the first step, then those of the next.

    The steps share a grid and have float bands. A gap is filled only from its own season and year.
    One that is not filled is NaN, even in a valid pixel.
    """

    def __init__(self, steps: Mapping[Step, Source], rules: GapRules) -> None:
        self._steps, self._rules = list(steps.values()), rules
        years = [step.season_year for step in steps]
        self._season_starts = [n for n in range(1, len(years)) if years[n] != years[n - 1]]
        first = self._steps[0].profile
        names = [band.name for band in first.bands] + ([OBSERVED] if rules.mark_gaps else [])
        stack_notes = {
            "order": "by step, then band",
            "bands": names,
            "periods": [[str(step.first_day), str(step.last_day)] for step in steps],
            "fill": rules.fill,
            "max_gap_steps": rules.max_gap_steps,
            "min_valid_steps": rules.min_valid_steps,
        }
        self.profile = replace(
            first,
            bands=tuple(Band(f"{step.name}_{name}") for step in steps for name in names),
            notes=first.notes | {"time_stack": stack_notes},
        )

    def read(self, window: Window) -> Pixels:
        values, rules = self.profile.new_array(window.shape), self._rules
        by_step = values.reshape(len(self._steps), -1, *window.shape)  # a view
        measured = by_step[:, : len(self._steps[0].profile.bands)]
        observed = np.ones((len(self._steps), *window.shape), bool)
        for step, out, step_observed in zip(self._steps, measured, observed, strict=True):
            out[:], valid = step.read(window)
            step_observed[:] = True if valid is None else valid
        if rules.mark_gaps:
            by_step[:, -1] = observed
        if rules.fill != "none":
            seasons = (np.split(array, self._season_starts) for array in (measured, observed))
            for series, season_observed in zip(*seasons, strict=True):
                _fill_gaps(series, season_observed, rules)
        valid = observed.sum(axis=0) >= rules.min_valid_steps
        values[:, ~valid] = np.nan
        return Pixels(values, none_if_all_valid(valid))


def _fill_gaps(series: Array, observed: Bools, rules: GapRules) -> None:
    """Fill the short gaps of a (steps, bands, height, width) array in place.

    Before a pixel's first observation and after its last, the nearest one is repeated.
    """
    count = len(series)
    steps = np.arange(count, dtype=np.int16)[:, None, None]
    before = np.maximum.accumulate(np.where(observed, steps, -1), axis=0)
    after = np.minimum.accumulate(np.where(observed, steps, count)[::-1], axis=0)[::-1]
    is_short = after - before - 1 <= min(rules.max_gap_steps, count - 1)
    step, row, col = gaps = np.nonzero(~observed & is_short)
    first, last = before[gaps], after[gaps]
    first = np.where(first < 0, last, first)
    last = np.where(last == count, first, last) if rules.fill == "linear" else first
    weight = (step - first) / np.maximum(last - first, 1)
    for band in series.swapaxes(0, 1):
        start = band[first, row, col]
        band[gaps] = start + weight * (band[last, row, col] - start)
