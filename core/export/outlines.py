"""Shapes for formats that know neither holes nor parts, and for those of oriented boxes."""

import numpy as np
import shapely

from ..errors import DatasetError
from ..grid import Floats
from ..labels.classes import BACKGROUND
from ..remedies import tool_name
from .job import Export
from .patches import BLANKED, ExportPatch
from .shapes import ONLY_BOXES, Shape


def object_classes(export: Export) -> dict[int, str]:
    return {number: name for number, name in export.classes.items() if number != BACKGROUND}


def polygon_shapes(export: Export, member: ExportPatch) -> list[Shape]:
    shapes = export.shapes(member)
    with member.site.named_errors():
        if any(shape.is_box for shape in shapes):
            raise DatasetError(
                f"{ONLY_BOXES} Make it again with "
                + tool_name("generate", "Dataset from a recipe")
                + ", or export the boxes as voc."
            )
    ignored = member.summary.get("class_pixels", {}).get(str(export.collection.ignore_index))
    export.count_loss(BLANKED, bool(ignored))
    # With all_touched, a feature that only touches a patch can have pixels in it.
    shown = [shape for shape in shapes if shape.polygon.area > 0]
    export.count_loss(
        "Objects left out for having no area in their patch", len(shapes) - len(shown)
    )
    return shown


def rings_without_holes(export: Export, shape: Shape) -> list[Floats]:
    """Return a closed ring for each part, in which bridges without width lead to the holes."""
    parts = list(map(shapely.geometry.polygon.orient, shapely.get_parts(shape.polygon)))
    has_holes = any(part.interiors for part in parts)
    export.count_loss("Objects whose holes are joined to the outline by a slit", has_holes)
    return [join_rings([np.array(r.coords) for r in (p.exterior, *p.interiors)]) for p in parts]


def join_rings(closed_rings: list[Floats]) -> Floats:
    """Join rings into one by the shortest bridges, each of which is walked there and back."""
    whole, *others = closed_rings
    if len(others) > 1:
        first = shapely.linestrings(whole)
        others.sort(key=lambda ring: first.distance(shapely.linestrings(ring)))
    for ring in others:
        bridge = shapely.shortest_line(shapely.linestrings(whole), shapely.linestrings(ring))
        start, end = shapely.get_coordinates(bridge)
        here, there = _vertex_after(whole, start), _vertex_after(ring, end)
        detour = [start, end, *ring[there:], *ring[1:there], end, start]
        whole = np.concatenate([whole[:here], detour, whole[here:]])
        whole = whole[np.append(True, np.diff(whole, axis=0).any(axis=1))]
    return whole


def oriented_box(shape: Shape) -> Floats:
    """Return the corners of the smallest rectangle, clockwise on screen from the top left."""
    box = shapely.geometry.polygon.orient(shape.polygon.minimum_rotated_rectangle)
    corners = np.array(box.exterior.coords[:4])
    return np.roll(corners, -int(corners.sum(axis=1).argmin()), axis=0)


def format_coordinates(points: Floats, decimals: int) -> str:
    return " ".join(f"{number:.{decimals}f}" for number in (points.round(decimals) + 0.0).flat)


def _vertex_after(ring: Floats, point: Floats) -> int:
    along = shapely.line_locate_point(shapely.linestrings(ring), shapely.points(point))
    ends = np.hypot(*np.diff(ring, axis=0).T).cumsum()
    return min(int(np.searchsorted(ends, along)) + 1, len(ring) - 1)
