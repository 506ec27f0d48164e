"""The interface of all predictions, and those that are shapes: a layer, or annotations."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely

from ..collection.sites import Site
from ..grid import Array, Bools
from ..importing.join import frame
from ..labels.classes import BACKGROUND
from ..raster import features
from ..vector.geometry import keep_polygons, object_array, repair
from .ground import Ground

MIN_PATCH_IOU = 0.9  # a feature that fits a patch this well is a prediction for that patch
USUAL_MIN_SCORE = 0.25  # from which detectors report an object


class Prediction(NamedTuple):
    """A predicted shape."""

    value: float  # a class ID or, for regression, a number
    shape: Any
    score: float = 1


class Predictions(ABC):
    """What a model made of the patches of a `Ground`. Methods take a patch's index."""

    is_map = True  # each place has one prediction. If not, each patch has its own
    has_only_boxes = False
    has_scores = False
    classifies_patches = False  # it is the map of a model that gives each window a class
    has_patch_probabilities = False  # for a classification, the mean of `probabilities` is those
    predicted_only = False  # ground without a prediction is left out, and does not count as wrong

    def __init__(self, ground: Ground) -> None:
        self.ground = ground
        self.warnings: list[str] = []

    @abstractmethod
    def pixels(self, index: int) -> tuple[Array, Bools]:
        """Return a patch's class IDs or numbers, and where there is a prediction."""

    @abstractmethod
    def objects(self, index: int) -> list[Prediction]:
        """Return the shapes that touch a patch, in its pixel coordinates."""

    @property
    def class_ids(self) -> list[int]:
        """The classes of `probabilities`, in order. Background is always the first."""
        return sorted({BACKGROUND, *self.ground.classes})

    def probabilities(self, index: int) -> tuple[Array, Bools]:
        """Return (classes, height, width), and where there is a prediction.

        Without scores, the predicted class has 1.
        """
        ids, covered = self.pixels(index)
        return np.equal.outer(self.class_ids, ids).astype(np.float32), covered

    def covered(self, index: int) -> Bools:
        """Return the pixels of a patch that the model has seen."""
        return self.pixels(index)[1]

    def scored(self, covered: Bools) -> Bools:
        """Return the pixels to score, given those that have a prediction."""
        return covered if self.predicted_only else np.ones_like(covered)

    def patch_classes(self, index: int) -> list[int] | None:
        """Return the classes given to a patch as a whole, best first; None if there are none."""
        return None

    def may_have_skipped(self, index: int) -> bool:
        """Return whether it is unclear if the model saw a patch. It counts as having found none."""
        return False

    def notes(self) -> Iterable[str]:
        """Return what a reader of the scores should know about the model."""
        return ()

    def details(self) -> dict[str, Any]:
        """Return the same for programs."""
        return {}


class ShapePredictions(Predictions):
    """Shapes, between which the model found nothing."""

    min_score = 0.0  # lower scores are left out of the pixels and of a patch's classes

    def _confident(self, index: int) -> list[Prediction]:
        return [item for item in self.objects(index) if item.score >= self.min_score]

    def pixels(self, index: int) -> tuple[Array, Bools]:
        has_classes, size = self.ground.task.has_classes, self.ground.size
        values = np.full((size, size), BACKGROUND if has_classes else np.nan, np.float64)
        # The best score is drawn last, and so on top.
        if found := sorted(self._confident(index), key=lambda item: item.score):
            features.rasterize([(item.shape, item.value) for item in found], out=values)
        covered = self.covered(index) & np.isfinite(values)
        return values.astype(np.int32) if has_classes else values, covered

    def probabilities(self, index: int) -> tuple[Array, Bools]:
        """A shape's class gets its score, scaled so that USUAL_MIN_SCORE is an even chance."""
        values, covered = super().probabilities(index)
        chances = np.ones(covered.shape, np.float32)
        if found := sorted(self._confident(index), key=lambda item: item.score):
            scaled = np.interp([item.score for item in found], (0, USUAL_MIN_SCORE, 1), (0, 0.5, 1))
            features.rasterize(zip((i.shape for i in found), scaled, strict=True), out=chances)
        values *= chances
        values[0] += 1 - chances
        return values, covered

    def patch_classes(self, index: int) -> list[int] | None:
        outline, found = frame(self.ground.grid(index)), self._confident(index)
        shapes = object_array([item.shape for item in found])
        shared = shapely.area(shapely.intersection(shapes, outline))
        fits = shared >= MIN_PATCH_IOU * (shapely.area(shapes) + outline.area - shared)
        ranked = sorted((found[n] for n in np.flatnonzero(fits)), key=lambda item: -item.score)
        return [int(item.value) for item in ranked] or None


