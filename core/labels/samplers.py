"""Turn the values of a label raster into class IDs or regression targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..grid import Array, Bools, Window
from ..raster.source import Pixels, Source
from .rasterize import Rasterizer
from .settings import ContinuousLabels


@dataclass(frozen=True)
class ValueSampler(Rasterizer):
    """Reads label values from a source that is already on the imagery's grid."""

    source: Source
    unknown: float

    def rasterize(self, windows: Sequence[Window]) -> list[Array]:
        union = Window.union(windows)
        inside = union.intersection(self.source.profile.grid.window)
        values, valid = self.source.read(inside)
        labels = self._convert(values[0], np.ones(inside.shape, bool) if valid is None else valid)
        canvas = np.full(union.shape, self.unknown, labels.dtype)
        canvas[inside.slices_in(union)] = labels
        return [canvas[window.slices_in(union)] for window in windows]

    def _convert(self, values: Array, valid: Bools) -> Array:
        return np.where(valid, values, np.float32(np.nan))


@dataclass(frozen=True)
class ClassSampler(ValueSampler):
    """Reads raster values and maps them to class IDs."""

    ids: dict[int, float]  # by raster value
    unmapped: float

    def _convert(self, values: Array, valid: Bools) -> Array:
        keys = np.array(sorted(self.ids))
        ids = np.array([self.ids[key] for key in keys], np.uint8)
        index = np.searchsorted(keys, values).clip(max=len(keys) - 1)
        labels = np.where(keys[index] == values, ids[index], np.uint8(self.unmapped))
        labels[~valid] = self.unknown
        return labels


class ScaledSource(Source):
    """A band scaled to target values, before resampling. Pixels without a label are NaN."""

    def __init__(self, source: Source, settings: ContinuousLabels) -> None:
        self._source, self._settings = source, settings
        self.profile = replace(
            source.profile, dtype="float32", nodata=np.nan, categorical=frozenset()
        )

    def read(self, window: Window) -> Pixels:
        values, source_valid = self._source.read(window)
        settings, numbers = self._settings, values.astype(np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            targets = (numbers * (settings.scale or 1) + (settings.offset or 0)).astype(np.float32)
        valid = np.isfinite(targets[0]) & (True if source_valid is None else source_valid)
        if settings.valid_min is not None:
            valid &= numbers[0] >= settings.valid_min
        if settings.valid_max is not None:
            valid &= numbers[0] <= settings.valid_max
        targets[:, ~valid] = np.nan
        return Pixels(targets, valid)
