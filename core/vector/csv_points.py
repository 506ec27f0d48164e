"""CSV files of points: finding the coordinate columns, as open options for GDAL's CSV driver."""

import codecs
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import InputError, join_names

# With these options, the driver recognises decimal commas as numbers.
DETECT_TYPES = {"AUTODETECT_TYPE": "YES", "AUTODETECT_SIZE_LIMIT": "0"}
WGS84 = "EPSG:4326"
NAME_PREFIX = r"(?:decimal|gps|dd|geo|point|wgs84|.*\W|.*_)?"
NAME_SUFFIX = r"(?:[\W_]*(?:dd|deg|degrees?|dec|decimal|wgs ?84|[enxym])\b)*[\W_]*"
# Names for the x and y columns, and the CRS that they imply.
COORDINATE_NAMES = (
    ("lon|lng|long|longitude|longitud|longitudine|länge|längengrad|laenge",
     "lat|latitude|latitud|latitudine|breite|breitengrad", WGS84),
    ("x|x_?coord|x[ _-]coordinate|easting|east|rechtswert",
     "y|y_?coord|y[ _-]coordinate|northing|north|hochwert", None),
)  # fmt: skip
# An open option is a comma-separated list in an unknown encoding, so a name's tail, from
# its first comma or non-ASCII character on, is replaced by a wildcard.
UNSAFE_TAIL = re.compile(r"[^ -+\--~].*", re.DOTALL)
NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?\s*", re.ASCII | re.IGNORECASE)
BLANK = re.compile(r"\s*(|-|n/?a|nan|null|none)\s*", re.IGNORECASE)


class PointColumns(NamedTuple):
    """How to read points from a CSV file's coordinate columns."""

    options: dict[str, str]  # GDAL's open options
    crs: str | None
    columns: tuple[str, ...] = ()


def require_plain_csv(path: Path) -> None:
    """Raise for the two Excel variants that GDAL cannot read: UTF-16, and a `sep=` line."""
    try:
        with path.open("rb") as file:
            start = file.read(8)
    except OSError:
        return  # the reader reports the error
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(
            f'{path.name} is in UTF-16 (Excel\'s "Unicode Text"), which GDAL cannot read. '
            'Save it as "CSV UTF-8".'
        )
    if start.removeprefix(codecs.BOM_UTF8).lower().startswith((b"sep=", b'"sep=')):
        raise InputError(
            f"{path.name} begins with a line sep=..., which only Excel supports. Delete that line, "
            "so that the first row names the columns. The separator is found without it."
        )


def find_point_columns(name: str, fields: Sequence[str]) -> PointColumns:
    """Find the coordinate columns of a file that has no WKT column."""
    for x_names, y_names, crs in COORDINATE_NAMES:
        x_fields, y_fields = _matching_fields(x_names, fields), _matching_fields(y_names, fields)
        if len(x_fields) == len(y_fields) == 1:
            x, y = (UNSAFE_TAIL.sub("*", column) for column in (*x_fields, *y_fields))
            return PointColumns(
                {"X_POSSIBLE_NAMES": x, "Y_POSSIBLE_NAMES": y}, crs, (*x_fields, *y_fields)
            )
        if x_fields and y_fields:
            raise InputError(
                f"{name} has several columns that may hold its coordinates: "
                f"{join_names(x_fields + y_fields)}. "
                "Rename the correct ones to longitude and latitude, or x and y."
            )
    raise InputError(
        f"{name} has no columns of coordinates. Its very first row must name the columns: "
        f"longitude and latitude, x and y, or WKT. That row has: {join_names(fields, 12)}."
    )


def validate_points(
    name: str, coordinates: Mapping[str, Sequence[Any]], wkb: Sequence[bytes | None]
) -> list[bytes | None]:
    """Return the points, with None where a coordinate is blank. Raise if one is not a number."""
    result = list(wkb)
    for column, values in coordinates.items():
        for row, value in enumerate("" if value is None else str(value) for value in values):
            if BLANK.fullmatch(value):
                result[row] = None  # GDAL reads a dash as 0
            elif not NUMBER.fullmatch(value):
                raise InputError(
                    f"{name} has '{value}' in '{column}', in row {row + 1:,} below the header. "
                    "That is not a number. Write a coordinate as a plain decimal number, without "
                    "a unit, and with a minus for west or south."
                )
    return result


def with_decimal_points(
    columns: Mapping[str, Sequence[Any]], numeric: Collection[str]
) -> dict[str, Sequence[Any]]:
    """Replace decimal commas. Values stay text, so that a code like 01 keeps its zero."""
    return {
        field: [v.replace(",", ".") if isinstance(v, str) else v for v in values]
        if field in numeric
        else values
        for field, values in columns.items()
    }


def _matching_fields(names: str, fields: Sequence[str]) -> list[str]:
    """Return the fields with one of these names, or else those that add a prefix or a unit."""
    for pattern in (f"(?:{names})", f"{NAME_PREFIX}(?:{names}){NAME_SUFFIX}"):
        if matches := [f for f in fields if re.fullmatch(pattern, f.strip(), re.IGNORECASE)]:
            return matches
    return []
