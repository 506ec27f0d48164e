"""Writing a single-table GeoPackage with sqlite3, and reading it back.

OGR is not used because its Python bindings differ inside and outside QGIS, and because it stamps
files with the time. This writer gives the same bytes for the same features everywhere.
"""

import errno
import sqlite3
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from .. import crs
from ..files import atomic_path, sqlite_read_only_uri
from ..grid import Array, Floats, batches

CUSTOM_SRS_ID = 100_000
MAX_VARIABLES = 6000 if sqlite3.sqlite_version_info >= (3, 32) else 999  # in one statement
LITTLE_ENDIAN_NO_ENVELOPE, HEADER_BYTES = 1, 8
FIXED_DATE = "1970-01-01T00:00:00.000Z"
LOG_ENDINGS = ("-wal", "-shm", "-journal")  # SQLite would apply an old file's log to the new one
# Large SQLite pages are faster to write, but would inflate a small file.
MANY_FEATURES, LARGE_PAGE_BYTES = 10_000, 32_768
CHANGE_COUNTER = struct.Struct(">24xI")  # in the SQLite header; every transaction adds one
SCHEMA = """
PRAGMA journal_mode = OFF;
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

Column = tuple[str, Sequence[Any]]  # SQL type and values


class Geometries(NamedTuple):
    wkb: Sequence[bytes]
    bounds: Floats  # (n, 4); NaN for an empty geometry

    @classmethod
    def from_shapes(cls, shapes: Array) -> "Geometries":
        return cls(to_wkb(shapes), shapely.bounds(shapes))


def write_geopackage(
    path: Path, shapes: Geometries, crs_name: str, columns: dict[str, Column], *, table: str = ""
) -> None:
    """Write features in one transaction, numbered from 1.

    The table is named after the file by default. Table and column names are not quoted.
    """
    fields = {name: sql_type for name, (sql_type, _) in columns.items()}
    is_large = len(shapes.wkb) >= MANY_FEATURES
    with new_geopackage(path, crs_name, fields, table or path.stem, is_large=is_large) as writer:
        writer.append(shapes, [values for _, values in columns.values()])


class GeoPackageWriter:
    """Appends features to the table of `new_geopackage`."""

    def __init__(
        self, database: sqlite3.Connection, table: str, srs_id: int, names: list[str]
    ) -> None:
        self._database, self._names = database, ["geom", *names]
        self._insert = f"INSERT INTO {table} ({', '.join(self._names)}) VALUES "  # nosec B608
        self._header = struct.pack("<2sBBi", b"GP", 0, LITTLE_ENDIAN_NO_ENVELOPE, srs_id)
        self.bounds: Array = np.full(4, np.nan)

    def append(self, shapes: Geometries, columns: Sequence[Sequence[Any]]) -> None:
        bounds = np.vstack([self.bounds, shapes.bounds])
        self.bounds = np.hstack([np.fmin.reduce(bounds[:, :2]), np.fmax.reduce(bounds[:, 2:])])
        placeholders = f"({', '.join('?' * len(self._names))})"
        rows = zip((self._header + item for item in shapes.wkb), *columns, strict=True)
        # `executemany` releases the GIL for every row, which is slow while other threads are busy.
        while batch := list(islice(rows, MAX_VARIABLES // len(self._names))):
            statement = self._insert + ", ".join([placeholders] * len(batch))
            self._database.execute(statement, [*chain(*batch)])


@contextmanager
def new_geopackage(
    path: Path,
    crs_name: str,
    fields: Mapping[str, str],
    table: str,
    geometry_type: str = "GEOMETRY",
    *,
    is_large: bool = False,
) -> Iterator[GeoPackageWriter]:
    """Yield the writer of a file that replaces `path` if the block succeeds.

    `fields` has the SQL type of each column, by name.
    """
    try:
        with (
            atomic_path(path, LOG_ENDINGS) as temporary,
            closing(sqlite3.connect(temporary)) as database,
        ):
            if is_large:
                database.execute(f"PRAGMA page_size = {LARGE_PAGE_BYTES}")
            database.executescript(SCHEMA)
            _add_crs(database, crs.WGS84)
            srs_id = _add_crs(database, crs_name)
            columns = "".join(f", {name} {sql_type}" for name, sql_type in fields.items())
            database.execute(
                f"CREATE TABLE {table} (fid INTEGER PRIMARY KEY, geom {geometry_type}{columns})"
            )
            yield (writer := GeoPackageWriter(database, table, srs_id, list(fields)))
            database.execute(
                "INSERT INTO gpkg_contents VALUES (?, 'features', ?, '', ?, ?, ?, ?, ?, ?)",
                (table, table, FIXED_DATE, *writer.bounds, srs_id),
            )
            database.execute(
                "INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', ?, ?, 0, 0)",
                (table, geometry_type, srs_id),
            )
            database.commit()
    except sqlite3.OperationalError as error:
        code = errno.ENOSPC if "full" in str(error) else errno.EIO
        raise OSError(code, str(error), str(path)) from error


def read_geopackage(path: Path, *columns: str) -> tuple[list[bytes], list[list[Any]]]:
    """Read the WKB and columns that `write_geopackage` wrote. An unreadable file gives no rows."""
    expressions = [f"substr(geom, {HEADER_BYTES + 1})", *columns]
    # The table and column names are our own constants.
    query = f"SELECT {', '.join(expressions)} FROM {path.stem} WHERE geom NOT NULL ORDER BY fid"  # nosec B608
    uri = f"{sqlite_read_only_uri(path)}&immutable=1"  # takes no lock, and leaves no side files
    try:
        with closing(sqlite3.connect(uri, uri=True)) as database:
            rows = database.execute(query).fetchall()
    except sqlite3.Error:
        rows = []
    wkb, *values = ([row[index] for row in rows] for index in range(len(expressions)))
    return wkb, values


def is_unmodified(path: Path) -> bool:
    """Return whether the file has had no transaction since `write_geopackage` wrote it."""
    size = CHANGE_COUNTER.size
    with path.open("rb") as file:
        return CHANGE_COUNTER.unpack(file.read(size).ljust(size)) == (1,)


def to_wkb(geometries: Array | Sequence[Any]) -> list[bytes]:
    """Return 2D little-endian WKB, which is the same on every machine."""
    parts = (shapely.to_wkb(p, output_dimension=2, byte_order=1) for p in batches(geometries))
    return [wkb for part in parts for wkb in part.tolist()]


def _add_crs(database: sqlite3.Connection, crs_name: str) -> int:
    """Register a CRS in the file, and return its `srs_id`."""
    parsed, name = crs.parse(crs_name), crs.canonical(crs_name)
    has_code = name.startswith("EPSG:")
    srs_id = int(name.removeprefix("EPSG:")) if has_code else CUSTOM_SRS_ID
    database.execute(
        "INSERT OR IGNORE INTO gpkg_spatial_ref_sys VALUES (?, ?, ?, ?, ?, NULL)",
        (parsed.name, srs_id, "EPSG" if has_code else "NONE", srs_id, crs.wkt(name)),
    )
    return srs_id
