"""Scoring each pixel of an image or of many patches, from the scores of cells."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np

from ..collection.sites import SitePatch
from ..grid import Array, Window
from ..host import Host
from ..parallel.threads import map_with_progress
from .estimators import Estimator
from .features import REACH, FeatureExtractor, crop
from .mosaic import Mosaics, window_of
from .sample import Tile, tile_side

SMOOTHING_SPACINGS = (1, 2, 4)  # in cells
LIKENESS = 0.7  # the difference in colour, in standard deviations, at which smoothing fades
BORDER = sum(SMOOTHING_SPACINGS) + 1  # the cells around a window whose scores reach into it

CellScorer = Callable[[Array], Array]  # from (features, rows, cols) to (channels, rows, cols)


def margin_of(extractor: FeatureExtractor) -> int:
    return (REACH + BORDER) * extractor.cell


def cell_scores(estimator: Estimator, features: Array) -> Array:
    scores = estimator.scores(features.reshape(len(features), -1).T)
    return scores.T.reshape(-1, *features.shape[1:])


def pixel_scores(image: Array, extractor: FeatureExtractor, score: CellScorer) -> Array:
    """Return the scores of an image without its margin."""
    features, _, colours, valid = extractor.of_cells(image)
    weighted = np.concatenate([score(features) * valid, valid[None]], dtype=np.float32)
    for spacing in SMOOTHING_SPACINGS:
        weighted = _smooth_within_edges(weighted, colours, spacing)
        colours = crop(colours, spacing)
    weighted = _enlarge(weighted, extractor.cell)
    return np.asarray(weighted[:-1] / np.where(weighted[-1] > 0, weighted[-1], np.nan))


def _smooth_within_edges(weighted: Array, colours: Array, spacing: int) -> Array:
    """Average each cell with those of like colour, out of 8 that lie `spacing` away.

    The last channel is 1 where a cell has imagery. The result lacks a border of `spacing`.
    """
    own = crop(colours, spacing)
    height, width = own.shape[1:]
    sums = np.zeros((len(weighted), height, width), np.float32)
    for row, col in product((0, spacing, 2 * spacing), repeat=2):
        other = np.s_[:, row : row + height, col : col + width]
        sums += weighted[other] * np.exp(-np.square(colours[other] - own).sum(axis=0) / LIKENESS**2)
    return np.asarray(sums / np.maximum(sums[-1], 1) * crop(weighted, spacing)[-1])


def _enlarge(cells: Array, cell: int) -> Array:
    """Interpolate the pixels of all but the outermost cells."""
    for axis in (1, 2):
        positions = (np.arange((cells.shape[axis] - 2) * cell) + 0.5) / cell + 0.5
        before = positions.astype(int)
        share = (positions - before).astype(np.float32).reshape(-1, *[1] * (2 - axis))
        cells = cells.take(before, axis) * (1 - share) + cells.take(before + 1, axis) * share
    return cells


def part_scores(
    mosaics: Mosaics, part: Tile, extractor: FeatureExtractor, scorer: Callable[[Tile], CellScorer]
) -> Array:
    """Return the scores of any part of a tile. `scorer` gets the cells that are to be scored."""
    site, window = part.site, _whole_cells(part.window, extractor.cell)
    image = mosaics.image(site, window.padded(margin_of(extractor)))
    score = scorer(Tile(site, window.padded(BORDER * extractor.cell)))
    rows, cols = part.window.slices_in(window)
    return pixel_scores(image, extractor, score)[:, rows, cols]


def score_patches(
    mosaics: Mosaics,
    patches: Sequence[SitePatch],
    extractor: FeatureExtractor,
    scorer: Callable[[Tile], CellScorer],
    host: Host,
) -> Iterator[tuple[SitePatch, Array]]:
    """Yield each patch with its pixels' scores, in an order that scores each tile only once."""
    side = tile_side(extractor.cell)
    parts: dict[Tile, list[Window]] = {}
    finishing: dict[Tile, list[SitePatch]] = {}
    for patch in patches:
        tiles = [Tile(patch.site, block) for block in window_of(patch).blocks(side)]
        for tile in tiles:
            parts.setdefault(tile, []).append(window_of(patch).intersection(tile.window))
        finishing.setdefault(tiles[-1], []).append(patch)
    order = sorted(parts, key=lambda tile: (mosaics.site_numbers[tile.site], tile.window))

    def score_tile(tile: Tile) -> tuple[Window, Array]:
        window = Window.union(parts[tile])
        return window, part_scores(mosaics, Tile(tile.site, window), extractor, scorer)

    unfinished: dict[SitePatch, Array] = {}
    wanted = set(patches)
    results = map_with_progress(score_tile, order, host, "tiles", batch=1)
    for tile, (window, scores) in zip(order, results, strict=True):
        for patch in filter(wanted.__contains__, mosaics.touching(*tile)):
            own = window_of(patch)
            if patch not in unfinished:
                unfinished[patch] = np.empty((len(scores), *own.shape), np.float32)
            part = own.intersection(window)
            (rows, cols), source = part.slices_in(own), part.slices_in(window)
            unfinished[patch][:, rows, cols] = scores[:, source[0], source[1]]
        yield from ((patch, unfinished.pop(patch)) for patch in finishing.get(tile, ()))


def _whole_cells(window: Window, cell: int) -> Window:
    top, left = window.row // cell * cell, window.col // cell * cell
    bottom, right = (end + -end % cell for end in (window.bottom, window.right))
    return Window(row=top, col=left, height=bottom - top, width=right - left)
