"""RGB label masks: packing colours into one band, and cleaning up blended edges.

A grey keeps its value, so a mask saved as RGB equals the same mask saved as one band. Anti-aliasing
and JPEG compression add blended colours, which are not classes. The main colours are those that
fill solid areas, and so are classes.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp

from ..formats.tiff import Band
from ..grid import Array, Bools, Window
from ..raster.source import Pixels, Source, combine_masks, none_if_all_valid
from .classes import MAX_CLASSES

COLOUR_FLAG = 1 << 24  # set in a packed colour, to distinguish it from a grey
MIN_COLOUR_LEVEL = 64  # if all bands stay below this, they hold class numbers, not colours
SNAP_DISTANCE = 32  # a colour this close to a main colour, in every band, is snapped to it
BLEND_DISTANCE = 8  # a blend lies this close to the line between two colours
MIN_BLENDS, MIN_GREY_BLENDS = 3, 8  # the fewest blended colours that indicate soft edges
SOLID_SHARE = 0.25  # at least this share of a main colour's pixels have 8 equal neighbours
MAX_COLOURS = 100_000  # a raster with more is not a mask
MAX_BLEND_COLOURS = 32  # only this many main colours are tested for blends


class PackedColourSource(Source):
    """Reads an RGB source as one band of packed colours."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.profile = replace(source.profile, bands=(Band("colour"),), dtype="int32", nodata=None)

    def read(self, window: Window) -> Pixels:
        values, valid = self._source.read(window)
        return Pixels(pack(values)[None], valid)


def is_rgb(dataset: Any) -> bool:
    """Return whether a dataset has three 8-bit bands, with or without alpha."""
    has_three = dataset.count == 3 or dataset.colorinterp[3:] == (ColorInterp.alpha,)
    return has_three and set(dataset.dtypes) == {"uint8"}


def pack(rgb: Array) -> Array:
    """Pack three bands into one int32 band."""
    red, green, blue = rgb.astype(np.int32)
    is_grey = (red == green) & (red == blue)
    return np.where(is_grey, red, COLOUR_FLAG | red << 16 | green << 8 | blue)


def unpack(numbers: Array | Sequence[int]) -> Array:
    """Return a row of red, green and blue for each packed value."""
    values = np.asarray(numbers, np.int32)
    values = np.where(values < COLOUR_FLAG, values * 0x010101, values)
    return np.column_stack([values >> 16 & 255, values >> 8 & 255, values & 255])


def has_real_colour(values: Iterable[float]) -> bool:
    """Return whether any packed value is a colour, rather than a grey or small class numbers."""
    colours = (int(value) for value in values if value >= COLOUR_FLAG)
    return any(max(colour.to_bytes(4, "big")[1:]) >= MIN_COLOUR_LEVEL for colour in colours)


def red_of(value: int) -> int:
    return value >> 16 & 255 if value >= COLOUR_FLAG else value


def to_hex(value: int) -> str:
    return f"#{value - COLOUR_FLAG if value >= COLOUR_FLAG else value * 0x010101:06x}"


def parse_key(key: str) -> int:
    """Return the packed value for a key of `classes`: a number, or a colour such as #00ff00."""
    if not key.startswith("#"):
        return int(key)
    return int(pack(np.frombuffer(bytes.fromhex(key[1:]), np.uint8)))


class SnappedColourSource(Source):
    """Snaps packed colours to the nearest of `main`, and masks those that are near none."""

    def __init__(self, source: Source, main: Sequence[int]) -> None:
        self._source, self._main, self.profile = source, main, source.profile

    def read(self, window: Window) -> Pixels:
        values, valid = self._source.read(window)
        snapped, is_near = snap(values[0], self._main)
        return Pixels(snapped[None], none_if_all_valid(combine_masks(valid, is_near)))


def snap(values: Array, main: Sequence[int]) -> tuple[Array, Bools]:
    """Return the nearest of the `main` colours for each packed value, and whether it is near."""
    unique, index = np.unique(values, return_inverse=True)
    distances = np.array([np.abs(unpack(unique) - colour).max(axis=1) for colour in unpack(main)])
    nearest = np.array(main, values.dtype)[distances.argmin(axis=0)]
    index = index.reshape(values.shape)
    return nearest[index], (distances.min(axis=0) <= SNAP_DISTANCE)[index]


def main_colours(
    samples: Iterable[Pixels], *, is_lossy: bool, listed: Sequence[int] = ()
) -> list[int] | None:
    """Return the main colours if the other colours are blends, or None for a clean raster.

    `samples` hold one band of packed colours. The `listed` colours are always included.
    """
    counts, solid_counts = Counter[int](), Counter[int]()
    for values, valid in samples:
        is_valid = np.ones(values[0].shape, bool) if valid is None else valid
        counts.update(_count_values(values[0][is_valid]))
        is_solid = _is_solid(values[0]) & is_valid[1:-1, 1:-1]
        solid_counts.update(_count_values(values[0, 1:-1, 1:-1][is_solid]))
        if len(counts) > MAX_COLOURS:
            return None
    solid = [value for value, n in counts.most_common() if solid_counts[value] >= SOLID_SHARE * n]
    is_mostly_solid = 2 * sum(counts[colour] for colour in solid) > counts.total()
    if not is_mostly_solid or len(solid) > 4 * MAX_CLASSES:
        return None
    main = list(listed)
    for colour in solid:
        # JPEG shifts the colour of whole blocks a little.
        is_shifted_main = is_lossy and main and snap(np.array([colour]), main)[1][0]
        if colour not in main and not is_shifted_main:
            main.append(colour)
    others = sorted(counts.keys() - set(main))
    if max(main) < COLOUR_FLAG:  # greys may be class numbers, so snap only black-and-white masks
        has_black_and_white = min(main) <= BLEND_DISTANCE and max(main) >= 255 - BLEND_DISTANCE
        is_binary = len(main) == 2 and has_black_and_white
        return main if is_binary and len(others) >= MIN_GREY_BLENDS else None
    has_soft_edges = others and (is_lossy or _count_blends(others, main) >= MIN_BLENDS)
    return main if has_soft_edges else None


def _count_values(values: Array) -> dict[int, int]:
    unique, counts = np.unique(values, return_counts=True)
    return dict(zip(unique.tolist(), counts.tolist(), strict=True))


def _is_solid(values: Array) -> Bools:
    """Return, for each interior pixel, whether its eight neighbours equal it."""
    middle = values[1:-1, 1:-1]
    height, width = middle.shape
    solid = np.ones(middle.shape, bool)
    for row, col in np.ndindex(3, 3):
        solid &= values[row : row + height, col : col + width] == middle
    return solid


def _count_blends(colours: Sequence[int], main: Sequence[int]) -> int:
    """Count the colours that lie between two of the main ones."""
    points, is_blend = unpack(colours).astype(float), np.zeros(len(colours), bool)
    for start, end in combinations(unpack(main[:MAX_BLEND_COLOURS]).astype(float), 2):
        direction = end - start
        fraction = ((points - start) @ direction / (direction @ direction)).clip(0, 1)
        distance = np.abs(points - start - fraction[:, None] * direction).max(axis=1)
        is_blend |= distance <= BLEND_DISTANCE
    return int(is_blend.sum())
