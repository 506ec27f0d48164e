"""Turning the predictions in a block into draft labels that repeat no existing label."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import shapely

from ..errors import InputError
from ..grid import Array, Window
from ..labels.category_names import category_names
from ..labels.classes import BACKGROUND_NAME
from ..raster import features
from ..raster.raster_file import RasterFile
from ..vector import geometry
from .outlines import junction_keys, simplify_outlines
from .polygons import ABSENT, sieve
from .settings import PredictOptions

MAX_DRAFTS, MAX_PIXELS = 5000, 4096**2  # in one block
TOO_LARGE = "The block holds too much to correct in one go. Draw a smaller one."
SAME_OBJECT_SHARE = 0.5  # of the smaller of two objects, that the other covers
# A prediction is often a little larger than its label. That rim is at most twice as wide as the
# lesser of these shares of the label's side and of the block's.
RIM_OF_LABEL, RIM_OF_BLOCK = 0.15, 0.02
MIN_SIDE_OF_BLOCK = 0.002  # a piece that is thinner is left over from clipping


class Drafts(NamedTuple):
    """Polygons, and the class of each as text."""

    shapes: Array
    classes: Array

    def take(self, chosen: Array | list[bool]) -> Drafts:
        return Drafts(self.shapes[chosen], self.classes[chosen])


def trace_block(raster: RasterFile, block: shapely.Geometry, names: Mapping[str, str]) -> Drafts:
    """Return the regions of a class map around a block that is in the map's CRS.

    A class is named by `names` or by the file, and otherwise by its number.
    """
    profile, grid = raster.profile, raster.profile.grid
    window = grid.window_covering(block.bounds).intersection(grid.window)
    if not window.area:
        raise InputError(f"The block lies outside {raster.name}.")
    if window.area > MAX_PIXELS:
        raise InputError(TOO_LARGE)
    values, valid = raster.read(window)
    valid = np.isfinite(values[0]) & (True if valid is None else valid)
    if len(profile.bands) > 1 or profile.bands[0].scale != 1 or (values[0][valid] % 1).any():
        raise InputError(f"{raster.name} is no map of classes. Choose a class map, or polygons.")
    options = PredictOptions()
    ids: Array = np.full(window.shape, ABSENT, np.int32)
    ids[valid] = values[0][valid]
    ids = sieve(ids, options.min_pixels, valid)
    names = {"0": BACKGROUND_NAME} | category_names(raster.storage.path, 1) | dict(names)
    regions = features.shapes(ids, mask=valid & ((ids != 0) | (names["0"] != BACKGROUND_NAME)))
    if len(regions) > MAX_DRAFTS:
        raise InputError(TOO_LARGE)
    shapes = geometry.object_array([shapely.geometry.shape(outline) for outline, _ in regions])
    padded = np.pad(ids, 1, constant_values=ABSENT)
    junctions = junction_keys(padded, Window.from_shape(window.shape))
    shapes = simplify_outlines(shapes, junctions, options.simplify)
    numbers = [str(int(value)) for _, value in regions]
    classes = geometry.object_array([names.get(number, number) for number in numbers])
    return Drafts(shapely.transform(shapes, grid.crop(window).to_world), classes)


def new_objects(predicted: Drafts, block: shapely.Geometry, labels: Array) -> Drafts:
    """Return, whole, the objects that reach into a block and that no label outlines yet."""
    shapes, labels = geometry.repair(predicted.shapes), geometry.repair(labels)
    is_new = shapely.area(shapely.intersection(shapes, block)) > 0
    own, other = shapely.STRtree(labels).query(shapes, "intersects")
    shared = shapely.area(shapely.intersection(shapes[own], labels[other]))
    smaller = np.minimum(shapely.area(shapes[own]), shapely.area(labels[other]))
    is_new[own[shared >= SAME_OBJECT_SHARE * smaller]] = False
    return Drafts(shapes, predicted.classes).take(is_new)


def new_regions(predicted: Drafts, block: shapely.Geometry, labels: Array) -> Drafts:
    """Return the parts of regions that lie in a block and under no label."""
    shapes = geometry.keep_polygons(shapely.intersection(geometry.repair(predicted.shapes), block))
    tree, side = shapely.STRtree(geometry.repair(labels)), math.sqrt(block.area)
    for index, shape in enumerate(shapes):
        if len(near := tree.geometries[tree.query(shape, "intersects")]):
            label_side = math.sqrt(np.median(shapely.area(near)))
            radius = min(RIM_OF_LABEL * label_side, RIM_OF_BLOCK * side)
            shapes[index] = _without_labels(shape, shapely.union_all(near), radius)
    parts, owners = geometry.explode(geometry.keep_polygons(shapes))
    is_sliver = shapely.is_empty(shapely.buffer(parts, -MIN_SIDE_OF_BLOCK * side / 2))
    is_whole = shapely.equals(parts, geometry.repair(predicted.shapes)[owners])
    return Drafts(parts, predicted.classes[owners]).take(is_whole | ~is_sliver)


def _without_labels(
    shape: shapely.Geometry, labels: shapely.Geometry, radius: float
) -> shapely.Geometry:
    """Subtract labels from a shape, and the thin rims that this leaves around them."""
    rest = shape.difference(labels)
    thick = rest.buffer(-radius, join_style="mitre").buffer(1.01 * radius, join_style="mitre")
    thin = shapely.get_parts(rest.difference(thick))
    rims = shapely.union_all(thin[shapely.distance(thin, labels) < radius / 100])
    return rest.difference(rims.buffer(radius / 100, join_style="mitre"))
