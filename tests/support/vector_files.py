"""Vector files as other programs write them."""

import struct
from itertools import accumulate

import numpy as np
from pyproj import CRS as Crs  # noqa: N811

from .inputs import CRS, box, write_vectors

POLYGON_Z, MULTIPATCH = 15, 31
STRIP, FAN, OUTER_RING, INNER_RING = range(4)


def ring(left, top, right, bottom, height):
    """A level ring, clockwise from above, with edges in pixels."""
    west, south, east, north = box(left, top, right, bottom).bounds
    corners = (west, south), (west, north), (east, north), (east, south), (west, south)
    return [(x, y, height) for x, y in corners]


def walls(roof, ground=0):
    return [
        [a, b, (*b[:2], ground), (*a[:2], ground), a] for a, b in zip(roof, roof[1:], strict=False)
    ]


def floor(roof, ground=0):
    return [(x, y, ground) for x, y, _ in reversed(roof)]


def write_3d_shapefile(path, shape_type, buildings):
    """Each building is a list of (part type, points). The bytes follow Esri's description."""
    write_vectors(path, [box(0, 0, 1, 1)] * len(buildings), kind=["house"] * len(buildings))
    path.with_suffix(".prj").write_text(Crs(CRS).to_wkt("WKT1_ESRI"))
    records, index = b"", b""
    for number, parts in enumerate(buildings, 1):
        points = np.array([point for _, own in parts for point in own], "<f8")
        low, high = points.min(axis=0), points.max(axis=0)
        starts = [0, *accumulate(len(own) for _, own in parts)][:-1]
        kinds = [kind for kind, _ in parts] if shape_type == MULTIPATCH else []
        body = struct.pack("<i4d2i", shape_type, *low[:2], *high[:2], len(parts), len(points))
        body += np.array(starts + kinds, "<i4").tobytes() + points[:, :2].tobytes()
        body += struct.pack("<2d", low[2], high[2]) + points[:, 2].tobytes()
        index += struct.pack(">2i", 50 + len(records) // 2, len(body) // 2)
        records += struct.pack(">2i", number, len(body) // 2) + body
    for suffix, content in ((".shp", records), (".shx", index)):
        header = struct.pack(">7i", 9994, 0, 0, 0, 0, 0, 50 + len(content) // 2)
        header += struct.pack("<2i8d", 1000, shape_type, *box(0, 0, 99, 99).bounds, 0, 99, 0, 0)
        path.with_suffix(suffix).write_bytes(header + content)
    return path
