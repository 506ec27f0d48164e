"""Geometries with heights as flat ones. A 3D building becomes its footprint.

Merely dropping the heights would leave walls without area, and a floor that cancels the roof.
"""

import struct
from collections.abc import Sequence

import numpy as np
import shapely
from shapely import GeometryType

from ..grid import Array, Floats, batches

EWKB_Z_FLAG, ISO_Z_OFFSET = 0x80000000, 1000  # WKB's two ways to mark them
POINT, LINE, POLYGON, MULTIPOLYGON, POLYHEDRON, TIN, TRIANGLE = 1, 2, 3, 6, 15, 16, 17
POLYGON_EQUIVALENTS = {POLYHEDRON: MULTIPOLYGON, TIN: MULTIPOLYGON, TRIANGLE: POLYGON}
ONE_RING_STARTS = {  # with heights, and without
    b"".join(struct.pack("<BII", 1, kind + mark, 1) for kind in kinds): b"".join(
        struct.pack("<BII", 1, kind, 1) for kind in kinds
    )
    for kinds in ((POLYGON,), (MULTIPOLYGON, POLYGON))
    for mark in (EWKB_Z_FLAG, ISO_Z_OFFSET)
}
PLANE_TOLERANCE = 0.05  # in units of height
WALL_THINNESS = 1e-6  # a ring's area on the ground, as a share of its squared length


def flatten_wkb(wkb: Sequence[bytes | None]) -> list[bytes | None]:
    """Return little-endian WKB without heights. What GEOS cannot read stays as it is."""
    result = [item and _flat_ring(item) for item in wkb]
    is_left = [bool(item and not flat) for item, flat in zip(wkb, result, strict=True)]
    for index in batches(np.flatnonzero(is_left)):
        plain = np.array(
            [_meshes_as_polygons(wkb[place] or b"") for place in index.tolist()], object
        )
        with np.errstate(invalid="ignore"):
            shapes = shapely.from_wkb(plain, on_invalid="ignore")
        flat = shapely.force_2d(shapes)
        holes = shapely.get_num_interior_rings(shapely.get_geometry(shapes, 0))
        has_faces = shapely.has_z(shapes) & (shapely.get_num_geometries(shapes) + holes > 1)
        is_collection = shapely.get_type_id(shapes) == GeometryType.GEOMETRYCOLLECTION
        has_faces[has_faces] = ~shapely.is_valid(flat[has_faces])
        for place in np.flatnonzero(has_faces | (is_collection & shapely.has_z(shapes))).tolist():
            if (footprint := _footprint(shapes[place])) is not None:
                flat[place] = footprint
        for place, item in zip(index.tolist(), shapely.to_wkb(flat, byte_order=1), strict=True):
            result[place] = item or wkb[place]
    return result


def _flat_ring(wkb: bytes) -> bytes | None:
    """Flatten a polygon of one ring, as most are, without making an object of it."""
    flat = ONE_RING_STARTS.get(wkb[:9]) or ONE_RING_STARTS.get(wkb[:18])
    if flat is None or (len(wkb) - len(flat) - 4) % 24:
        return None
    points = np.frombuffer(wkb, "<f8", offset=len(flat) + 4).reshape(-1, 3)
    return flat + wkb[len(flat) : len(flat) + 4] + points[:, :2].tobytes()


def _meshes_as_polygons(wkb: bytes) -> bytes:
    """Mark triangles and their meshes as polygons, which WKB stores in the same way."""
    if _read_type(wkb, 0)[0] not in (*POLYGON_EQUIVALENTS, GeometryType.GEOMETRYCOLLECTION):
        return wkb
    data, at = bytearray(wkb), 0
    while at < len(data):
        kind, axes = _read_type(wkb, at)
        own = POLYGON_EQUIVALENTS.get(kind, kind)
        struct.pack_into("<I", data, at + 1, own | EWKB_Z_FLAG * (axes == 3))
        at += 5
        if own == POINT:
            at += 8 * axes
            continue
        lines = int(own == LINE)
        if own != LINE:  # a count of rings, or of the members that follow
            lines = struct.unpack_from("<I", wkb, at)[0] if own == POLYGON else 0
            at += 4
        for _ in range(lines):
            at += 4 + 8 * axes * struct.unpack_from("<I", wkb, at)[0]
    return bytes(data)


def _read_type(wkb: bytes, at: int) -> tuple[int, int]:
    """Return the type of the geometry that starts here, and its number of axes."""
    code = int.from_bytes(wkb[at + 1 : at + 5], "little")
    heights, kind = divmod(code & ~EWKB_Z_FLAG, ISO_Z_OFFSET)
    return kind, 3 if heights or code & EWKB_Z_FLAG else 2


def _footprint(shape: shapely.Geometry) -> shapely.Geometry | None:
    """Return the ground under a solid's faces; None for polygons that merely have heights."""
    faces = shapely.get_parts(shapely.get_parts(shape))
    if not len(faces) or (shapely.get_type_id(faces) != GeometryType.POLYGON).any():
        return None
    # A Shapefile tells holes by their direction, so OGR takes a floor for a hole in the roof.
    rings = shapely.get_rings(faces)
    points = [shapely.get_coordinates(ring, include_z=True) for ring in rings]
    everything = np.concatenate(points)
    if not np.isfinite(everything).all() or not np.ptp(everything[:, 2]):
        return None
    filled = shapely.force_2d(shapely.polygons(rings))
    is_upright = shapely.area(shapely.convex_hull(filled)) <= (
        WALL_THINNESS * shapely.length(filled) ** 2
    )
    has_walls = any(np.ptp(points[place][:, 2]) for place in np.flatnonzero(is_upright))
    if is_upright.all() or not (has_walls or all(_is_coplanar(own, own) for own in points)):
        return None
    lying = np.flatnonzero(~is_upright)
    return _union_faces(rings[lying], filled[lying], [points[place] for place in lying])


def _union_faces(rings: Array, filled: Array, points: Sequence[Floats]) -> shapely.Geometry:
    """A hole, such as a courtyard, lies inside a ring, in its plane, and runs the other way."""
    filled = shapely.buffer(shapely.make_valid(filled), 0)
    faces, is_ccw, is_hole = filled.copy(), shapely.is_ccw(rings), np.zeros(len(rings), bool)
    outer, inner = shapely.STRtree(filled).query(filled, "contains_properly")
    for pair in np.argsort(-shapely.area(filled[outer]), kind="stable"):
        shell, hole = outer[pair], inner[pair]
        is_opposed = is_ccw[shell] != is_ccw[hole] and not is_hole[shell]
        if is_opposed and _is_coplanar(points[hole], points[shell]):
            faces[shell], is_hole[hole] = faces[shell].difference(filled[hole]), True
    return shapely.union_all(faces[~is_hole])


def _is_coplanar(points: Floats, ring: Floats) -> bool:
    """Say whether points lie in the plane that fits a ring best."""
    middle = ring.mean(axis=0)
    ring, points = ring - middle, points - middle
    slopes = np.linalg.lstsq(ring[:, :2], ring[:, 2], rcond=None)[0]
    return bool(np.abs(points[:, :2] @ slopes - points[:, 2]).max() <= PLANE_TOLERANCE)
