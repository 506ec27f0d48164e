"""A GeoPackage's layer, read from its table. OGR takes three times as long, and reads every field.

Whatever OGR would convert is left to it: curves, dates, booleans, views and CRSs without a code.
So is a file in write-ahead mode, beside which a reader would leave side files.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

LAYERS = """SELECT table_name, column_name, upper(organization) || ':' || organization_coordsys_id
    FROM gpkg_geometry_columns LEFT JOIN gpkg_spatial_ref_sys USING (srs_id)"""
FIELDS = "SELECT name, upper(type), pk FROM pragma_table_info(?)"
# WKB follows the header, whose flags tell how long an envelope it holds.
WKB = """substr({0}, CASE substr({0}, 4, 1)
    WHEN x'01' THEN 9 WHEN x'03' THEN 41 WHEN x'05' THEN 57 ELSE 1 END)"""
# Little-endian points, lines and polygons, also in parts or with heights.
PLAIN_STARTS = {
    b"\1" + (heights + kind).to_bytes(4, "little") for heights in (0, 1000) for kind in range(1, 7)
}
WRITE_AHEAD = b"\2"
CELL_TYPES = {"TEXT": str, "REAL": float, "DOUBLE": float}
CELL_TYPES |= dict.fromkeys(("TINYINT", "SMALLINT", "MEDIUMINT", "INT", "INTEGER"), int)


class Table(NamedTuple):
    crs: str
    ids: list[int]
    wkb: list[bytes | None]
    columns: dict[str, Sequence[Any]]  # every field; without cells if it was not asked for


def plain_table(path: Path, layer: str | None, fields: Sequence[str]) -> Table | None:
    try:
        with path.open("rb") as file:
            if file.read(19)[18:] == WRITE_AHEAD:
                return None
        with closing(sqlite3.connect(read_only_uri(path), uri=True)) as database:
            found = [row for row in database.execute(LAYERS) if layer in (None, row[0])]
            return _read(database, fields, *found[0]) if len(found) == 1 else None
    except (OSError, sqlite3.Error):
        return None


def read_only_uri(path: Path) -> str:
    """SQLite refuses `as_uri` of a Windows share, which names a host."""
    return f"file:{quote(bytes(path), safe='')}?mode=ro"


def columns_of(database: sqlite3.Connection, query: str) -> list[list[Any]]:
    rows = database.execute(query)
    cells, width = list(chain.from_iterable(rows)), len(rows.description)
    return [cells[place::width] for place in range(width)]


def _read(
    database: sqlite3.Connection, fields: Sequence[str], table: str, shape: str, crs: str | None
) -> Table | None:
    declared = database.execute(FIELDS, [table]).fetchall()
    keys = [name for name, own, is_key in declared if is_key and own == "INTEGER"]
    types = {name: CELL_TYPES.get(own.partition("(")[0]) for name, own, _ in declared}
    types = {name: own for name, own in types.items() if name not in (*keys, shape)}
    if len(keys) != 1 or not (crs and crs.startswith("EPSG:") and all(map(types.get, fields))):
        return None
    table, key, shape, *names = (
        '"' + n.replace('"', '""') + '"' for n in (table, *keys, shape, *fields)
    )
    wanted = ", ".join([key, WKB.format(shape), *names])
    ids, wkb, *cells = columns_of(database, f"SELECT {wanted} FROM {table} ORDER BY 1")  # nosec B608
    for column, own in zip((wkb, *cells), (bytes, *map(types.get, fields)), strict=True):
        if set(map(type, column)) - {own, type(None)}:  # SQLite lets any cell hold anything
            return None
    if not {item[:5] for item in wkb if item} <= PLAIN_STARTS:
        return None
    return Table(crs, ids, wkb, dict.fromkeys(types, ()) | dict(zip(fields, cells, strict=True)))