class PatchShapes(ShapePredictions):
    """Annotations that were made for each patch on its own."""

    is_map = False

    def __init__(
        self, ground: Ground, by_patch: Mapping[int, list[Prediction]], *, is_complete: bool
    ) -> None:
        """With `is_complete`, a patch without an entry has not been predicted."""
        super().__init__(ground)
        self._by_patch, self._is_complete = by_patch, is_complete

    def objects(self, index: int) -> list[Prediction]:
        return self._by_patch.get(index, [])

    def covered(self, index: int) -> Bools:
        return np.full((self.ground.size,) * 2, index in self._by_patch or not self._is_complete)

    def may_have_skipped(self, index: int) -> bool:
        return not (self._is_complete or index in self._by_patch)


class _SiteShapes(NamedTuple):
    """A layer in the pixel coordinates of one site."""

    tree: shapely.STRtree
    rows: Array  # of each shape in the layer


class LayerShapes(ShapePredictions):
    """Features on the map."""

    def __init__(
        self, ground: Ground, items: Sequence[Prediction], crs: str, area: Array | None = None
    ) -> None:
        """`area` has polygons around the ground that the model saw, if that is known."""
        super().__init__(ground)
        self._items, self._crs = items, crs
        shapes = object_array([item.shape for item in items])
        self._shapes = self._by_site(shapes)
        self._area = None if area is None else self._by_site(area)
        self._extent = (
            self._by_site(object_array([shapely.box(*shapely.total_bounds(shapes))]))
            if len(shapes)
            else None
        )

    def _by_site(self, shapes: Array) -> dict[Site, _SiteShapes]:
        by_site, tree = {}, shapely.STRtree(shapes)
        for site, context in self.ground.transforms.items():
            grid = self.ground.site_grid(site)
            transformer = context.transformer(self._crs, grid)
            rows: Array = np.arange(len(shapes))
            if len(self.ground.transforms) > 1 and grid.window.area:  # project only what is near
                outline = shapely.get_coordinates(
                    frame(grid, self.ground.size).segmentize(max(grid.window.shape) / 8)
                )
                corners = transformer.backward(grid.to_world(outline))
                if np.isfinite(corners).all():
                    rows = np.sort(tree.query(shapely.multipoints(corners)))
            projected, succeeded = transformer.transform_shapes(shapes[rows])
            pixels = shapely.transform(keep_polygons(projected[succeeded]), grid.to_pixels)
            by_site[site] = _SiteShapes(shapely.STRtree(repair(pixels)), rows[succeeded])
        return by_site

    @property
    def has_area(self) -> bool:
        """Whether it is known where the model has looked."""
        return self._area is not None

    def extent(self, site: Site) -> Any:
        """Return the box around all features, in a site's pixel coordinates."""
        return shapely.union_all(self._extent[site].tree.geometries if self._extent else [])

    def in_site(self, site: Site, near: Array) -> list[Prediction]:
        """Return the features that intersect some shapes, in the site's pixel coordinates."""
        tree, rows = self._shapes[site]
        hits = np.unique(tree.query(near, "intersects")[1])
        return [self._items[rows[n]]._replace(shape=tree.geometries[n]) for n in hits]

    def objects(self, index: int) -> list[Prediction]:
        rows, shapes = self._touching(self._shapes, index)
        return [self._items[n]._replace(shape=s) for n, s in zip(rows, shapes, strict=True)]

    def covered(self, index: int) -> Bools:
        shape = (self.ground.size,) * 2
        if self._area is None:
            return np.ones(shape, bool)
        if not len(polygons := self._touching(self._area, index)[1]):
            return np.zeros(shape, bool)
        return features.rasterize(polygons, shape, dtype="uint8") > 0

    def may_have_skipped(self, index: int) -> bool:
        if self._area is not None or self._extent is None:
            return False
        return not len(self._touching(self._extent, index)[0])

    def _touching(self, layer: Mapping[Site, _SiteShapes], index: int) -> tuple[Array, Array]:
        """Return the rows of the shapes that touch a patch, and the shapes in its pixels."""
        window, (tree, rows) = self.ground.windows[index], layer[self.ground.patches[index].site]
        hits = np.sort(tree.query(self.ground.outline(index), "intersects"))
        corner = window.col, window.row
        return rows[hits], shapely.transform(tree.geometries[hits], lambda xy: xy - corner)
