"""The separate objects in multipolygons, such as the roofs of a dissolved layer."""

import numpy as np
import shapely

from ..grid import Array
from .shapes import simple_parts


def separated(shapes: Array) -> tuple[Array, Array]:
    """Split multipolygons where their parts lie apart. Also return each piece's index in `shapes`.

    Parts that touch or overlap stay one piece, and whatever is no multipolygon stays as it is.
    """
    is_geometry = shapely.is_geometry(shapes)
    is_multi = is_geometry.copy()
    is_multi[is_geometry] = shapely.get_num_geometries(shapes[is_geometry]) > 1
    if not is_multi.any():
        return shapes, np.arange(len(shapes))
    parts, owner = simple_parts(shapes[is_multi])
    owner = np.flatnonzero(is_multi)[owner]
    firsts, group, sizes = np.unique(
        _first_connected(parts, owner), return_inverse=True, return_counts=True
    )
    order = np.argsort(group, kind="stable")
    pieces = shapely.multipolygons(parts[order], indices=group[order])
    pieces[sizes == 1] = parts[firsts[sizes == 1]]
    owners = np.append(np.flatnonzero(~is_multi), owner[firsts])
    order = np.argsort(owners, kind="stable")
    return np.append(shapes[~is_multi], pieces)[order], owners[order]


def _first_connected(parts: Array, owner: Array) -> Array:
    """Return, for each part, the first part of its owner that a chain of touching parts reaches."""
    one, other = shapely.STRtree(parts).query(parts)
    is_pair = (one < other) & (owner[one] == owner[other])
    one, other = one[is_pair], other[is_pair]
    touches = shapely.intersects(shapely.make_valid(parts[one]), shapely.make_valid(parts[other]))
    one, other = one[touches], other[touches]
    first = np.arange(len(parts))
    while (first[one] != first[other]).any():
        lower = np.minimum(first[one], first[other])
        np.minimum.at(first, np.append(first[one], first[other]), np.append(lower, lower))
        while (first[first] != first).any():
            first = first[first]
    return first
