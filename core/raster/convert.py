"""Sources that convert another source's values: palette to RGB, data type and NoData."""

from dataclasses import replace

import numpy as np

from ..formats.tiff import Band
from ..grid import Array, Window
from .source import Pixels, Source, combine_masks, none_if_all_valid

RGB = (Band("red"), Band("green"), Band("blue"))


class PaletteExpanded(Source):
    """A paletted band as RGB. Transparent or unlisted values are invalid and black."""

    def __init__(self, source: Source, palette: Array) -> None:
        self._source = source
        # An extra, transparent entry stands for all values that the palette does not list.
        self._palette = np.vstack([palette, np.zeros((1, 4), np.uint8)])
        self.profile = replace(
            source.profile,
            bands=RGB,
            dtype="uint8",
            nodata=None,
            categorical=frozenset(range(3)),
            notes=source.profile.notes | {"palette": "expanded"},
        )

    def read(self, window: Window) -> Pixels:
        values, valid = self._source.read(window)
        unlisted = len(self._palette) - 1
        index = values[0].astype(np.int32)
        colours = self._palette[np.where((index < 0) | (index > unlisted), unlisted, index)]
        valid = none_if_all_valid(combine_masks(valid, colours[..., 3] > 0))
        if valid is not None:
            colours[~valid] = 0
        return Pixels(colours[..., :3].transpose(2, 0, 1), valid)


class Upcast(Source):
    """A source cast to a wider data type."""

    def __init__(self, source: Source, dtype: str) -> None:
        self._source = source
        notes = source.profile.notes | {"widened_from": source.profile.dtype}
        self.profile = replace(source.profile, dtype=dtype, notes=notes)

    def read(self, window: Window) -> Pixels:
        values, valid = self._source.read(window)
        return Pixels(values.astype(self.profile.dtype), valid)


class NanForNoData(Source):
    """A float source with NaN as NoData, for stacking with sources whose NoData differs."""

    def __init__(self, source: Source) -> None:
        self._source = source
        notes = source.profile.notes | {"nodata": "nan"}
        self.profile = replace(source.profile, nodata=np.nan, notes=notes)

    def read(self, window: Window) -> Pixels:
        values, valid = self._source.read(window)
        values[values == self._source.profile.nodata] = np.nan
        return Pixels(values, valid)
