"""A one-table GeoPackage, written through sqlite3.

OGR's Python binding differs inside and outside QGIS, and stamps files with the time; this
gives the same bytes for the same features, anywhere.
"""

import errno
import sqlite3
import struct
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from .. import crs
from ..files import replacing
from ..geopackage_layer import columns_of
from ..grid import Array, Floats, batches

CUSTOM_SRS_ID = 100_000
MOST_VARIABLES = 6000 if sqlite3.sqlite_version_info >= (3, 32) else 999  # in one statement
LITTLE_ENDIAN_NO_ENVELOPE, HEADER_BYTES = 1, 8
SCHEMA = """
PRAGMA application_id = 0x47504B47;
PRAGMA user_version = 10200;
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE gpkg_spatial_ref_sys (
    srs_name TEXT NOT NULL, srs_id INTEGER NOT NULL PRIMARY KEY, organization TEXT NOT NULL,
    organization_coordsys_id INTEGER NOT NULL, definition TEXT NOT NULL, description TEXT);
CREATE TABLE gpkg_contents (
    table_name TEXT NOT NULL PRIMARY KEY, data_type TEXT NOT NULL, identifier TEXT UNIQUE,
    description TEXT DEFAULT '',
    last_change DATETIME NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ','now')),
    min_x DOUBLE, min_y DOUBLE, max_x DOUBLE, max_y DOUBLE,
    srs_id INTEGER REFERENCES gpkg_spatial_ref_sys(srs_id));
CREATE TABLE gpkg_geometry_columns (
    table_name TEXT NOT NULL REFERENCES gpkg_contents(table_name), column_name TEXT NOT NULL,
    geometry_type_name TEXT NOT NULL,
    srs_id INTEGER NOT NULL REFERENCES gpkg_spatial_ref_sys(srs_id),
    z TINYINT NOT NULL, m TINYINT NOT NULL, PRIMARY KEY (table_name, column_name));
INSERT INTO gpkg_spatial_ref_sys VALUES
    ('Undefined Cartesian', -1, 'NONE', -1, 'undefined', NULL),
    ('Undefined geographic', 0, 'NONE', 0, 'undefined', NULL);
"""

Column = tuple[str, Sequence[Any]]  # SQL type and cells


class Geometries(NamedTuple):
    wkb: Sequence[bytes]
    bounds: Floats  # (n, 4); NaN for one that is empty

    @classmethod
    def of(cls, shapes: Array) -> "Geometries":
        return cls(plain_wkb(shapes), shapely.bounds(shapes))


def write_geopackage(
    path: Path, shapes: Geometries, crs_name: str, columns: dict[str, Column], *, table: str = ""
) -> None:
    """Number the features from 1. The table's default is the stem. Names are not quoted."""
    try:
        with replacing(path) as draft, closing(sqlite3.connect(draft)) as database:
            database.executescript(SCHEMA)
            _add_crs(database, crs.WGS84)
            _add_table(database, table or path.stem, shapes, _add_crs(database, crs_name), columns)
            database.commit()
    except sqlite3.OperationalError as error:
        code = errno.ENOSPC if "full" in str(error) else errno.EIO
        raise OSError(code, str(error), str(path)) from error


def read_geopackage(path: Path, *columns: str) -> tuple[list[bytes], list[list[Any]]]:
    """Return the WKB and some columns of a file written here; no rows if it is not one."""
    wanted = ", ".join([f"substr(geom, {HEADER_BYTES + 1})", *columns])
    # The names of tables and columns are our own constants.
    query = f"SELECT {wanted} FROM {path.stem} ORDER BY fid"  # nosec B608
    try:
        with closing(
            sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)
        ) as database:
            wkb, *cells = columns_of(database, query)
    except sqlite3.Error:
        return [], [[] for _ in columns]
    return wkb, cells


def plain_wkb(geometries: Array | Sequence[Any]) -> list[bytes]:
    """Return WKB in two dimensions, the same on every machine."""
    parts = (shapely.to_wkb(p, output_dimension=2, byte_order=1) for p in batches(geometries))
    return [wkb for part in parts for wkb in part.tolist()]


def _add_crs(database: sqlite3.Connection, crs_name: str) -> int:
    parsed, name = crs.parse(crs_name), crs.canonical(crs_name)
    has_code = name.startswith("EPSG:")
    number = int(name.removeprefix("EPSG:")) if has_code else CUSTOM_SRS_ID
    database.execute(
        "INSERT OR IGNORE INTO gpkg_spatial_ref_sys VALUES (?, ?, ?, ?, ?, NULL)",
        (parsed.name, number, "EPSG" if has_code else "NONE", number, crs.wkt(name)),
    )
    return number


def _add_table(
    database: sqlite3.Connection,
    table: str,
    shapes: Geometries,
    srs_id: int,
    columns: dict[str, Column],
) -> None:
    low, high = np.split(shapes.bounds.T.copy(), 2)
    bounds = *np.fmin.reduce(low, 1, initial=np.nan), *np.fmax.reduce(high, 1, initial=np.nan)
    database.execute(
        "INSERT INTO gpkg_contents VALUES (?, 'features', ?, '', ?, ?, ?, ?, ?, ?)",
        (table, table, "1970-01-01T00:00:00.000Z", *bounds, srs_id),
    )
    database.execute(
        "INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', 'GEOMETRY', ?, 0, 0)", (table, srs_id)
    )
    fields = "".join(f", {name} {sql_type}" for name, (sql_type, _) in columns.items())
    database.execute(f"CREATE TABLE {table} (fid INTEGER PRIMARY KEY, geom GEOMETRY{fields})")
    header = bytearray(struct.pack("<2sBBi", b"GP", 0, LITTLE_ENDIAN_NO_ENVELOPE, srs_id))
    width, marks = 1 + len(columns), f"(NULL, ?{', ?' * len(columns)})"
    # Each statement hands the interpreter lock over, so one takes many rows.
    for start in range(0, len(shapes.wkb), step := MOST_VARIABLES // width):
        wkb = shapes.wkb[start : start + step]
        flat: list[Any] = [None] * (width * len(wkb))
        flat[::width] = map(header.__add__, wkb)
        for place, (_, cells) in enumerate(columns.values(), 1):
            flat[place::width] = cells[start : start + step]
        values = ", ".join([marks] * len(wkb))
        database.execute(f"INSERT INTO {table} VALUES {values}", flat)  # nosec B608
