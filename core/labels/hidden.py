"""Finding a class that other classes are drawn over."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import shapely

from ..grid import Array
from .burn import Shapes
from .shapes import repaired

FIRST_SAMPLE, MAX_SAMPLE = 12, 1000  # features of one class
SLIVER_SHARE = 1e-3  # of a feature; as much may stick out of a neighbour drawn along the same edge


def hidden_class(
    shapes: Shapes, candidates: Collection[int], known_ground: Sequence[Array]
) -> tuple[int, int] | None:
    """Return a class most of whose features lie wholly under later ones of other classes.

    The class that hides most of them comes with it. A large class is judged from a sample, and
    only features whose middle lies in each set of `known_ground` count.
    """
    is_known = np.ones(len(shapes), bool)
    for polygons in known_ground:
        middles = shapes.grid.to_world((shapes.extents[:2] + shapes.extents[2:]).T / 2)
        inside = shapely.STRtree(shapely.points(middles)).query(polygons, "intersects")[1]
        is_known &= np.isin(np.arange(len(shapes)), inside)
    for number in candidates:
        members = np.flatnonzero(is_known & (shapes.values == number))
        if not any(_covering(shapes, i) is not None for i in _spread(members, FIRST_SAMPLE)):
            continue
        sample = _spread(members, MAX_SAMPLE)
        covering = Counter(c for i in sample if (c := _covering(shapes, i)) is not None)
        if 2 * covering.total() > len(sample):
            return number, covering.most_common(1)[0][0]
    return None


def _spread(members: Array, count: int) -> list[int]:
    """Pick members without a regular step, which could follow the layer's own pattern."""
    picked = np.random.default_rng(0).choice(members, min(count, len(members)), replace=False)
    return list(picked.tolist())


def _covering(shapes: Shapes, index: int) -> int | None:
    """Return the class drawn over all of a feature; of several, the one that covers most."""
    left, top, right, bottom = shapes.extents[:, index]
    later = shapes.extents[:, index + 1 :]
    near = index + 1 + np.flatnonzero((later[0] < right) & (later[2] > left))
    near = near[(shapes.extents[1, near] < bottom) & (shapes.extents[3, near] > top)]
    near = near[shapes.values[near] != shapes.values[index]]
    if not len(near):
        return None
    found = shapes.take(np.append(index, near)).geometries
    with suppress(shapely.errors.GEOSException):  # then the exact cut below does it all
        found[1:] = shapely.clip_by_rect(found[1:], *found[0].bounds)
    own, *others = repaired(found, shapely.is_valid(found))
    covered = shapely.intersection(own, others)
    areas, least = shapely.area(covered), (1 - SLIVER_SHARE) * own.area
    if not own.area or areas.sum() < least or shapely.union_all(covered).area < least:
        return None
    return int(shapes.values[near[areas.argmax()]])
