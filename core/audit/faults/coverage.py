"""The ground on which labels are judged: known, in use, and certainly seen by the model."""

import numpy as np
import shapely

from ...evaluation.predictions import LayerShapes, Predictions
from ...grid import Bools
from ...raster import features


class Coverage:
    """Unlike a score, a finding must not count a place against labels that the model skipped."""

    def __init__(self, predictions: Predictions) -> None:
        self._predictions, self._ground = predictions, predictions.ground
        self._extents = _extents(predictions) if isinstance(predictions, LayerShapes) else None

    def seen(self, index: int, covered: Bools) -> Bools:
        """Return which of a patch's predicted pixels are known, and were certainly seen."""
        ground = self._ground
        if self._predictions.may_have_skipped(index):
            return np.zeros_like(covered)
        seen = covered & ground.known(index)
        if self._extents is None:
            return seen
        patch, window = ground.patches[index], ground.windows[index]
        if (extent := self._extents.get((patch.site.name, patch.split))) is None:
            return np.zeros_like(covered)
        extent = shapely.transform(extent, lambda xy: xy - (window.col, window.row))
        return seen & (features.rasterize([extent], window.shape, dtype="uint8") > 0)

    def judged(self, index: int, covered: Bools) -> Bools:
        """Return the seen pixels that count in this patch, and in no other."""
        ground = self._ground
        return self.seen(index, covered) & ground.belongs(index) & ~ground.in_earlier_site(index)


def _extents(layer: LayerShapes) -> dict[tuple[str, str | None], shapely.Polygon] | None:
    """Return the box around a site's predictions, for each of its splits that has some.

    Return None if the layer itself says where the model has looked.
    """
    if layer.has_area:
        return None
    ground, extents = layer.ground, {}
    for site, indices in ground.by_site.items():
        outlines = np.array([ground.outline(index) for index in indices], object)
        shapes = np.array([item.shape for item in layer.in_site(site, outlines)], object)
        # An object that reaches over from another split does not show that this one was predicted.
        holders, _ = shapely.STRtree(shapely.point_on_surface(shapes)).query(outlines, "contains")
        for split in {ground.patches[indices[position]].split for position in holders}:
            extents[site.name, split] = layer.extent(site)
    return extents
