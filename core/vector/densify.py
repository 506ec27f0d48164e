"""Adding vertices to long edges, which curve when they are reprojected."""

from collections.abc import Callable

import numpy as np
import shapely
from shapely import GeometryType

from ..grid import Array, Floats

BEND_THRESHOLD_PIXELS = 0.1  # an edge that bends less stays as it is, as in GDAL
TOLERANCE_PIXELS = 0.005  # how closely a subdivided edge follows its curve
THIRDS = np.array([1 / 3, 2 / 3])  # where a bend is measured; the midpoint would miss an S shape
MAX_PIECES, MAX_ROUNDS = 64, 3  # an edge that bends unevenly is divided again

# Takes edge indices and a fraction along each edge, and returns those points.
Interpolator = Callable[[Array, Floats], Floats]


class Paths:
    """The rings of polygons, or single lines, as one array of coordinates."""

    def __init__(self, shapes: Array) -> None:
        self._shapes = shapes
        self._are_lines = bool((shapely.get_dimensions(shapes) == 1).all())
        if self._are_lines:
            paths, shape_of_path = shapes, np.arange(len(shapes))
        else:
            parts, self._shape_of_part = shapely.get_parts(shapes, return_index=True)
            paths, self._part_of_path = shapely.get_rings(parts, return_index=True)
            shape_of_path = self._shape_of_part[self._part_of_path]
        # For each vertex: its coordinates, and the indexes of its path and of its geometry.
        self.xy, self.path_index = shapely.get_coordinates(paths, return_index=True)
        self.geometry_index = shape_of_path[self.path_index]
        self.edge_starts = np.flatnonzero(self.path_index[:-1] == self.path_index[1:])

    def with_vertices(self, xy: Floats, after: Array, new_vertices: Floats) -> Array:
        """Rebuild the shapes from `xy`, inserting `new_vertices` after the indexes `after`."""
        xy = np.insert(xy, after + 1, new_vertices, axis=0)
        path = np.insert(self.path_index, after + 1, self.path_index[after])
        if self._are_lines:
            return np.asarray(shapely.linestrings(xy, indices=path))
        non_empty, part = np.unique(self._part_of_path, return_inverse=True)  # without empty parts
        parts = shapely.polygons(shapely.linearrings(xy, indices=path), indices=part)
        shapes: Array = shapely.multipolygons(parts, indices=self._shape_of_part[non_empty])
        is_single = shapely.get_type_id(self._shapes) == GeometryType.POLYGON
        shapes[is_single] = shapely.get_geometry(shapes[is_single], 0)
        return shapes


def deviations(
    interpolate: Interpolator, edges: Array, low: Floats, high: Floats, ends: Floats
) -> Floats:
    """Return how far edge pieces deviate from their chords, or 0 where that is undefined.

    A piece runs from the fraction `low` to `high` of its edge. `ends` (n, 2, 2) has its end points.
    """
    fractions = low[:, None] + (high - low)[:, None] * THIRDS
    with np.errstate(all="ignore"):
        inner = interpolate(edges.repeat(2), fractions.ravel()).reshape(-1, 2, 2) - ends[:, :1]
        chord = (ends[:, 1] - ends[:, 0])[:, None]
        nearest = np.nan_to_num((inner * chord).sum(axis=2) / (chord**2).sum(axis=2)).clip(0, 1)
        distance = np.linalg.norm(inner - nearest[..., None] * chord, axis=2).max(axis=1)
    return np.where(np.isfinite(distance), distance, 0.0)


def subdivide(
    interpolate: Interpolator, edges: Array, ends: Floats, pixel_size: float
) -> tuple[Array, Floats]:
    """Return the edge index and position of the points that make edges follow their curves."""
    low, high = np.zeros(len(edges)), np.ones(len(edges))
    new_vertices: list[tuple[Array, Floats, Floats]] = [(edges[:0], low[:0], np.zeros((0, 2)))]
    for _ in range(MAX_ROUNDS):
        # Each piece's deviation, as a multiple of the tolerance.
        excess = deviations(interpolate, edges, low, high, ends) / (TOLERANCE_PIXELS * pixel_size)
        counts = np.where(excess > 1, np.ceil(1.2 * np.sqrt(excess)).clip(max=MAX_PIECES), 0)
        counts = counts.astype(int)
        if not counts.any():
            break
        parent = np.arange(len(edges)).repeat(counts)
        position = np.arange(len(parent)) - (counts.cumsum() - counts)[parent]
        span = ((high - low) / counts.clip(1))[parent]
        edges, low = edges[parent], low[parent] + position * span
        high, ends, is_new = low + span, ends[parent], position > 0
        points = interpolate(edges[is_new], low[is_new])
        ends[is_new, 0] = ends[np.flatnonzero(is_new) - 1, 1] = points
        new_vertices.append((edges[is_new], low[is_new], points))
    edges, fractions, points = map(np.concatenate, zip(*new_vertices, strict=True))
    order = np.lexsort((fractions, edges))
    order = order[np.isfinite(points[order]).all(axis=1)]
    return edges[order], points[order]
