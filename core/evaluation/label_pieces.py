"""Making whole labels of the pieces in a dataset's patches, if it has no copy of its features.

Shapes alone cannot always tell which pieces belong together, above all boxes. So pieces that adjoin
and fit one predicted object are taken as that object, and only the others are joined by shape.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import shapely

from ..collection.sites import Site
from ..grid import Array
from ..host import Host
from ..importing.join import join_pieces
from ..importing.values import Annotation
from ..tasks.clipping import to_snapped_pixels
from ..vector.geometry import object_array, repair
from .predictions import LayerShapes

MARGIN = 1.5  # pixels, by which a piece may reach beyond its prediction
MIN_INSIDE = 0.8  # of a piece


def join_labels(
    site: Site,
    by_patch: Mapping[int, Sequence[tuple[int, Any]]],
    layer: LayerShapes,
    host: Host,
    *,
    are_boxes: bool,
) -> Iterator[tuple[int, Any]]:
    """Yield each label's class and its shape in the site's pixels, given those of its pieces."""
    ground, grid = layer.ground, layer.ground.site_grid(site)
    pieces = [(index, *piece) for index, own in by_patch.items() for piece in own]
    shapes = object_array([ground.to_site(index, shape) for index, _, shape in pieces])
    patches, classes = np.array([piece[:2] for piece in pieces], int).reshape(-1, 2).T
    features = _predicted_features(site, shapes, patches, classes, layer, are_boxes=are_boxes)
    tiles: dict[int, list[Annotation]] = {index: [] for index in by_patch}
    for (index, class_id, shape), feature in zip(pieces, features.tolist(), strict=True):
        tiles[index].append(
            Annotation(str(class_id), shape, None, are_boxes, None, feature or None)
        )
    joined = join_pieces([(ground.grid(n), own) for n, own in tiles.items()], grid.crs, host)
    edge = shapely.union_all([ground.outline(index) for index in by_patch]).boundary
    # Where an object leaves the scored patches and comes back, its parts do not adjoin.
    groups: dict[tuple[int, int], list[Any]] = defaultdict(list)
    for number, (label, _) in enumerate(joined):
        shape = shapely.transform(label.shape, lambda xy: to_snapped_pixels(xy, grid))
        feature = label.feature if shape.distance(edge) <= MARGIN else None
        groups[int(label.label), feature or -number].append(shape)
    for (class_id, _), parts in groups.items():
        yield class_id, shapely.union_all(repair(object_array(parts)))


def _predicted_features(
    site: Site,
    shapes: Array,
    patches: Array,
    classes: Array,
    layer: LayerShapes,
    *,
    are_boxes: bool,
) -> Array:
    """Return for each piece the number, from 1, of the prediction that links it to others, or 0."""
    ground, tree, fits = layer.ground, shapely.STRtree(shapes), []
    for number, (class_id, whole, _) in enumerate(layer.in_site(site, shapes), 1):
        near = tree.query(whole, "intersects")
        near = near[classes[near] == class_id]
        for piece in near.tolist() if len({*patches[near]}) > 1 else ():
            part, shape = whole & ground.outline(patches[piece]), shapes[piece]
            part = part.envelope if are_boxes else part
            inside = shape & part.buffer(MARGIN, join_style="mitre")
            if part.area and inside.area >= MIN_INSIDE * shape.area:
                fits.append(((shape & part).area / (shape | part).area, number, piece))
    features, taken = np.zeros(len(shapes), int), set()
    for _, number, piece in sorted(fits, reverse=True):
        if not features[piece] and (number, patches[piece]) not in taken:
            features[piece] = number
            taken.add((number, patches[piece]))
    # A prediction that stops at a seam must not keep the rest of its object apart.
    features[np.bincount(features)[features] < 2] = 0
    return features
