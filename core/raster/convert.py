"""Sources that convert another source's values: palette to RGB, data type and NoData."""

import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

import numpy as np

from ..formats.tiff import Band
from ..grid import Array, Window
from .nodata import has_data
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


def common_nodata(nodata_values: Iterable[float | None], dtype: str) -> float | None:
    """Return one NoData value for bands of a data type that each have their own, or none.

    None means that missing pixels are 0, which is also an ordinary value.
    """
    first, *others = nodata_values
    if first is not None and all(value == first for value in others):
        return first
    if np.dtype(dtype).kind == "f":
        return math.nan
    if np.dtype(dtype).itemsize == 1 or {first, *others} == {None}:
        return None  # 8 bits have no value to spare
    limits = np.iinfo(dtype)
    return int(limits.min or limits.max)


def with_nodata(
    pixels: Pixels, old: float | None, new: float | None, dtype: str, notes: Container[str]
) -> Array:
    """Return a source's values as `dtype`, with `new` where they are invalid or `old`.

    Without `new`, `old` becomes 0, and pixels that only a mask hides keep their values.
    """
    stored, valid = pixels
    values = stored.astype(dtype)
    if new and old != new and values.dtype.kind != "f":  # no measurement may become NoData
        values[values == new] = new - 1 if new > 0 else new + 1
    if stored.dtype.kind == "f":
        values[~has_data(stored, old)] = new
    # In one band alone, 0 or an 8-bit value is a measurement, unless it is a time stack's gap.
    elif (old and stored.itemsize > 1) or "time_stack" in notes:
        values[stored == old] = new or 0
    if valid is not None and new is not None:
        values[:, ~valid] = new
    elif valid is not None and old:
        values[(stored == old) & ~valid] = 0
    return values


class WithNoData(Source):
    """A source with another NoData value, and perhaps a wider data type, to match others.

    With `pads`, padding gets that value even in integer data.
    """

    def __init__(
        self, source: Source, nodata: float | None, dtype: str, *, pads: bool = True
    ) -> None:
        self._source, old = source, source.profile
        notes = dict(old.notes)
        if dtype != old.dtype:
            notes["widened_from"] = old.dtype
        if nodata is not None and math.isnan(nodata):
            notes["nodata"] = "nan"
        elif nodata != old.nodata:
            notes["nodata"] = nodata
        self.profile = replace(old, dtype=dtype, nodata=nodata, notes=notes, pads_with_nodata=pads)

    def read(self, window: Window) -> Pixels:
        return self._convert(self._source.read(window))

    def _convert(self, pixels: Pixels) -> Pixels:
        old, new = self._source.profile, self.profile
        if pixels.valid is None and old.dtype == new.dtype == "uint8":
            return pixels  # which may come with their PNG
        values = with_nodata(pixels, old.nodata, new.nodata, new.dtype, old.notes)
        return Pixels(values, pixels.valid)

    def read_many(self, windows: Sequence[Window]) -> list[Pixels]:
        return list(map(self._convert, self._source.read_many(windows)))
