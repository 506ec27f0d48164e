"""A one-table GeoPackage, written through sqlite3.

OGR's Python binding differs inside and outside QGIS, and stamps files with the time; this
gives the same bytes for the same features, anywhere.
"""

import errno
import sqlite3
import struct
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from .. import crs
from ..files import atomic_path
from ..grid import Array, Floats, batches
from .geopackage_layer import columns_of, read_only_uri

CUSTOM_SRS_ID = 100_000
MAX_VARIABLES = 6000 if sqlite3.sqlite_version_info >= (3, 32) else 999  # in one statement
LITTLE_ENDIAN_NO_ENVELOPE, HEADER_BYTES = 1, 8
NO_DATE = "1970-01-01T00:00:00.000Z"
# SQLite writes large pages of its own more quickly, but they would swell a small file.
MANY_FEATURES, LARGE_PAGE_BYTES = 10_000, 32_768
TRANSACTION_COUNT = struct.Struct(">24xI")  # in SQLite's header
ALL_ROWS = slice(0, sys.maxsize)
SCHEMA = """
PRAGMA main.journal_mode = OFF;
PRAGMA synchronous = OFF;
BEGIN;
PRAGMA application_id = 0x47504B47;
PRAGMA user_version = 10200;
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
        return cls(to_wkb(shapes), shapely.bounds(shapes))


class Rows(NamedTuple):
    wkb: Sequence[bytes]
    columns: list[Sequence[Any]]  # the cells of each field


class Layer(NamedTuple):
    table: str
    crs: str
    fields: dict[str, str]  # their SQL types
    bounds: Floats  # of each feature
    description: str = ""


def write_geopackage(
    path: Path, shapes: Geometries, crs_name: str, columns: dict[str, Column], *, table: str = ""
) -> None:
    """Number the features from 1. The table's default is the stem. Names are not quoted."""
    fields = {name: sql_type for name, (sql_type, _) in columns.items()}
    rows = Rows(shapes.wkb, [cells for _, cells in columns.values()])
    write_parts(path, Layer(table or path.stem, crs_name, fields, shapes.bounds), [rows])


def write_parts(
    path: Path, layer: Layer, parts: Iterable[Rows | slice], earlier: Path | None = None
) -> None:
    """A slice stands for rows of `earlier`, a file written here with the same table and fields."""
    table, names = layer.table, ", ".join(["geom", *layer.fields])
    try:
        with (
            atomic_path(path.absolute()) as draft,
            closing(sqlite3.connect(draft, uri=True)) as database,
        ):
            if len(layer.bounds) >= MANY_FEATURES:
                database.execute(f"PRAGMA page_size = {LARGE_PAGE_BYTES}")
            if earlier:
                database.execute("ATTACH ? AS earlier", [_address(earlier)])
            database.executescript(SCHEMA)
            _add_crs(database, crs.WGS84)
            _add_table(database, layer, srs_id := _add_crs(database, layer.crs))
            start = f"INSERT INTO main.{table} ({names}) "
            for part in parts:
                if isinstance(part, slice):
                    database.execute(start + _selection(names, f"earlier.{table}", part))
                else:
                    _insert(database, start, part, srs_id)
            database.commit()
    except sqlite3.OperationalError as error:
        code = errno.ENOSPC if "full" in str(error) else errno.EIO
        raise OSError(code, str(error), str(path)) from error


def read_geopackage(
    path: Path, *columns: str, rows: slice = ALL_ROWS
) -> tuple[list[bytes], list[list[Any]]]:
    """Return the WKB and some columns of a file written here; no rows if it is not one."""
    wanted = ", ".join([f"substr(geom, {HEADER_BYTES + 1})", *columns])
    found = _read(path, _selection(wanted, path.stem, rows))
    wkb, *cells = found or [[] for _ in range(1 + len(columns))]
    return wkb, cells


def is_as_written(path: Path, description: str) -> bool:
    """Say whether a file has this description, and has had no transaction but our single one."""
    descriptions = _read(path, "SELECT description FROM gpkg_contents")
    return descriptions == [[description]] and is_unmodified(path)


def is_unmodified(path: Path) -> bool:
    """Say whether a file has had no transaction but the one that wrote it here."""
    size = TRANSACTION_COUNT.size
    with path.open("rb") as file:
        return TRANSACTION_COUNT.unpack(file.read(size).ljust(size)) == (1,)


def to_wkb(geometries: Array | Sequence[Any]) -> list[bytes]:
    """Return WKB in two dimensions, the same on every machine."""
    parts = (shapely.to_wkb(p, output_dimension=2, byte_order=1) for p in batches(geometries))
    return [wkb for part in parts for wkb in part.tolist()]


def _address(path: Path) -> str:
    return f"{read_only_uri(path)}&immutable=1"


def _selection(cells: str, table: str, rows: slice) -> str:
    """The names of tables and columns are our own constants."""
    within = f"fid > {rows.start} AND fid <= {rows.stop} AND geom NOT NULL"
    return f"SELECT {cells} FROM {table} WHERE {within} ORDER BY fid"  # nosec B608


def _read(path: Path, query: str) -> list[list[Any]]:
    try:
        with closing(sqlite3.connect(_address(path), uri=True)) as database:
            return columns_of(database, query)
    except sqlite3.Error:
        return []


def _add_crs(database: sqlite3.Connection, crs_name: str) -> int:
    parsed, name = crs.parse(crs_name), crs.canonical(crs_name)
    has_code = name.startswith("EPSG:")
    number = int(name.removeprefix("EPSG:")) if has_code else CUSTOM_SRS_ID
    database.execute(
        "INSERT OR IGNORE INTO gpkg_spatial_ref_sys VALUES (?, ?, ?, ?, ?, NULL)",
        (parsed.name, number, "EPSG" if has_code else "NONE", number, crs.wkt(name)),
    )
    return number


def _add_table(database: sqlite3.Connection, layer: Layer, srs_id: int) -> None:
    table, (low, high) = layer.table, np.split(layer.bounds.T.copy(), 2)
    bounds = *np.fmin.reduce(low, 1, initial=np.nan), *np.fmax.reduce(high, 1, initial=np.nan)
    database.execute(
        "INSERT INTO gpkg_contents VALUES (?, 'features', ?, ?, ?, ?, ?, ?, ?, ?)",
        (table, table, layer.description, NO_DATE, *bounds, srs_id),
    )
    database.execute(
        "INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', 'GEOMETRY', ?, 0, 0)", (table, srs_id)
    )
    fields = "".join(f", {name} {sql_type}" for name, sql_type in layer.fields.items())
    database.execute(f"CREATE TABLE {table} (fid INTEGER PRIMARY KEY, geom GEOMETRY{fields})")


def _insert(database: sqlite3.Connection, start: str, rows: Rows, srs_id: int) -> None:
    header = bytearray(struct.pack("<2sBBi", b"GP", 0, LITTLE_ENDIAN_NO_ENVELOPE, srs_id))
    width, marks = 1 + len(rows.columns), f"(?{', ?' * len(rows.columns)})"
    # Each statement hands the interpreter lock over, so one takes many rows.
    for first in range(0, len(rows.wkb), step := MAX_VARIABLES // width):
        wkb = rows.wkb[first : first + step]
        flat: list[Any] = [None] * (width * len(wkb))
        flat[::width] = map(header.__add__, wkb)
        for place, cells in enumerate(rows.columns, 1):
            flat[place::width] = cells[first : first + step]
        database.execute(f"{start}VALUES {', '.join([marks] * len(wkb))}", flat)
