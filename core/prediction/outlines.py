"""Simplifying the outlines of a class map's regions, so that neighbours still fit together.

A junction is a pixel corner where three or more boundaries meet. Between two junctions, an outline
has one neighbour, whose outline follows the same arc. Each arc is simplified alone and in one
direction, so both get the same line, even if they are simplified at different times.
"""

import numpy as np
import shapely

from ..grid import Array, Window
from .holes import repair_crossings

KEY_FACTOR = 1 << 32  # a corner's key is its row times this, plus its column


def junction_keys(class_ids: Array, window: Window) -> Array:
    """Return the junctions in and on a window. `class_ids` covers it with a margin of 1."""
    across, down = class_ids[:, 1:] != class_ids[:, :-1], class_ids[1:] != class_ids[:-1]
    boundaries = across[1:].astype(np.uint8) + across[:-1] + down[:, 1:] + down[:, :-1]
    rows, cols = np.nonzero(boundaries > 2)
    return np.asarray((rows + window.row).astype(np.int64) * KEY_FACTOR + cols + window.col)


def junctions_on(shapes: Array, junctions: Array) -> Array:
    """Return the junctions that lie on the outlines of some regions."""
    corners = shapely.get_coordinates(shapely.segmentize(shapely.boundary(shapes), 1))
    return junctions[np.isin(junctions, _keys(corners))]


def simplify_outlines(shapes: Array, junctions: Array, tolerance: float) -> Array:
    """Simplify polygons that follow pixel edges. One that would vanish keeps its outline."""
    if not (tolerance and len(shapes)):
        return np.asarray(shapely.simplify(shapes, 0))
    rings, owners = shapely.get_rings(shapes, return_index=True)
    corners, ring_numbers = shapely.get_coordinates(shapely.segmentize(rings, 1), return_index=True)
    corners, keys = np.rint(corners), _keys(corners)
    is_junction, ends = np.isin(keys, junctions), np.cumsum(np.bincount(ring_numbers))
    arcs, arc_rings = [], []
    for number, (start, end) in enumerate(zip([0, *ends[:-1]], ends, strict=True)):
        own = _arcs(keys[start : end - 1], is_junction[start : end - 1])
        arcs += [arc + start for arc in own]
        arc_rings += [number] * len(own)
    lines = _simplify_arcs(arcs, corners, keys, tolerance)
    points, arc_numbers = shapely.get_coordinates(lines, return_index=True)
    simple_rings = shapely.linearrings(points, indices=np.array(arc_rings)[arc_numbers])
    simple = shapely.remove_repeated_points(shapely.polygons(simple_rings, indices=owners))
    is_invalid = ~shapely.is_valid(simple)  # two arcs have crossed, or have become one line
    simple[is_invalid] = [repair_crossings(shape) for shape in simple[is_invalid]]
    has_vanished = shapely.area(simple) == 0
    simple[has_vanished] = shapely.simplify(shapes[has_vanished], 0)
    return np.asarray(simple)


def _arcs(keys: Array, is_junction: Array) -> list[Array]:
    """Return the corner indexes of a ring's arcs. Without a junction, it starts at its least."""
    starts = np.flatnonzero(is_junction).tolist() or [int(keys.argmin())]
    ends = [*starts[1:], starts[0] + len(keys)]
    return [np.arange(a, b + 1) % len(keys) for a, b in zip(starts, ends, strict=True)]


def _simplify_arcs(arcs: list[Array], corners: Array, keys: Array, tolerance: float) -> Array:
    """Return each arc as a simplified line, which does not depend on the arc's direction."""
    is_reversed = np.array([(keys[a[0]], keys[a[1]]) > (keys[a[-1]], keys[a[-2]]) for a in arcs])
    directed = [arc[::-1] if flip else arc for arc, flip in zip(arcs, is_reversed, strict=True)]
    numbers = np.repeat(np.arange(len(arcs)), list(map(len, arcs)))
    lines = shapely.linestrings(corners[np.concatenate(directed)], indices=numbers)
    simple = shapely.simplify(lines, tolerance)
    # GEOS may move the start of a closed line, and a small one would shrink to a triangle.
    is_closed = shapely.is_closed(lines)
    simple[is_closed] = [_simplify_loop(line, tolerance) for line in lines[is_closed]]
    return np.where(is_reversed, shapely.reverse(simple), simple)


def _simplify_loop(loop: shapely.LineString, tolerance: float) -> shapely.LineString:
    """Simplify a closed line as two halves, which meet at the corner farthest from its start."""
    points = shapely.get_coordinates(loop)
    far = int(np.square(points - points[0]).sum(axis=1).argmax())
    halves = [shapely.LineString(points[: far + 1]), shapely.LineString(points[far:])]
    is_small = np.ptp(points, axis=0).min() <= 2 * tolerance
    simple = shapely.simplify(halves, 0 if is_small else tolerance)
    return shapely.LineString(shapely.get_coordinates(simple))


def _keys(corners: Array) -> Array:
    cols, rows = np.rint(corners).astype(np.int64).T
    return np.asarray(rows * KEY_FACTOR + cols)
