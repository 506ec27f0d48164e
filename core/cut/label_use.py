"""What plans make of their labels: how many lie in the area, and which are in no patch."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import shapely

from ..grid import Array, Bools
from ..host import Host
from ..labels.coverage import PlacedLabels, intersecting
from ..labels.raster_labels import RasterClasses
from ..labels.value_counts import ValueCounts
from ..labels.vector_labels import VectorLabelSet
from ..raster.sampling import sample_windows_in_area
from ..vector.geometry import repair
from .kept import has_remote_labels
from .plan import DatasetPlan

MAX_WINDOWS, MAX_REMOTE_WINDOWS = 256, 16  # of a label raster, of which more is only sampled


def place_labels(plan: DatasetPlan, is_kept: Bools | None) -> Iterator[PlacedLabels]:
    """Yield each set of label features that are in the area, with the kept patches or all."""
    positions = plan.positions if is_kept is None else plan.positions[is_kept]
    size = plan.recipe.sampler.patch_size
    for labels in plan.labels.values():
        if labels.shapes is not None:
            shapes = repair(labels.shapes.geometries)
            shapes = shapes[intersecting(shapes, _area_polygons(plan))]
            annotated = next(iter(labels.known_areas(beyond_area=True)), None)
            yield PlacedLabels(plan.grid, shapes, intersecting(shapes, annotated), positions, size)


def count_in_area(plans: Sequence[DatasetPlan], host: Host) -> ValueCounts:
    """Count each label value on the imagery, in the area: as features, or the imagery's pixels."""
    features, counts, is_sample = dict[object, str | None](), Counter[str | None](), False
    for plan in plans:
        for labels in plan.labels.values():
            if isinstance(labels, VectorLabelSet):
                features |= _feature_values(plan, labels)
            elif isinstance(labels, RasterClasses):
                limit = MAX_REMOTE_WINDOWS if has_remote_labels(plan) else MAX_WINDOWS
                pixels = _count_pixels(plan, labels, math.ceil(limit / len(plans)), host)
                counts, is_sample = counts + pixels.counts, is_sample or pixels.is_sample
    return ValueCounts(counts + Counter(features.values()), {}, is_sample)


def _area_polygons(plan: DatasetPlan) -> Array | None:
    return plan.area.polygons.to_grid(plan.grid) if plan.area and plan.area.polygons else None


def _feature_values(plan: DatasetPlan, labels: VectorLabelSet) -> dict[object, str | None]:
    """Return the value of each feature in the area, under a key that is the same in all sites."""
    values: dict[object, str | None] = {}
    for number, layer in enumerate(labels.layers):
        ids, wkb = layer.features.ids, layer.features.wkb
        in_area = layer.index[intersecting(layer.geometries, _area_polygons(plan))]
        values |= {(labels.key, number, ids[n], wkb[n]): layer.values[n] for n in in_area.tolist()}
    return values


def _count_pixels(plan: DatasetPlan, labels: RasterClasses, limit: int, host: Host) -> ValueCounts:
    """Count the values in up to `limit` windows, and scale the counts to the whole area."""
    source, window = labels.values_on_grid(), plan.imagery[0].covered or plan.grid.window
    polygons = plan.area.in_pixels(plan.grid) if plan.area else None
    samples = sample_windows_in_area(window, polygons)
    counts, seen = Counter[str | None](), 0
    for sample, is_inside in islice(samples, limit):
        host.stop_if_cancelled()
        values, valid = source.read(sample)
        inside = values[0][is_inside if valid is None else is_inside & valid]
        inside = inside[np.isfinite(inside)]
        for value, count in zip(*np.unique(inside, return_counts=True), strict=True):
            counts[labels.class_key(int(value))] += int(count)
        seen += int(is_inside.sum())
    if next(samples, None) is None:
        return ValueCounts(counts, {})
    area = shapely.box(window.col, window.row, window.right, window.bottom)
    if polygons is not None:
        area = area.intersection(shapely.union_all(polygons))
    scale = area.area / max(seen, 1)
    return ValueCounts(Counter({key: round(n * scale) for key, n in counts.items()}), {}, True)
