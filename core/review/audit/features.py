"""Faults in the labels themselves."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import shapely

from .findings import Finding, Kind
from .snapshot import Snapshot

SAME_SHAPE, SAME_OBJECT = 0.9, 0.5  # of the union that two features share
LEAST_CONFLICT, NESTED, HIDDEN = 0.1, 0.9, 0.999  # of the smaller feature that the other covers


def feature_findings(labels: Snapshot, *, are_objects: bool) -> Iterator[Finding]:
    how = "repaired" if are_objects else "filled as drawn"
    parts = defaultdict[tuple[str, int | None], list[int]](list)
    for row in np.flatnonzero(labels.was_invalid).tolist():
        parts[labels.describe(row), None if labels.is_saved(row) else row].append(row)
    for (name, _), rows in parts.items():
        message = f"{name} crosses itself or is otherwise invalid. It was {how}."
        yield Finding(Kind.REPAIRED_FEATURE, message, shape=shapely.union_all(labels.valid[rows]))

    shapes = labels.valid.copy()
    shapes[~labels.is_label] = None
    under, over = shapely.STRtree(shapes).query(shapes, "intersects")
    under, over = under[under < over], over[under < over]
    shared, areas = shapely.intersection(shapes[under], shapes[over]), shapely.area(shapes)
    common = shapely.area(shared)
    alike = common / (areas[under] + areas[over] - common)
    is_one_class = labels.values[under] == labels.values[over]
    is_conflict, is_hidden = alike >= SAME_OBJECT, np.zeros(len(alike), bool)
    if not are_objects:  # in a mask, only one of them can have a pixel
        is_nested = common >= NESTED * areas[over]  # such as a house, drawn over its yard
        least = np.maximum(
            np.minimum(areas[under], areas[over]) * LEAST_CONFLICT, labels.grid.pixel_area
        )
        is_conflict |= (common >= least) & ~is_nested & (not labels.basis["ranked"])
        is_hidden = ~is_one_class & ~is_conflict & (common >= HIDDEN * areas[under])
    for kind, where, verb in (
        (Kind.LOST_FEATURE, is_hidden, "wholly hides"),
        (Kind.DUPLICATE_FEATURE, is_one_class & (alike >= SAME_SHAPE), "repeats"),
        (Kind.CONFLICTING_FEATURES, ~is_one_class & is_conflict, "lies over"),
    ):
        for pair in np.flatnonzero(where).tolist():
            message = f"{labels.describe(over[pair])} {verb} {labels.describe(under[pair])}."
            yield Finding(kind, message, shape=shared[pair])
