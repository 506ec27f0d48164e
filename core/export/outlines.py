"""Object outlines for formats without holes or multipolygons, and oriented boxes."""

import numpy as np
import shapely

from ..errors import DatasetError
from ..grid import Floats
from ..remedies import tool_name
from .job import Export
from .patches import BLANKED, ExportPatch
from .shapes import ONLY_BOXES, Shape


def polygon_shapes(export: Export, patch: ExportPatch, shapes: list[Shape]) -> list[Shape]:
    """Return those of a patch's shapes that have an area. Raise if only their boxes are known."""
    if any(shape.is_box for shape in shapes):
        with patch.site.named_errors():
            advice = "Make it again with " + tool_name("generate", "Dataset from a recipe")
            raise DatasetError(f"{ONLY_BOXES} " + advice + ", or export the boxes as voc.")
    ignored_pixels = patch.summary.get("class_pixels", {}).get(str(export.collection.ignore_index))
    export.count_data_loss(BLANKED, bool(ignored_pixels))
    # With all_touched, a feature that only touches a patch can have pixels in it.
    with_area = [shape for shape in shapes if shape.polygon.area > 0]
    dropped_count = len(shapes) - len(with_area)
    export.count_data_loss("Objects left out for having no area in their patch", dropped_count)
    return with_area


def rings_without_holes(export: Export, shape: Shape) -> list[Floats]:
    """Return one closed ring per part, with each hole joined to it by a zero-width slit."""
    parts = map(shapely.geometry.polygon.orient, getattr(shape.polygon, "geoms", [shape.polygon]))
    rings_by_part = [(part.exterior, *part.interiors) for part in parts]
    has_holes = any(len(rings) > 1 for rings in rings_by_part)
    export.count_data_loss("Objects whose holes are joined to the outline by a slit", has_holes)
    return [join_rings(list(map(shapely.get_coordinates, rings))) for rings in rings_by_part]


def join_rings(closed_rings: list[Floats]) -> Floats:
    """Join closed rings into one, along the shortest line between each pair."""
    joined, *others = closed_rings
    if len(others) > 1:
        first = shapely.linestrings(joined)
        others.sort(key=lambda ring: first.distance(shapely.linestrings(ring)))
    for ring in others:
        bridge = shapely.shortest_line(shapely.linestrings(joined), shapely.linestrings(ring))
        start, end = shapely.get_coordinates(bridge)
        joined_at, ring_at = _vertex_after(joined, start), _vertex_after(ring, end)
        detour = [start, end, *ring[ring_at:], *ring[1:ring_at], end, start]
        joined = np.concatenate([joined[:joined_at], detour, joined[joined_at:]])
        joined = joined[np.append(True, np.diff(joined, axis=0).any(axis=1))]  # drop repeats
    return joined


def oriented_box(shape: Shape) -> Floats:
    """Return the corners of the minimum rotated rectangle, clockwise from the top left."""
    box = shapely.geometry.polygon.orient(shape.polygon.minimum_rotated_rectangle)
    corners = np.array(box.exterior.coords[:4])
    return np.roll(corners, -int(corners.sum(axis=1).argmin()), axis=0)


def format_coordinates(points: Floats, decimals: int) -> str:
    rounded = points.round(decimals) + 0.0  # turns -0.0 into 0.0
    return " ".join(f"{number:.{decimals}f}" for number in rounded.flat)


def _vertex_after(ring: Floats, point: Floats) -> int:
    """Return the index of the first vertex of a ring after a point on it."""
    distance = shapely.line_locate_point(shapely.linestrings(ring), shapely.points(point))
    segment_ends = np.hypot(*np.diff(ring, axis=0).T).cumsum()
    return min(int(np.searchsorted(segment_ends, distance)) + 1, len(ring) - 1)
