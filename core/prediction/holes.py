"""Setting a polygon's holes aside. GEOS is slow on the thousands that a noisy class map gives."""

import numpy as np
import shapely

from ..grid import Array


def split_holes(shapes: Array) -> tuple[Array, Array]:
    """Return polygons without their holes, and the holes as polygons."""
    rings, owners = shapely.get_rings(shapes, return_index=True)
    filled, is_shell = shapely.polygons(rings), np.diff(owners, prepend=-1) > 0
    return filled[is_shell], filled[~is_shell]


def with_holes(shapes: Array, holes: Array) -> Array:
    """Give each of some polygons the holes that lie in it."""
    owners, members = shapely.STRtree(shapely.point_on_surface(holes)).query(shapes, "contains")
    rings, ring_owners = shapely.get_rings(shapes, return_index=True)
    rings = np.concatenate([rings, shapely.get_exterior_ring(holes[members])])
    owners = np.concatenate([ring_owners, owners])
    order = owners.argsort(kind="stable")
    return np.asarray(shapely.polygons(rings[order], indices=owners[order]))


def repair_crossings(shape: shapely.Polygon) -> shapely.Geometry:
    """Return a polygon whose rings cross or have collapsed as a valid one, which can be empty."""
    (shell,), holes = split_holes(np.array([shape]))
    meeting, _ = shapely.STRtree(holes).query(holes, "intersects")
    is_clear = shapely.is_valid(holes) & (np.bincount(meeting, minlength=len(holes)) == 1)
    shapely.prepare(edge := shell.exterior)
    is_clear &= ~shapely.intersects(edge, holes)
    tangled = shapely.Polygon(edge, list(shapely.get_exterior_ring(holes[~is_clear])))
    repaired = shapely.make_valid(tangled).buffer(0)
    if repaired.is_empty:
        return repaired
    return shapely.multipolygons(with_holes(shapely.get_parts(repaired), holes[is_clear]))
