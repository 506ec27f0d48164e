"""Colour, texture and edge features at several scales.

They are computed for cells: squares of pixels, which are larger than one only in fine imagery. A
feature depends on nothing beyond `REACH` cells, and skips missing pixels. So a window with that
margin has the same features as the whole image.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ..grid import Array, Bools

SPACINGS = (1, 2, 4, 8, 16)  # in cells, of the taps of each successive smoothing
REACH = sum(SPACINGS) + 1  # one more for the gradients
MAX_COMPONENTS = 4
TINY = 1e-3  # of scaled values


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

    def of_cells(self, image: Array) -> tuple[Array, Bools]:
        """Return (features, rows, cols) and the cells that have imagery, less `REACH` all round."""
        valid = np.asarray(np.isfinite(image).any(axis=0))
        bands = self._scale(image)
        colours = np.einsum("cb,bhw->chw", self.components, bands)
        weights = self._cell_means(valid[None].astype(np.float32))
        edges = self._cell_means(_edges(np.where(valid, colours, np.nan)))
        colours = self._cell_means(colours)
        squares = colours**2 / np.maximum(weights, TINY)
        # Each is a sum over the pixels that have imagery, and `weights` is their share.
        sums = _crop(np.concatenate([weights, colours, squares, edges]), 1)
        inner = _crop(weights, REACH)
        features = [_crop(self._cell_means(bands), REACH) / np.maximum(inner, TINY)]
        count, border = len(colours), REACH - 1
        features += _statistics(_crop(sums, border), count)
        for spacing in SPACINGS:
            features += _contrasts(_crop(sums[: 1 + count], border - spacing), spacing)
            sums, border = _smooth(sums, spacing), border - spacing
            features += _statistics(_crop(sums, border), count)
        return np.concatenate(features), inner[0] > 0

    def of_patch(self, image: Array) -> Array:
        """Return the features of a whole image: how those of its cells are distributed."""
        margin = REACH * self.cell
        padding = [(0, 0), *((margin, margin + -side % self.cell) for side in image.shape[1:])]
        features, valid = self.of_cells(np.pad(image, padding, constant_values=np.nan))
        values = features[:, valid] if valid.any() else np.zeros((len(features), 1), np.float32)
        return np.concatenate([values.mean(axis=1), values.std(axis=1)])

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


def _statistics(sums: Array, count: int) -> list[Array]:
    """Return the colours' means and deviations, and the edges' strength and alignment."""
    means = sums[1:] / np.maximum(sums[0], TINY)
    colours, squares, strengths, directions = np.split(means, [count, 2 * count, -4])
    deviations = np.log(np.maximum(squares - colours**2, 0) + TINY)
    alignments = np.sqrt(directions[::2] ** 2 + directions[1::2] ** 2) / (strengths[0] + TINY)
    return [colours, deviations, strengths, alignments]


def _contrasts(sums: Array, spacing: int) -> list[Array]:
    """Return how the colours differ across each cell, which tells on which side a shadow lies."""
    means = sums[1:2] / np.maximum(sums[0], TINY)
    is_known, gap, inner = sums[:1] > TINY, 2 * spacing, slice(spacing, -spacing)
    sides = (
        (np.s_[:, gap:, inner], np.s_[:, :-gap, inner]),
        (np.s_[:, inner, gap:], np.s_[:, inner, :-gap]),
    )
    return [(means[a] - means[b]) * (is_known[a] & is_known[b]) for a, b in sides]


def _smooth(values: Array, spacing: int) -> Array:
    """Apply a binomial filter whose taps lie `spacing` apart. The result lacks that border."""
    gap, inner = 2 * spacing, slice(spacing, -spacing)
    values = values[:, :-gap] + values[:, gap:] + 2 * values[:, inner]
    return np.asarray((values[..., :-gap] + values[..., gap:] + 2 * values[..., inner]) / 16)


def _crop(values: Array, border: int) -> Array:
    return values[:, border : values.shape[1] - border, border : values.shape[2] - border]
