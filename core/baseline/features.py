"""Colour, texture and edge features at several scales.

They are computed for cells: squares of pixels, which are larger than one only in fine imagery. A
feature depends on nothing beyond `REACH` cells, and skips missing pixels. So a window with that
margin has the same features as the whole image.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..grid import Array, Bools

SPACINGS = (1, 2, 4, 8, 16)  # in cells, of the taps of each successive smoothing
REACH = sum(SPACINGS) + 1  # one more for the gradients
EXTREME_SPACINGS = SPACINGS[:3]
CONTRAST_SPACINGS = 3  # how far away a smoothed value is compared
MAX_COMPONENTS, MAIN_COMPONENTS = 4, 3
TINY = 1e-3  # of scaled values


class Cells(NamedTuple):
    features: Array  # (features, rows, cols)
    reaches: Array  # how many cells away each feature looks
    colours: Array  # (components, rows, cols), in standard deviations
    valid: Bools  # where there is imagery


@dataclass(frozen=True, eq=False)
class FeatureExtractor:
    """Computes features of images that have NaN where pixels are missing."""

    cell: int  # its side in pixels
    is_pair: bool  # the bands are those of two dates
    centre: Array  # (bands, 1, 1)
    spread: Array
    components: Array  # (components, bands): the principal ones, which stand for many bands

    @classmethod
    def fit(cls, pixels: Array, cell: int, *, is_pair: bool) -> FeatureExtractor:
        """Learn the scale and the principal components of (bands, n) values."""
        known = [band[np.isfinite(band)] for band in pixels]
        limits = [np.percentile(band, [2, 50, 98]) if len(band) else (0, 0, 0) for band in known]
        low, centre, high = np.array(limits, np.float32).T[..., None, None]
        spread = np.where(high > low, (high - low) / 2, np.maximum(np.abs(centre), 1))
        bands = cls(cell, is_pair, centre, spread, np.empty(0))._scale(pixels[:, None])[:, 0]
        variances, vectors = np.linalg.eigh(bands @ bands.T.astype(float) / max(bands.shape[1], 1))
        whitened = (vectors / np.sqrt(np.maximum(variances, TINY))).T[::-1]
        return cls(cell, is_pair, centre, spread, whitened[:MAX_COMPONENTS].astype(np.float32))

    def of_cells(self, image: Array) -> Cells:
        """Return the cells of an image, without those within `REACH` of its edges."""
        return self._from_sums(self._sums(image))

    def of_patch(self, image: Array) -> Array:
        """Return the features of a whole image: how those of its cells are distributed."""
        rest = [(0, 0), *((0, -side % self.cell) for side in image.shape[1:])]
        sums = self._sums(np.pad(image, rest, constant_values=np.nan))
        features, _, _, valid = self._from_sums(np.pad(sums, [(0, 0), *[(REACH, REACH)] * 2]))
        values = features[:, valid] if valid.any() else np.zeros((len(features), 1), np.float32)
        return np.concatenate([values.mean(axis=1), values.std(axis=1)])

    @property
    def reaches(self) -> Array:
        side = (2 * REACH + 1) * self.cell
        return self.of_cells(np.zeros((len(self.centre), side, side), np.float32)).reaches

    def _sums(self, image: Array) -> Array:
        """Return each cell's share of imagery, and its colours, their squares, edges and bands.

        Missing pixels count as 0, so dividing by the first gives the means of the others.
        """
        valid = np.asarray(np.isfinite(image).any(axis=0, keepdims=True))
        bands = self._scale(image)
        colours = np.einsum("cb,bhw->chw", self.components, bands)
        edges = _edges(np.where(valid, colours, np.nan))
        parts = valid.astype(np.float32), colours, edges, bands
        shares, colours, edges, bands = map(self._cell_means, parts)
        squares = colours**2 / np.maximum(shares, TINY)
        return np.concatenate([shares, colours, squares, edges, bands])

    def _from_sums(self, sums: Array) -> Cells:
        count, band_count = self.components.shape
        own = crop(sums, REACH) / np.maximum(crop(sums[:1], REACH), TINY)
        groups = [(0, own[-band_count:]), *_surroundings(crop(sums[:-band_count], 1), count)]
        return Cells(
            np.concatenate([values for _, values in groups]),
            np.concatenate([[reach] * len(values) for reach, values in groups]),
            own[1 : 1 + count],
            own[0] > 0,
        )

    def _scale(self, image: Array) -> Array:
        """Return the bands around 0, which also stands for a missing value."""
        bands = np.arcsinh((image - self.centre) / self.spread)  # tames glints and radar's peaks
        if self.is_pair:
            before, after = np.split(bands, 2)
            bands = np.concatenate([bands, np.abs(after - before)])
        bands[~np.isfinite(bands)] = 0
        return np.asarray(bands)

    def _cell_means(self, values: Array) -> Array:
        cell = self.cell
        rows = sum(values[:, start::cell] for start in range(cell))
        return np.asarray(sum(np.asarray(rows)[..., n::cell] for n in range(cell)) / cell**2)


def _edges(colours: Array) -> Array:
    """Return the strength of each pixel's edge, and its direction with the angle doubled twice.

    Doubled, the two sides of a line agree. Doubled again, all sides of a rectangle do.
    """
    down, right = np.zeros((2, *colours.shape), np.float32)
    down[:, 1:-1] = colours[:, 2:] - colours[:, :-2]
    right[..., 1:-1] = colours[..., 2:] - colours[..., :-2]
    down[np.isnan(down)], right[np.isnan(right)] = 0, 0
    squares = down**2 + right**2
    strengths = np.sqrt(np.sqrt([squares[0], squares[1:].sum(axis=0)]))
    cos = (right[0] ** 2 - down[0] ** 2) / (squares[0] + TINY**2)
    sin = 2 * right[0] * down[0] / (squares[0] + TINY**2)
    directions = np.array([cos, sin, cos**2 - sin**2, 2 * cos * sin]) * strengths[0]
    return np.concatenate([strengths, np.sqrt(squares[:1]), directions])


def _surroundings(sums: Array, count: int) -> Iterator[tuple[int, Array]]:
    """Yield groups of features with their reach, from the sums of `count` colours and of edges."""
    main = [*range(1, min(count, MAIN_COMPONENTS) + 1), 2 * count + 1]  # and the edges' strength
    low = high = _means(sums, main)
    border = sum(SPACINGS)
    yield 1, _statistics(crop(sums, border), count)
    for spacing in SPACINGS:
        sums, border = _filter(sums, spacing, np.add) / 16, border - spacing  # a binomial filter
        reach = REACH - border
        yield reach, _statistics(crop(sums, border), count)
        if distance := min(CONTRAST_SPACINGS * spacing, border):
            yield (
                reach + distance,
                _contrasts(_means(crop(sums, border - distance), main), distance),
            )
        if spacing in EXTREME_SPACINGS:
            low, high = _filter(low, spacing, np.fmin), _filter(high, spacing, np.fmax)
            yield reach, np.nan_to_num(crop(np.concatenate([low, high]), border))


def _statistics(sums: Array, count: int) -> Array:
    """Return the colours' means and deviations, and the edges' strength and alignment."""
    means = sums[1:] / np.maximum(sums[0], TINY)
    colours, squares, strengths, directions = np.split(means, [count, 2 * count, -4])
    deviations = np.log(np.maximum(squares - colours**2, 0) + TINY)
    alignments = np.sqrt(directions[::2] ** 2 + directions[1::2] ** 2) / (strengths[0] + TINY)
    return np.concatenate([colours, deviations, strengths, alignments])


def _contrasts(cells: Array, distance: int) -> Array:
    """Return how the cells at a distance differ, on each side. It tells where a shadow lies."""
    own = crop(cells, distance)
    height, width = own.shape[1:]
    corners = np.array([(0, 1), (2, 1), (1, 0), (1, 2)]) * distance
    sides = [cells[:, row : row + height, col : col + width] - own for row, col in corners]
    return np.asarray(np.nan_to_num(np.concatenate(sides), copy=False))


def _means(sums: Array, channels: Sequence[int]) -> Array:
    """Return the means of some channels, with NaN where there is no imagery."""
    return np.asarray(sums[channels] / np.where(sums[0] > TINY, sums[0], np.nan))


def _filter(values: Array, spacing: int, combine: Callable[[Array, Array], Array]) -> Array:
    """Combine 3 x 3 cells that lie `spacing` apart. The result lacks that border."""
    for _ in range(2):
        values = combine(values[:, :-spacing], values[:, spacing:])
    for _ in range(2):
        values = combine(values[..., :-spacing], values[..., spacing:])
    return values


def crop(values: Array, border: int) -> Array:
    return values[:, border : values.shape[1] - border, border : values.shape[2] - border]
