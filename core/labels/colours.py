"""Label rasters that are painted in RGB colours, as one band of class values.

A grey keeps its number, so that a mask saved as RGB equals the same mask saved as one band.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp

from ..encode.tiff import Band
from ..grid import Array, Window
from ..imagery.source import Pixels, Source

COLOURED = 1 << 24  # added to a colour's number, to tell it from a grey
DARKEST_PAINT = 64  # bands that all stay below this are layers of class numbers


class Painted(Source):
    def __init__(self, source: Source) -> None:
        self._source = source
        self.profile = replace(source.profile, bands=(Band("colour"),), dtype="int32", nodata=None)

    def read(self, window: Window) -> Pixels:
        values, valid = self._source.read(window)
        return Pixels(packed(values)[None], valid)


def is_rgb(dataset: Any) -> bool:
    """Say whether a file could be painted: three bands of 8 bits, perhaps with alpha."""
    has_three = dataset.count == 3 or dataset.colorinterp[3:] == (ColorInterp.alpha,)
    return has_three and set(dataset.dtypes) == {"uint8"}


def packed(rgb: Array) -> Array:
    red, green, blue = rgb.astype(np.int32)
    return np.where((red == green) & (red == blue), red, COLOURED | red << 16 | green << 8 | blue)


def unpacked(numbers: Array | Sequence[int]) -> Array:
    """Return a row of red, green and blue for each packed value."""
    values = np.asarray(numbers, np.int32)
    values = np.where(values < COLOURED, values * 0x010101, values)
    return np.column_stack([values >> 16 & 255, values >> 8 & 255, values & 255])


def are_paint(values: Iterable[float]) -> bool:
    """Say whether these packed values include a real colour."""
    colours = (int(value) for value in values if value >= COLOURED)
    return any(max(colour.to_bytes(4, "big")[1:]) >= DARKEST_PAINT for colour in colours)


def red_of(value: int) -> int:
    return value >> 16 & 255 if value >= COLOURED else value


def colour_text(value: int) -> str:
    return f"#{value - COLOURED if value >= COLOURED else value * 0x010101:06x}"


def number_of(key: str) -> int:
    """Return the packed value for a key of `classes`: a number, or a colour such as #00ff00."""
    if not key.startswith("#"):
        return int(key)
    return int(packed(np.frombuffer(bytes.fromhex(key[1:]), np.uint8)))
