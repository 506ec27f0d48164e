"""Painted labels with smoothed edges or JPEG ripples, whose blended colours are no classes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np

from ..grid import Array, Bools, Window
from ..imagery.source import Pixels, Source, both, none_if_all
from .classes import MOST_CLASSES
from .colours import COLOURED, unpacked

NEAR = 32  # in every band: a colour this near a class's is that class
ON_THE_WAY = 8  # a blend lies this near the line between two colours
LEAST_BLENDS, LEAST_GREY_BLENDS = 3, 8
SOLID_SHARE = 0.25  # of a colour's pixels, those amid eight like them
MOST_COLOURS, MOST_PAIRED = 100_000, 32


class Snapped(Source):
    """Packed colours near one of `main` become that one, and the rest are unknown."""

    def __init__(self, source: Source, main: Sequence[int]) -> None:
        self._source, self._main, self.profile = source, main, source.profile

    def read(self, window: Window) -> Pixels:
        values, valid = self._source.read(window)
        snapped, is_near = snap(values[0], self._main)
        return Pixels(snapped[None], none_if_all(both(valid, is_near)))


def snap(values: Array, main: Sequence[int]) -> tuple[Array, Bools]:
    """Return the nearest of the `main` colours for each packed value, and whether it is near."""
    found, index = np.unique(values, return_inverse=True)
    distances = np.array(
        [np.abs(unpacked(found) - colour).max(axis=1) for colour in unpacked(main)]
    )
    nearest = np.array(main, values.dtype)[distances.argmin(axis=0)]
    index = index.reshape(values.shape)
    return nearest[index], (distances.min(axis=0) <= NEAR)[index]


def main_colours(
    cells: Iterable[Pixels], *, is_lossy: bool, listed: Sequence[int] = ()
) -> list[int] | None:
    """Return the colours that were painted, if the others are blends; None for a clean raster.

    `cells` hold one band of packed colours. Those that are `listed` count in any case.
    """
    counts, amid = Counter[int](), Counter[int]()
    for values, valid in cells:
        known = np.ones(values[0].shape, bool) if valid is None else valid
        counts.update(_counted(values[0][known]))
        amid.update(_counted(values[0, 1:-1, 1:-1][_is_solid(values[0]) & known[1:-1, 1:-1]]))
        if len(counts) > MOST_COLOURS:
            return None
    solid = [colour for colour, n in counts.most_common() if amid[colour] >= SOLID_SHARE * n]
    if (
        2 * sum(counts[colour] for colour in solid) <= counts.total()
        or len(solid) > 4 * MOST_CLASSES
    ):
        return None
    main = list(listed)
    for colour in solid:
        # JPEG shifts the colour of whole blocks a little.
        if colour not in main and not (is_lossy and main and snap(np.array([colour]), main)[1][0]):
            main.append(colour)
    others = sorted(counts.keys() - set(main))
    if max(main) < COLOURED:  # greys can be class numbers, unless they are just black and white
        is_mask = len(main) == 2 and min(main) <= ON_THE_WAY and max(main) >= 255 - ON_THE_WAY
        return main if is_mask and len(others) >= LEAST_GREY_BLENDS else None
    return main if others and (is_lossy or _blends(others, main) >= LEAST_BLENDS) else None


def _counted(values: Array) -> dict[int, int]:
    found, counts = np.unique(values, return_counts=True)
    return dict(zip(found.tolist(), counts.tolist(), strict=True))


def _is_solid(values: Array) -> Bools:
    """Return, for the pixels off the edge, whether their eight neighbours equal them."""
    middle = values[1:-1, 1:-1]
    height, width = middle.shape
    solid = np.ones(middle.shape, bool)
    for row, col in np.ndindex(3, 3):
        solid &= values[row : row + height, col : col + width] == middle
    return solid


def _blends(colours: Sequence[int], main: Sequence[int]) -> int:
    """Count the colours that lie between two of the main ones."""
    points, is_blend = unpacked(colours).astype(float), np.zeros(len(colours), bool)
    for start, end in combinations(unpacked(main[:MOST_PAIRED]).astype(float), 2):
        way = end - start
        share = ((points - start) @ way / (way @ way)).clip(0, 1)
        is_blend |= np.abs(points - start - share[:, None] * way).max(axis=1) <= ON_THE_WAY
    return int(is_blend.sum())
