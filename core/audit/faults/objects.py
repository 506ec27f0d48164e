"""The objects that a detector found where there is no label."""

from collections.abc import Iterator

import numpy as np
import shapely

from ...collection.sites import Site
from ...evaluation.objects import MIN_SHARE
from ...evaluation.predictions import USUAL_MIN_SCORE, LayerShapes, Prediction, ShapePredictions
from ...grid import Array
from ...host import Host
from ...importing.join import join_pieces
from ...importing.values import Annotation
from ...labels.classes import BACKGROUND
from ...vector.geometry import object_array
from .comparison import Comparison
from .labels import SiteLabels
from .outlines import largest_polygon
from .suspect import Suspect

MAX_SHARED = 0.5  # of the smaller of two objects; with more in common they are one
TOLERANCE = 0.75  # pixels; it removes the steps of a mask's outline


def unlabelled_objects(predictions: ShapePredictions, comparison: Comparison) -> Iterator[Suspect]:
    """Yield each object once, whatever classes the model has tried on it."""
    found, are_boxes = {}, not predictions.ground.task.has_object_masks
    for site, labels in comparison.labels.items():
        objects = _whole_objects(predictions, site, comparison.host)
        found[site] = _best_of_each([o for o in objects if not _is_labelled(o.shape, labels)])
    shapes = {site: object_array([item.shape for item in own]) for site, own in found.items()}
    for site, totals in comparison.measure(shapes).items():
        for (class_id, shape, score), pixels in zip(found[site], totals.pixels, strict=True):
            if pixels >= MIN_SHARE * shape.area:
                outline = (
                    shape.envelope if are_boxes else largest_polygon(shape).simplify(TOLERANCE)
                )
                yield Suspect(site, outline, min(score, 1), [BACKGROUND], [int(class_id)])


def _whole_objects(predictions: ShapePredictions, site: Site, host: Host) -> list[Prediction]:
    """Return a site's confident objects in its pixels, joined across the edges of patches."""
    ground, indices = predictions.ground, predictions.ground.by_site[site]
    if isinstance(predictions, LayerShapes):
        objects = predictions.in_site(site, object_array(list(map(ground.outline, indices))))
        return list(filter(_is_confident, objects))
    grid, tiles = ground.site_grid(site), []
    for index in indices:
        pieces = [
            Annotation(str(int(class_id)), shape, score, predictions.has_only_boxes)
            for class_id, shape, score in filter(_is_confident, predictions.objects(index))
        ]
        tiles.append((ground.grid(index), pieces))
    return [
        Prediction(int(item.label), shapely.transform(item.shape, grid.to_pixels), item.score or 1)
        for item, _ in join_pieces(tiles, grid.crs, host)
    ]


def _is_confident(item: Prediction) -> bool:
    return bool(item.value != BACKGROUND and item.score >= USUAL_MIN_SCORE and item.shape.area)


def _is_labelled(shape: shapely.Geometry, labels: SiteLabels) -> bool:
    near = labels.tree.query(shape, "intersects")
    others = labels.shapes[near[labels.class_ids[near] != BACKGROUND]]
    is_covered = (shape & shapely.union_all(others)).area > MAX_SHARED * shape.area
    return is_covered or _repeats(shape, others)


def _repeats(shape: shapely.Geometry, others: Array) -> bool:
    shared = shapely.area(shapely.intersection(others, shape))
    return bool((shared > MAX_SHARED * np.minimum(shapely.area(others), shape.area)).any())


def _best_of_each(objects: list[Prediction]) -> list[Prediction]:
    """Return the objects without those that repeat one with a better score."""
    objects = sorted(objects, key=lambda item: -item.score)
    tree, is_kept = shapely.STRtree([item.shape for item in objects]), np.zeros(len(objects), bool)
    for number, item in enumerate(objects):
        near = tree.query(item.shape)
        is_kept[number] = not _repeats(item.shape, tree.geometries[near[is_kept[near]]])
    return [objects[number] for number in np.flatnonzero(is_kept)]
