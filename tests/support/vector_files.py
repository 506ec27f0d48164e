"""Vector files as other programs write them."""

import shutil
import struct
from itertools import accumulate, pairwise

import numpy as np
import shapely
from pyogrio import raw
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
    return [[a, b, (*b[:2], ground), (*a[:2], ground), a] for a, b in pairwise(roof)]


def floor(roof, ground=0):
    return [(x, y, ground) for x, y, _ in reversed(roof)]


def write_3d_shapefile(path, shape_type, buildings):
    """Each building is a list of (part type, points). The bytes follow Esri's description."""
    write_vectors(path, [box(0, 0, 1, 1)] * len(buildings), kind=["house"] * len(buildings))
    path.with_suffix(".prj").write_text(Crs(CRS).to_wkt("WKT1_ESRI"))
    records, index = b"", b""
    for number, parts in enumerate(buildings, 1):
        points = np.array([point for _, part in parts for point in part], "<f8")
        low, high = points.min(axis=0), points.max(axis=0)
        starts = [0, *accumulate(len(part) for _, part in parts)][:-1]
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


def _outer(rings):
    return [(OUTER_RING, points) for points in rings]


def _buildings():
    roof, yard, tower = ring(10, 10, 50, 40, 9), ring(20, 20, 30, 30, 9), ring(20, 20, 30, 30, 20)
    block, yard = box(10, 10, 50, 40), yard[::-1]
    (a, b, c, d, _), ridge = roof, ring(30, 10, 50, 40, 12)
    gables = [[a, b, ridge[1], ridge[0], a], [ridge[0], ridge[1], c, d, ridge[0]]]
    around = [point for corner in roof for point in (corner, (*corner[:2], 0))]
    with_yard = [(OUTER_RING, roof), (INNER_RING, yard), (OUTER_RING, floor(roof))]
    with_yard += [(INNER_RING, floor(yard)), *_outer(walls(roof) + walls(yard))]
    solids = {
        "box": (_outer([roof, *walls(roof), floor(roof)]), block),
        "floor first": (_outer([floor(roof), *walls(roof), roof]), block),
        "no walls": (_outer([roof, floor(roof)]), block),
        "gabled": (_outer([*gables, *walls(roof), floor(roof)]), block),
        "courtyard": (with_yard, block - box(20, 20, 30, 30)),
        "tower": (_outer([roof, *walls(roof), tower, *walls(tower, 9), floor(tower, 8)]), block),
    }
    return {
        f"{name} as {title}": (kind, *solid)
        for name, solid in solids.items()
        for title, kind in (("PolygonZ", POLYGON_Z), ("MultiPatch", MULTIPATCH))
    } | {
        "triangles": (
            MULTIPATCH,
            [(FAN, roof[:4]), (STRIP, around), (FAN, floor(roof)[:4])],
            block,
        ),
        "triangles and rings": (MULTIPATCH, [(STRIP, around), *_outer([roof, floor(roof)])], block),
    }


def _sheet(header, row, separator=",", line_end="\n", encoding="utf-8"):
    def content(points):
        rows = [row.format(*at, crop) for at, crop in zip(points, ("wheat", "rye"), strict=True)]
        text = line_end.join([header, *rows, ""])
        if separator != ",":
            text = text.replace(",", separator).replace(".", ",")
        return text.encode(encoding)

    return content


BUILDINGS = _buildings()  # the Shapefile's type, the parts, and the footprint
# Each takes the (lon, lat) of a wheat and a rye plot, and returns a CSV file's bytes.
SPREADSHEETS = {
    "plain": _sheet("lon,lat,crop", "{0},{1},{2}"),
    "Excel in Germany": _sheet("Länge,Breite,crop", "{0},{1},{2}", ";", "\r\n", "utf-8-sig"),
    "latitude first": _sheet("Latitude (°),crop,Longitude (°)", "{1},{2},{0}", "\t"),
    "quoted commas": lambda points: _sheet('"LNG","LAT",crop', '"{0}","{1}",{2}')(points).replace(
        b".", b","
    ),
    "GBIF": _sheet("decimalLatitude,decimalLongitude,crop,latin_name", "{1},{0},{2},Secale"),
    "also projected": _sheet("x,y,GPS_Long,GPS_Lat,crop,long_name", "1,2,{0},{1},{2},3"),
}
DAMAGE = [(".shp", part) for part in (".shp", ".shx", ".dbf")]
DAMAGE += [(".tab", ".map"), (".tab", ".dat"), (".mif", ".mif"), (".mif", ".mid")]
DAMAGE += [(x, x) for x in (".gpkg", ".sqlite", ".geojson", ".geojsonl", ".fgb", ".gml", ".kml")]
DAMAGE += [(".csv", ".csv"), (".zip", ".zip"), (".gdb", "a00000009.gdbtable")]
DRIVERS = {".tab": "MapInfo File", ".mif": "MapInfo File", ".kml": "KML", ".sqlite": "SQLite"}
DRIVERS |= {".gdb": "OpenFileGDB"}


def write_many(path):
    """Write 600 squares in the format of the suffix."""
    if path.suffix == ".zip":
        (folder := path.with_suffix("")).mkdir()
        write_many(folder / "a.shp")
        shutil.make_archive(folder, "zip", folder)
        return path
    squares = shapely.to_wkb([shapely.box(n / 1e3, 0, (n + 1) / 1e3, 1e-3) for n in range(600)])
    raw.write(
        str(path),
        squares,
        [np.full(600, "house", object)],
        ["kind"],
        crs="EPSG:4326",
        geometry_type="Polygon",
        driver=DRIVERS.get(path.suffix),
        layer_options={"GEOMETRY": "AS_WKT"} if path.suffix == ".csv" else None,
    )
    return path


def write_damaged(path, part, *, zeros):
    """Write 600 squares, and truncate or zero the second half of one of the files."""
    damaged = path / part if write_many(path).is_dir() else path.with_suffix(part)
    content = damaged.read_bytes()
    half = content[: len(content) // 2 + 3]
    if part == ".csv":  # a row that is cut in or after its last cell would look intact
        half = half[: half.rindex(b"))")]
    damaged.write_bytes(half.ljust(len(content) * zeros, b"\0"))
    return path
