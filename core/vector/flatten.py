"""Flattening 3D geometries. A 3D building becomes its footprint.

Just dropping Z would leave walls with no area, and a floor that cancels the roof.
"""

import struct
from collections.abc import Sequence

import numpy as np
import shapely
from shapely import GeometryType

from ..grid import Array, Floats, batches

EWKB_Z_FLAG, ISO_Z_OFFSET = 0x80000000, 1000  # the two WKB conventions for marking Z
POINT, LINE, POLYGON, MULTIPOLYGON, POLYHEDRON, TIN, TRIANGLE = 1, 2, 3, 6, 15, 16, 17
POLYGON_EQUIVALENTS = {POLYHEDRON: MULTIPOLYGON, TIN: MULTIPOLYGON, TRIANGLE: POLYGON}
HEADER = struct.Struct("<BII")  # byte order, type, and the number of rings or parts
# Maps the 3D WKB header of a single-ring polygon or multipolygon to its 2D header.
FLAT_HEADERS = {
    b"".join(HEADER.pack(1, kind + z, 1) for kind in kinds): b"".join(
        HEADER.pack(1, kind, 1) for kind in kinds
    )
    for kinds in ((POLYGON,), (MULTIPOLYGON, POLYGON))
    for z in (EWKB_Z_FLAG, ISO_Z_OFFSET)
}
PLANE_TOLERANCE = 0.05  # in Z units
MAX_WALL_AREA_RATIO = 1e-6  # a ring is a wall if its 2D area / length² is at most this


def flatten_wkb(wkb: Sequence[bytes | None]) -> list[bytes | None]:
    """Return 2D little-endian WKB. Geometries that GEOS cannot read are returned unchanged."""
    result = [item and _flatten_single_ring(item) for item in wkb]
    is_pending = [bool(item and not flat) for item, flat in zip(wkb, result, strict=True)]
    for index in batches(np.flatnonzero(is_pending)):
        readable = [_meshes_as_polygons(wkb[row] or b"") for row in index.tolist()]
        with np.errstate(invalid="ignore"):
            shapes = shapely.from_wkb(np.array(readable, object), on_invalid="ignore")
        flat = shapely.force_2d(shapes)
        holes = shapely.get_num_interior_rings(shapely.get_geometry(shapes, 0))
        may_be_solid = shapely.has_z(shapes) & (shapely.get_num_geometries(shapes) + holes > 1)
        is_collection = shapely.get_type_id(shapes) == GeometryType.GEOMETRYCOLLECTION
        may_be_solid[may_be_solid] = ~shapely.is_valid(flat[may_be_solid])
        for row in np.flatnonzero(may_be_solid | (is_collection & shapely.has_z(shapes))).tolist():
            if (footprint := _footprint(shapes[row])) is not None:
                flat[row] = footprint
        for row, item in zip(index.tolist(), shapely.to_wkb(flat, byte_order=1), strict=True):
            result[row] = item or wkb[row]
    return result


def _flatten_single_ring(wkb: bytes) -> bytes | None:
    """Flatten a single-ring polygon, the common case, without parsing it. Otherwise return None."""
    flat = FLAT_HEADERS.get(wkb[: HEADER.size]) or FLAT_HEADERS.get(wkb[: 2 * HEADER.size])
    if flat is None or (len(wkb) - len(flat) - 4) % 24:
        return None
    points = np.frombuffer(wkb, "<f8", offset=len(flat) + 4).reshape(-1, 3)
    return flat + wkb[len(flat) : len(flat) + 4] + points[:, :2].tobytes()


