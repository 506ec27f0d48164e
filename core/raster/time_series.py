"""Combine several dates: reduce them to one image, or stack them. NaN means not observed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..formats.tiff import Band
from ..grid import Array, Bools, Window
from .source import Pixels, Source, none_if_all_valid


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


class TimeStack(Source):
    """Several time steps as one source: the bands of the first step, then those of the next.

    The steps share a grid and have float bands. `fill` is the method for filling unobserved
    pixels, and `mark_gaps` adds a band to each step that is 1 where it was observed.
    """

    def __init__(
        self, steps: dict[str, Source], fill: str, min_valid_steps: int, mark_gaps: bool
    ) -> None:
        self._steps, self._fill = list(steps.values()), fill
        self._min_valid_steps, self._mark_gaps = min_valid_steps, mark_gaps
        first = self._steps[0].profile
        names = [band.name for band in first.bands] + (["observed"] if mark_gaps else [])
        stack_notes = {
            "order": "by step, then band",
            "bands": names,
            "fill": fill,
            "min_valid_steps": min_valid_steps,
        }
        self.profile = replace(
            first,
            bands=tuple(Band(f"{step}_{name}") for step in steps for name in names),
            notes=first.notes | {"time_stack": stack_notes},
        )

    def read(self, window: Window) -> Pixels:
        values = self.profile.new_array(window.shape)
        by_step = np.split(values, len(self._steps))
        observed = np.ones((len(self._steps), *window.shape), bool)
        for step, out, step_observed in zip(self._steps, by_step, observed, strict=True):
            pixels = step.read(window)
            out[: len(pixels.values)] = pixels.values
            step_observed[:] = True if pixels.valid is None else pixels.valid
            if self._mark_gaps:
                out[-1] = step_observed
        if self._fill != "none":
            bands_per_step, is_linear = len(by_step[0]), self._fill == "linear"
            for band in range(len(self._steps[0].profile.bands)):
                _fill_gaps(values[band::bands_per_step], observed, is_linear=is_linear)
        valid = observed.sum(axis=0) >= self._min_valid_steps
        values[:, ~valid] = np.nan
        return Pixels(values, none_if_all_valid(valid))


def _fill_gaps(series: Array, observed: Bools, *, is_linear: bool) -> None:
    """Fill unobserved steps in place, by interpolation or from the previous observation.

    Before a pixel's first observation and after its last, the nearest one is repeated.
    """
    count = len(series)
    steps = np.arange(count, dtype=np.int16)[:, None, None]
    before = np.maximum.accumulate(np.where(observed, steps, -1), axis=0)
    after = np.minimum.accumulate(np.where(observed, steps, count)[::-1], axis=0)[::-1]
    step, row, col = gaps = np.nonzero(~observed & observed.any(axis=0))
    first, last = before[gaps], after[gaps]
    first = np.where(first < 0, last, first)
    last = np.where(last == count, first, last) if is_linear else first
    weight = (step - first) / np.maximum(last - first, 1)
    start = series[first, row, col]
    series[gaps] = start + weight * (series[last, row, col] - start)
