"""Comparing a model's probabilities with the labels, pixel by pixel.

A class's "position" is its index along the first axis of the probabilities. Background is first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
import shapely

from ...collection.sites import Site
from ...evaluation.predictions import Predictions
from ...grid import Array, Bools, Floats, Window
from ...host import Host
from ...parallel.threads import map_with_progress
from ...raster import features
from .coverage import Coverage
from .labels import UNKNOWN, SiteLabels

Result = TypeVar("Result")
NO_SHAPE = -1


class PatchView(NamedTuple):
    probabilities: Array  # (classes, height, width)
    labels: Array  # the position of each pixel's class
    features: Array  # the index of the feature on top, or NO_SHAPE
    judged: Bools


class Totals:
    """The judged pixels of each of some shapes or classes, and the sum of their probabilities."""

    def __init__(self, count: int, classes: int) -> None:
        self.pixels, self.sums = np.zeros(count), np.zeros((count, classes))
        self.patches = 0

    def add(self, owners: Array, view: PatchView) -> None:
        """Add a patch, given which of the shapes or classes each pixel belongs to."""
        counted = view.judged & (owners != NO_SHAPE)
        if counted.any():
            self.patches += 1
            present, owners = _renumber(owners[counted])
            self.pixels[present] += np.bincount(owners)
            sums = [np.bincount(owners, band[counted]) for band in view.probabilities]
            self.sums[present] += np.transpose(sums)

    @property
    def means(self) -> Floats:
        return np.asarray(self.sums / self.pixels.clip(1)[:, None])


class Comparison:
    """Reads the patches as often as it is asked to, so that no map is held in memory."""

    def __init__(
        self, predictions: Predictions, labels: Mapping[Site, SiteLabels], host: Host
    ) -> None:
        self.predictions, self.ground, self.labels = predictions, predictions.ground, labels
        self.class_ids, self.host = predictions.class_ids, host
        self._coverage = Coverage(predictions)
        self._positions = np.full(max(self.class_ids) + 2, UNKNOWN)  # the last is for all others
        self._positions[self.class_ids] = range(len(self.class_ids))

    def positions(self, class_ids: Array) -> Array:
        return np.asarray(self._positions[class_ids.astype(int).clip(max=len(self._positions) - 1)])

    def map_patches(
        self, work: Callable[[int, PatchView], Result]
    ) -> Iterator[tuple[Site, PatchView, Result]]:
        """Yield each patch's site and pixels, with what `work` makes of them on a thread."""

        def read(index: int) -> tuple[Site, PatchView, Result]:
            view = self._view(index)
            return self.ground.patches[index].site, view, work(index, view)

        return map_with_progress(read, range(len(self.ground)), self.host, batch=2)

    def measure_labels(self) -> tuple[Totals, dict[Site, Totals]]:
        """Return the totals of the labelled classes, and those of each site's features."""
        count = len(self.class_ids)
        classes = Totals(count, count)
        by_site = {site: Totals(len(labels.shapes), count) for site, labels in self.labels.items()}
        for site, view, _ in self.map_patches(lambda _index, _view: None):
            classes.add(view.labels, view)
            by_site[site].add(view.features, view)
        return classes, by_site

    def measure(self, shapes: Mapping[Site, Array]) -> dict[Site, Totals]:
        """Return the totals of other shapes, which are in their sites' pixels."""
        trees = {site: shapely.STRtree(own) for site, own in shapes.items()}
        by_site = {site: Totals(len(own), len(self.class_ids)) for site, own in shapes.items()}

        def burn(index: int, _view: PatchView) -> Array:
            return self._burn(trees[self.ground.patches[index].site], index)

        for site, view, owners in self.map_patches(burn):
            by_site[site].add(owners, view)
        return by_site

    def _view(self, index: int) -> PatchView:
        patch = self.ground.patches[index]
        labels = self.labels[patch.site]
        probabilities, covered = self.predictions.probabilities(index)
        owners = self._burn(labels.tree, index)
        if labels.has_features:
            positions = np.zeros(owners.shape, int)
            is_feature = owners != NO_SHAPE
            positions[is_feature] = self.positions(labels.class_ids[owners[is_feature]])
        else:
            positions = self.positions(patch.target())
        judged = self._coverage.judged(index, covered) & (positions != UNKNOWN)
        return PatchView(probabilities, positions, owners, judged)

    def _burn(self, tree: shapely.STRtree, index: int) -> Array:
        """Return the index of the shape on top of each of a patch's pixels, or NO_SHAPE."""
        window: Window = self.ground.windows[index]
        hits = np.sort(tree.query(self.ground.outline(index), "intersects"))
        if self.ground.task.has_objects:  # a large object must not hide a small one
            hits = hits[np.argsort(-shapely.area(tree.geometries[hits]), kind="stable")]
        owners = np.full(window.shape, NO_SHAPE, np.int32)
        shapes = shapely.transform(tree.geometries[hits], lambda xy: xy - (window.col, window.row))
        if len(hits):
            features.rasterize(zip(shapes, hits.tolist(), strict=True), out=owners)
        return owners


def _renumber(numbers: Array) -> tuple[Array, Array]:
    """Return the distinct numbers, and each number's index in them. It is faster than a sort."""
    least = numbers.min()
    is_present = np.bincount(numbers - least) > 0
    return np.flatnonzero(is_present) + least, (np.cumsum(is_present) - 1)[numbers - least]
