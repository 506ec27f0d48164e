"""Scoring every patch with a model that has not seen its place, by spatial folds.

The ground is divided into square blocks, and each block belongs to one fold. So a pixel has one
fold, however many patches or sites show it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import shapely

from .. import crs
from ..collection.collection import Collection
from ..collection.sites import SitePatch
from ..dataset.split_lists import ALL_PATCHES
from ..errors import DatasetError
from ..grid import Array, Bools, Floats
from ..host import Host
from ..parallel.progress import Progress
from ..parallel.threads import map_with_progress
from .estimators import Estimator, fit_estimator
from .features import FeatureExtractor
from .model import TRAINING_UNIT, open_mosaics
from .mosaic import Mosaics, grid_of, read_image, window_of
from .network import ROUNDS
from .sample import Sample, Shifts, Tile, draw_sample, fit_extractor, moved_labels, patch_target
from .scoring import CellScorer, score_patches

FOLDS = 4
MIN_BLOCKS, MIN_BLOCK_CELLS, MAX_BLOCK_CELLS = 32, 8, 128
GAP_SHARE = 1 / 16  # of a block's side: no pixel this near to a fold trains its model
# Blocks between sites that share no ground. It is odd, so that their first folds differ.
SITE_SPACING = 2**20 + 1
PATCHES_PER_BLOCK_SIDE = 3


class OutOfFold(NamedTuple):
    """A patch's scores. A classification's arrays lack the axes for height and width."""

    patch: SitePatch
    scores: Array  # (channels, height, width), for `channel_classes`; NaN without imagery
    labels: Array  # (height, width): class IDs or values after the shift; NaN where unknown


def out_of_fold(
    collection: Collection, host: Host, shifts: Shifts | None = None
) -> Iterator[OutOfFold]:
    """Yield the scores of every patch that is not rejected, whatever its split.

    `shifts` moves the labels of pixels before they are learned. The scores stay on the imagery.
    """
    mosaics, shifts = open_mosaics(collection, ALL_PATCHES), shifts or {}
    extractor = fit_extractor(mosaics, host)
    sample = draw_sample(mosaics, extractor, host, shifts)
    folds = Folds(mosaics, extractor.cell)
    if mosaics.task.has_patch_labels:
        yield from _classify_patches(mosaics, extractor, sample, folds, host)
        return
    places = folds.locate(sample.sites, sample.places)
    corners = product((-folds.side * GAP_SHARE, folds.side * GAP_SHARE), repeat=2)
    nearby = np.array([folds.at(places + corner) for corner in corners])
    usable = [(nearby != fold).all(axis=0) for fold in range(FOLDS)]
    estimators = _fit_folds(sample, usable, mosaics, extractor, host)
    del sample

    def scorer(tile: Tile) -> CellScorer:
        numbers = folds.of_cells(tile, extractor.cell)

        def score(features: Array) -> Array:
            scores = np.empty((estimators[0].channel_count, *numbers.shape), np.float32)
            for fold in np.unique(numbers).tolist():
                is_held_out = numbers == fold
                scores[:, is_held_out] = estimators[fold].scores(features[:, is_held_out].T).T
            return scores

        return score

    for patch, scores in score_patches(mosaics, mosaics.patches, extractor, scorer, host):
        window = window_of(patch)
        labels = moved_labels(mosaics, patch.site, window, shifts)
        is_missing = np.isnan(mosaics.image(patch.site, window)).all(axis=0)
        scores[:, is_missing], labels[is_missing] = np.nan, np.nan
        yield OutOfFold(patch, scores, labels)


class Folds:
    """The fold of each place. Sites that overlap are measured in the first one's pixels."""

    def __init__(self, mosaics: Mosaics, cell: int) -> None:
        from scipy.sparse import coo_matrix, csgraph

        self._mosaics, self._sites = mosaics, mosaics.collection.sites
        pairs = np.array(list(mosaics.collection.overlaps.by_pair), int).reshape(-1, 2)
        links = coo_matrix((np.ones(len(pairs)), tuple(pairs.T)), (len(self._sites),) * 2)
        self._groups = csgraph.connected_components(links, directed=False)[1]
        self._first_sites = np.unique(self._groups, return_index=True)[1]
        size = mosaics.size
        squares = {
            (p.site, p.entry["row"] // size, p.entry["col"] // size) for p in mosaics.patches
        }
        side = size * math.sqrt(len(squares) / MIN_BLOCKS)
        if mosaics.task.has_patch_labels:
            self.side = size * int(np.clip(side / size, 1, PATCHES_PER_BLOCK_SIDE))
        else:
            cells = np.clip(side / cell, MIN_BLOCK_CELLS, MAX_BLOCK_CELLS)
            self.side = cell * 2 ** int(math.log2(cells))

    def locate(self, sites: Array, places: Array) -> Floats:
        """Return (n, 2) pixel positions in sites as positions in one plane for all sites."""
        located = places.astype(float)
        for site in np.unique(sites).tolist():
            rows, group = sites == site, self._groups[site]
            if site != (first := self._first_sites[group]):
                grid, common = grid_of(self._sites[site]), grid_of(self._sites[first])
                world = crs.project(grid.to_world(places[rows]), grid.crs, common.crs)
                located[rows] = common.to_pixels(world)
            located[rows, 0] += float(group) * SITE_SPACING * self.side
        return located

    def at(self, located: Floats) -> Array:
        cols, rows = np.floor_divide(located, self.side).astype(np.int64).T
        return np.asarray((cols + 2 * rows + rows // 2) % FOLDS)

    def of_cells(self, tile: Tile, cell: int) -> Array:
        site, window = tile
        rows, cols = np.mgrid[window.row : window.bottom : cell, window.col : window.right : cell]
        centres = np.column_stack([cols.ravel(), rows.ravel()]) + cell / 2
        sites = np.full(len(centres), self._mosaics.site_numbers[site])
        return self.at(self.locate(sites, centres)).reshape(rows.shape)


def _fit_folds(
    sample: Sample, usable: list[Bools], mosaics: Mosaics, extractor: FeatureExtractor, host: Host
) -> list[Estimator]:
    """Return each fold's model, given the examples that it may learn from."""
    if not all(rows.any() for rows in usable):
        raise DatasetError(
            f"The labels of {mosaics.collection.folder} lie too close together for the baseline, "
            "which judges each place by what it has learned elsewhere. Label a larger area."
        )
    progress = Progress(host, FOLDS * ROUNDS, TRAINING_UNIT)
    return [fit_estimator(sample.take(rows), mosaics, extractor, progress, host) for rows in usable]


def _classify_patches(
    mosaics: Mosaics, extractor: FeatureExtractor, sample: Sample, folds: Folds, host: Host
) -> Iterator[OutOfFold]:
    """Judge each patch by a model that has seen no patch that overlaps one of its fold."""

    def outlines(sites: Array, centres: Array) -> Array:
        corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * (mosaics.size - 0.5) / 2
        rings = np.stack([folds.locate(sites, centres + corner) for corner in corners], axis=1)
        return np.asarray(shapely.polygons(rings))

    patches = mosaics.patches
    sites, centres = mosaics.centres(patches)
    numbers = folds.at(folds.locate(sites, centres))
    tree = shapely.STRtree(outlines(sites, centres))
    examples, overlapped = tree.query(outlines(sample.sites, sample.places), "intersects")
    usable = np.ones((FOLDS, len(sample.targets)), bool)
    usable[numbers[overlapped], examples] = False
    estimators = _fit_folds(sample, list(usable), mosaics, extractor, host)

    def classify(index: int) -> OutOfFold:
        patch = patches[index]
        scores = estimators[numbers[index]].scores(extractor.of_patch(read_image(patch))[None])
        return OutOfFold(patch, scores[0], patch_target(patch, mosaics.classes))

    yield from map_with_progress(classify, range(len(patches)), host)
