"""Finding the labels that lie in the area, but that no patch shows."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
import shapely

from ..dataset.footprints import CORNERS
from ..grid import Array, Bools, Grid


class PlacedLabels(NamedTuple):
    """The labels in the area of a dataset or of one site, and its patches."""

    grid: Grid
    shapes: Array  # valid polygons, in the grid's CRS
    is_annotated: Bools  # a patch ignores or blanks the others
    positions: Array  # each patch's top-left row and column
    patch_size: int

    def is_in_patch(self) -> Bools:
        # From pixel centre to pixel centre, so that a label that only borders a patch is not in it.
        pixels = self.positions[:, None, ::-1] + 0.5 + CORNERS * (self.patch_size - 1)
        rings = self.grid.to_world(pixels.reshape(-1, 2)).reshape(-1, len(CORNERS), 2)
        return self.is_annotated & intersecting(self.shapes, shapely.polygons(rings))


def labels_in_no_patch(placed: Iterable[PlacedLabels]) -> list[tuple[str, shapely.Geometry]]:
    """Return the CRS and shape of each such label. One on two sites needs a patch in either."""
    shown, missed = list[Array](), dict[shapely.Geometry, str]()
    for labels in placed:
        is_in_patch = labels.is_in_patch()
        shown.append(labels.shapes[is_in_patch])
        missed |= dict.fromkeys(labels.shapes[~is_in_patch], labels.grid.crs)
    for shape in chain(*shown) if missed and len(shown) > 1 else ():
        missed.pop(shape, None)
    return [(crs, shape) for shape, crs in missed.items() if not shape.is_empty]


def intersecting(shapes: Array, polygons: Array | None) -> Bools:
    """Return which shapes intersect one of the polygons. With None, all do."""
    is_hit = np.full(len(shapes), polygons is None)
    if polygons is not None and len(polygons):
        is_hit[shapely.STRtree(shapes).query(polygons, "intersects")[1]] = True
    return is_hit
