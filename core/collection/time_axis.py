"""Arrange the sources of a patch along one time axis, as (steps, bands, height, width)."""

from collections.abc import Mapping

import numpy as np

from ..dataset.manifest import Manifest
from ..errors import DatasetError
from ..grid import Array
from ..raster.time_series import mean
from .bands import has_alike_sources, joined_names, source_bands


class TimeAxis:
    """The time steps of a dataset, and the bands of each step.

    The first time stack sets the steps. Without one, several dates of the same bands are a step
    each, and any other imagery is a single step.
    """

    def __init__(self, manifest: Manifest) -> None:
        self._folder, self.sources = manifest.folder, source_bands(manifest)
        sources = list(self.sources.values())
        stacks = [source for source in sources if source.is_time_stack]
        self.sources_are_steps = not stacks and has_alike_sources(manifest)
        if self.sources_are_steps:
            self.bands, self.step_count = sources[0].bands, len(sources)
            is_dated = all(source.periods for source in sources)
            self.periods = [source.periods[0] for source in sources if is_dated]
        else:
            self.bands = joined_names({name: s.bands for name, s in self.sources.items()})
            self.periods = next((s.periods for s in (*stacks, *sources) if s.periods), [])
            self.step_count = len(self.periods) or 1

    @property
    def dates(self) -> list[str]:
        return [period.label for period in self.periods]

    def split(self, images: Mapping[str, Array]) -> dict[str, Array]:
        """Give each source's (bands, height, width) array an axis for its own steps."""
        return {
            name: values.reshape(self.sources[name].step_count, -1, *values.shape[1:])
            for name, values in images.items()
        }

    def join(self, series: Mapping[str, Array]) -> Array:
        """Join the arrays that `split` gave. They are floats, with NaN for missing pixels."""
        if self.sources_are_steps:
            return np.concatenate(list(series.values()))
        arrays = [self._on_steps(name, values) for name, values in series.items()]
        return np.concatenate(arrays, axis=1)

    def _on_steps(self, name: str, series: Array) -> Array:
        """Repeat a static source, and average a time stack's steps that overlap each step."""
        source = self.sources[name]
        if not source.is_time_stack or source.periods == self.periods:
            return np.broadcast_to(series, (self.step_count, *series.shape[1:]))
        overlapping = [list(map(period.overlaps, source.periods)) for period in self.periods]
        if any(map(any, overlapping)):
            missing = np.full_like(series[0], np.nan)
            return np.stack([mean(list(series[chosen]) or [missing]) for chosen in overlapping])
        if len(series) != self.step_count:  # otherwise it is the same season of another year
            raise DatasetError(
                f"The time stacks of {self._folder} have no dates in common, and '{name}' has "
                "another number of steps. Open the dataset without time_axis."
            )
        return series