def _meshes_as_polygons(wkb: bytes) -> bytes:
    """Retype triangles, TINs and polyhedra as (multi)polygons, which have the same WKB layout."""
    if _read_type(wkb, 0)[0] not in (*POLYGON_EQUIVALENTS, GeometryType.GEOMETRYCOLLECTION):
        return wkb
    data, offset = bytearray(wkb), 0
    while offset < len(data):
        kind, axes = _read_type(wkb, offset)
        new_kind = POLYGON_EQUIVALENTS.get(kind, kind)
        struct.pack_into("<I", data, offset + 1, new_kind | (EWKB_Z_FLAG if axes == 3 else 0))
        offset += 5
        if new_kind == POINT:
            offset += 8 * axes
            continue
        line_count = 1
        if new_kind != LINE:  # a count of rings, or of the members that follow
            line_count = struct.unpack_from("<I", wkb, offset)[0] if new_kind == POLYGON else 0
            offset += 4
        for _ in range(line_count):
            offset += 4 + 8 * axes * struct.unpack_from("<I", wkb, offset)[0]
    return bytes(data)


def _read_type(wkb: bytes, offset: int) -> tuple[int, int]:
    """Return the type and the number of axes of the geometry at an offset."""
    code = int.from_bytes(wkb[offset + 1 : offset + 5], "little")
    iso_dimensions, kind = divmod(code & ~EWKB_Z_FLAG, ISO_Z_OFFSET)
    return kind, 3 if iso_dimensions or code & EWKB_Z_FLAG else 2


def _footprint(shape: shapely.Geometry) -> shapely.Geometry | None:
    """Return the footprint of a solid, or None if the shape is only polygons with Z values."""
    faces = shapely.get_parts(shapely.get_parts(shape))
    if not len(faces) or (shapely.get_type_id(faces) != GeometryType.POLYGON).any():
        return None
    # A Shapefile marks holes by winding order, so OGR reads a floor as a hole in the roof.
    rings = shapely.get_rings(faces)
    points = [shapely.get_coordinates(ring, include_z=True) for ring in rings]
    all_points = np.concatenate(points)
    if not np.isfinite(all_points).all() or not np.ptp(all_points[:, 2]):
        return None
    filled = shapely.force_2d(shapely.polygons(rings))
    hull_areas = shapely.area(shapely.convex_hull(filled))
    is_vertical = hull_areas <= MAX_WALL_AREA_RATIO * shapely.length(filled) ** 2
    has_walls = any(np.ptp(points[index][:, 2]) for index in np.flatnonzero(is_vertical))
    if is_vertical.all() or not (has_walls or all(_is_coplanar(ring, ring) for ring in points)):
        return None
    non_walls = np.flatnonzero(~is_vertical)  # roofs and floors
    return _union_faces(rings[non_walls], filled[non_walls], [points[index] for index in non_walls])


def _union_faces(rings: Array, filled: Array, points: Sequence[Floats]) -> shapely.Geometry:
    """Return the union of the faces, without their holes.

    A hole, such as a courtyard, lies inside another ring, in its plane, and winds the other way.
    """
    filled = shapely.buffer(shapely.make_valid(filled), 0)
    faces, is_ccw, is_hole = filled.copy(), shapely.is_ccw(rings), np.zeros(len(rings), bool)
    outer, inner = shapely.STRtree(filled).query(filled, "contains_properly")
    for pair in np.argsort(-shapely.area(filled[outer]), kind="stable"):
        shell, hole = outer[pair], inner[pair]
        is_reversed = is_ccw[shell] != is_ccw[hole] and not is_hole[shell]
        if is_reversed and _is_coplanar(points[hole], points[shell]):
            faces[shell], is_hole[hole] = faces[shell].difference(filled[hole]), True
    return shapely.union_all(faces[~is_hole])


def _is_coplanar(points: Floats, ring: Floats) -> bool:
    """Return whether points lie in the plane that best fits a ring."""
    middle = ring.mean(axis=0)
    ring, points = ring - middle, points - middle
    slopes = np.linalg.lstsq(ring[:, :2], ring[:, 2], rcond=None)[0]
    return bool(np.abs(points[:, :2] @ slopes - points[:, 2]).max() <= PLANE_TOLERANCE)
