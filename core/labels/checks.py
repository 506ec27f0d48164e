"""Checks for labels that would be missing from the targets: hidden classes, unbuffered lines.

`known_areas` are arrays of polygons. The labels are complete only inside all of them.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice

import numpy as np
import shapely

from ..errors import InputError
from ..grid import Array, Bools, Window
from ..raster.source import combine_masks
from ..remedies import LINE_WIDTH, POINT_BOX_SIZE, POINT_DIAMETER, WITHOUT_WIDTH, join_messages
from ..vector import geometry
from .label_set import LabelContext
from .layer import ProjectedLayer
from .rasterize import LabelShapes

QUICK_SAMPLE, FULL_SAMPLE = 12, 1000  # features per class, in the first and second pass
SLIVER_SHARE = 1e-3  # a feature counts as covered if at most this share of it is visible
MAX_NAMED_FEATURES = 3
BLOCK_SIZE = 256  # the side, in pixels, of each imagery read


class MissingWidthError(InputError):
    """The settings give lines or points no width, so they cannot be drawn."""


def find_hidden_class(
    shapes: LabelShapes, candidates: Collection[int], known_areas: Sequence[Array]
) -> tuple[int, int] | None:
    """Return the IDs of a hidden class and of the class that covers most of it, or None.

    A class is hidden if most of its features lie entirely under later features of other classes. A
    large class is sampled. Only features whose centre lies in all `known_areas` count.
    """
    is_known = np.ones(len(shapes), bool)
    for polygons in known_areas:
        centres = shapes.grid.to_world((shapes.extents[:2] + shapes.extents[2:]).T / 2)
        inside = shapely.STRtree(shapely.points(centres)).query(polygons, "intersects")[1]
        is_known &= np.isin(np.arange(len(shapes)), inside)
    for class_id in candidates:
        members = np.flatnonzero(is_known & (shapes.values == class_id))
        if len(shapes) <= FULL_SAMPLE and 2 * _count_coverable(shapes, members) <= len(members):
            continue
        if not any(_covering_class(shapes, i) is not None for i in _sample(members, QUICK_SAMPLE)):
            continue
        sample = _sample(members, FULL_SAMPLE)
        covering = Counter(c for i in sample if (c := _covering_class(shapes, i)) is not None)
        if 2 * covering.total() > len(sample):
            return class_id, covering.most_common(1)[0][0]
    return None


def _count_coverable(shapes: LabelShapes, members: Array) -> int:
    """Count the members whose extent meets that of a later feature of another class."""
    low, high = shapes.extents[:2, None], shapes.extents[2:, None]
    own = shapes.extents[:, members, None]
    meets = ((low < own[2:]) & (high > own[:2])).all(axis=0)
    meets &= np.arange(len(shapes)) > members[:, None]
    meets &= shapes.values != shapes.values[members, None]
    return int(meets.any(axis=1).sum())


def _sample(members: Array, count: int) -> Array:
    """Pick members at random, since a regular step could follow a pattern in the layer."""
    return np.random.default_rng(0).choice(members, min(count, len(members)), replace=False)


def _covering_class(shapes: LabelShapes, index: int) -> int | None:
    """Return the class that covers a feature entirely; of several, the one that covers most."""
    left, top, right, bottom = shapes.extents[:, index]
    later = shapes.extents[:, index + 1 :]
    nearby = index + 1 + np.flatnonzero((later[0] < right) & (later[2] > left))
    nearby = nearby[(shapes.extents[1, nearby] < bottom) & (shapes.extents[3, nearby] > top)]
    nearby = nearby[shapes.values[nearby] != shapes.values[index]]
    if not len(nearby):
        return None
    geometries = shapes.take(np.append(index, nearby)).geometries
    with suppress(shapely.errors.GEOSException):  # the exact intersection below still works
        geometries[1:] = shapely.clip_by_rect(geometries[1:], *geometries[0].bounds)
    feature, *others = geometry.repair(geometries)
    covered = shapely.intersection(feature, others)
    areas, min_area = shapely.area(covered), (1 - SLIVER_SHARE) * feature.area
    if not feature.area or areas.sum() < min_area or shapely.union_all(covered).area < min_area:
        return None
    return int(shapes.values[nearby[areas.argmax()]])


def require_widths(
    layer: ProjectedLayer, is_label: Bools, known_areas: Sequence[Array], context: LabelContext
) -> None:
    """Raise if a line or point without a width is a label and lies in a known area."""
    shapes, index = layer.without_width[is_label], layer.without_width_index[is_label]
    outline = np.array([geometry.window_polygon(context.grid, context.grid.window)])
    for polygons in (outline, *known_areas):
        polygon_index, part = shapely.STRtree(shapes).query(polygons, "intersects")
        order = np.argsort(part, kind="stable")
        shapes = shapely.intersection(shapes[part[order]], polygons[polygon_index[order]])
        index = index[part[order]]
    features = list(islice(_features_on_imagery(shapes, index, context), MAX_NAMED_FEATURES + 1))
    if not features:
        return
    names = "; ".join(map(layer.features.describe, features[:MAX_NAMED_FEATURES]))
    dimensions = shapely.get_dimensions(
        layer.without_width[np.isin(layer.without_width_index, index)]
    )
    if len(features) > MAX_NAMED_FEATURES:
        names += " and more"
    remedies = ["lines a width with " + LINE_WIDTH] if geometry.LINE in dimensions else []
    if geometry.POINT in dimensions:
        box = POINT_BOX_SIZE + " or " if context.requirements.has_boxes else ""
        remedies.append("points a size with " + box + POINT_DIAMETER)
    problem = "Lines or points have no width, so a model would learn them as background"
    how_to_skip = "To leave them out, filter the layer, omit their class, or set " + WITHOUT_WIDTH
    advice = "Give " + join_messages(", and ", remedies) + ". " + how_to_skip + " to skip."
    raise MissingWidthError(f"{problem}: {names}. " + advice)


def _features_on_imagery(shapes: Array, index: Array, context: LabelContext) -> Iterator[int]:
    """Yield each feature that has a part on a valid imagery pixel."""
    seen = set()
    for shape, feature in zip(shapes, index.tolist(), strict=True):
        context.host.stop_if_cancelled()
        if feature not in seen and _touches_imagery(shape, context):
            seen.add(feature)
            yield feature


def _touches_imagery(shape: shapely.Geometry, context: LabelContext) -> bool:
    """Return whether a line or point lies on a pixel that is valid in all imagery sources."""
    grid = context.grid
    in_pixels = shapely.segmentize(shapely.transform(shape, grid.to_pixels), 0.5)
    last_pixel = grid.width - 1, grid.height - 1
    pixels = shapely.get_coordinates(in_pixels).astype(int).clip(0, last_pixel)
    blocks = pixels // BLOCK_SIZE
    with suppress(InputError):  # assume that unreachable imagery is valid
        for col, row in np.unique(blocks, axis=0).tolist():
            top, left = row * BLOCK_SIZE, col * BLOCK_SIZE
            block = Window(row=top, col=left, height=BLOCK_SIZE, width=BLOCK_SIZE)
            masks = (image.read(block.intersection(grid.window)).valid for image in context.imagery)
            valid = reduce(combine_masks, masks, None)
            cols, rows = (pixels[(blocks == (col, row)).all(axis=1)] % BLOCK_SIZE).T
            if valid is None or valid[rows, cols].any():
                return True
        return False
    return True
