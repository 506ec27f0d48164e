"""Refusing vector files of which OGR would read a part and say nothing.

A copy that was interrupted is too short or, where its space was reserved first, ends in zeros.
"""

import json
import os
import re
import sqlite3
import struct
import zipfile
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import IO

from ..errors import InputError
from ..formats.geopackage_layer import read_only_uri

Opener = Callable[[], IO[bytes]]
FileSet = dict[str, Opener]  # the files of one name, by their lower-case suffix
Check = Callable[[IO[bytes], int, FileSet], bool]  # of a file with its size: is it whole?

ZIPS = (".zip", ".kmz", ".shz")
DATABASES = (".gpkg", ".sqlite")
GEOJSON = (".geojson", ".json")
SIDECARS = {".shp": (".shx", ".dbf"), ".tab": (".map", ".id", ".dat"), ".mif": (".mid",)}
SHAPEFILE_HEADER = 100
NO_GEOMETRY = re.compile(rb'"geometry"\s*:\s*null')


def require_intact(path: Path) -> None:
    """Raise an InputError if a file, or one that belongs to it, shows that it is incomplete."""
    suffix = path.suffix.lower()
    with suppress(OSError):  # the reader says what is wrong
        if suffix in ZIPS:
            _check_zip(path)
        elif suffix in DATABASES and not _is_intact_database(path):
            raise damaged_file_error(path.name)
        elif suffix == ".gdb":
            for table in path.glob("*.gdbtable"):
                own = {ending: table.with_suffix(ending) for ending in (".gdbtable", ".gdbtablx")}
                _check_files(f"In {path.name}, {table.stem}", _openers(own))
        else:
            paths = {suffix: path} | {
                ending: other
                for ending in SIDECARS.get(suffix, ())
                for other in (path.with_suffix(ending.upper()), path.with_suffix(ending))
                if other.is_file()
            }
            _check_files(path.stem, _openers(paths))
        if suffix in GEOJSON:
            _require_features(path)


def damaged_file_error(name: str) -> InputError:
    return InputError(
        f"{name} cannot be read: it is cut short or damaged, as by a copy or download that did "
        "not finish. Copy it again."
    )


def _openers(paths: dict[str, Path]) -> FileSet:
    def opened(path: Path) -> IO[bytes]:
        return path.open("rb")

    return {suffix: partial(opened, path) for suffix, path in paths.items()}


def _check_files(stem: str, parts: FileSet) -> None:
    for suffix, check in CHECKS.items():
        if suffix in parts:
            with parts[suffix]() as file:
                try:
                    is_whole = check(file, file.seek(0, os.SEEK_END), parts)
                except struct.error:  # not even its header is there
                    is_whole = False
            if not is_whole:
                raise damaged_file_error(stem + suffix)


def _check_zip(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            by_stem: dict[str, FileSet] = {}
            for name in archive.namelist():
                stem, _, ending = name.rpartition(".")
                by_stem.setdefault(stem, {})[f".{ending.lower()}"] = partial(archive.open, name)
            for stem, parts in by_stem.items():
                if parts.keys() & SIDECARS and not stem.startswith("__MACOSX"):
                    _check_files(f"In {path.name}, {stem}", parts)
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise damaged_file_error(path.name) from None
    except RuntimeError:
        return  # a password, or a compression that only GDAL knows


def _bytes_at(file: IO[bytes], start: int, count: int = -1) -> bytes:
    file.seek(max(start, 0))
    return file.read(count)


def _is_intact_shx(file: IO[bytes], size: int, _: FileSet) -> bool:
    (words,) = struct.unpack(">I", _bytes_at(file, 24, 4))
    if not SHAPEFILE_HEADER <= 2 * words <= size:
        return False
    return 2 * words == SHAPEFILE_HEADER or any(_bytes_at(file, 2 * words - 8, 4))


def _is_intact_shp(file: IO[bytes], size: int, parts: FileSet) -> bool:
    """The record that lies last must fit, and begin with its number and length."""
    if ".shx" not in parts:
        return True
    with parts[".shx"]() as index:
        (words,) = struct.unpack(">I", _bytes_at(index, 24, 4))
        records = _bytes_at(index, SHAPEFILE_HEADER, (2 * words - SHAPEFILE_HEADER) // 8 * 8)
    if not records:
        return True
    start, length = max(struct.iter_unpack(">II", records))
    return 2 * (start + length) + 8 <= size and any(_bytes_at(file, 2 * start, 8))


def _is_intact_dbf(file: IO[bytes], size: int, _: FileSet) -> bool:
    count, header, length = struct.unpack("<IHH", _bytes_at(file, 4, 8))
    end = header + count * length
    return 0 < end <= size and (not count or any(_bytes_at(file, end - length, length)))


def _is_intact_mapinfo(file: IO[bytes], size: int, parts: FileSet) -> bool:
    if ".id" not in parts:
        return True
    with parts[".id"]() as index:
        last = max((start for (start,) in struct.iter_unpack("<i", index.read())), default=0)
    return size % 512 == 0 and (not last or any(_bytes_at(file, last, 1)))


def _is_intact_gdbtable(file: IO[bytes], _size: int, parts: FileSet) -> bool:
    """The row that lies last must begin with its length."""
    with parts[".gdbtablx"]() as index:
        _, blocks, _, width = struct.unpack("<4I", index.read(16))
        places = index.read(blocks * 1024 * width) if width in (4, 5, 6) else b""
    rows = range(0, len(places), width or 1)
    last = max((int.from_bytes(places[at : at + width], "little") for at in rows), default=0)
    return not last or any(_bytes_at(file, last, 4))


def _is_intact_text(file: IO[bytes], size: int, _: FileSet) -> bool:
    return _bytes_at(file, size - 4) != bytes(4)


def _is_intact_json_lines(file: IO[bytes], _size: int, _: FileSet) -> bool:
    last = _bytes_at(file, 0).rstrip().rpartition(b"\n")[2]
    try:
        json.loads(last.lstrip(b"\x1e") or b"{}")
    except ValueError:
        return b"\x1e" in _bytes_at(file, 0, 1) and last.strip() == b"}"  # spread over lines
    return True


def _is_intact_csv(file: IO[bytes], size: int, parts: FileSet) -> bool:
    """A last row without a line break must close its quotes, and have all its cells."""
    if not size or _bytes_at(file, size - 1) in b"\r\n":
        return True
    rows = re.sub(rb'"[^"]*"', b"", _bytes_at(file, 0)).splitlines() or [b""]
    separator = max((b",", b";", b"\t"), key=rows[0].count)
    is_full = b'"' not in rows[-1] and rows[-1].count(separator) >= rows[0].count(separator)
    is_utf16 = _bytes_at(file, 0, 2) in (b"\xff\xfe", b"\xfe\xff")  # which has its own message
    return (is_full or is_utf16) and _is_intact_text(file, size, parts)


CHECKS: dict[str, Check] = {
    ".shx": _is_intact_shx,
    ".shp": _is_intact_shp,
    ".dbf": _is_intact_dbf,
    ".map": _is_intact_mapinfo,
    ".dat": _is_intact_dbf,
    ".gdbtable": _is_intact_gdbtable,
    ".csv": _is_intact_csv,
    **dict.fromkeys((".geojsonl", ".geojsons"), _is_intact_json_lines),
    **dict.fromkeys((*GEOJSON, ".gml", ".kml", ".gpx", ".mif", ".mid"), _is_intact_text),
}


def _is_intact_database(path: Path) -> bool:
    """SQLite notices a short file itself, but a page of zeros only when it needs that page."""
    if path.with_name(f"{path.name}-wal").exists():
        return True  # it is being edited, and closing the file would release this process's locks
    with path.open("rb") as file:
        page = int.from_bytes(_bytes_at(file, 16, 2), "big") or 1
        page = 1 << 16 if page == 1 else page
        if any(_bytes_at(file, file.seek(0, os.SEEK_END) - page)):
            return True
    try:  # a page that is free can be empty too
        with closing(sqlite3.connect(read_only_uri(path), uri=True)) as database:
            return bool(database.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok")
    except sqlite3.OperationalError:
        return True  # locked, or made with an extension that is missing here
    except sqlite3.DatabaseError:
        return False


def _require_features(path: Path) -> None:
    """OGR passes over the members of a FeatureCollection that are not marked as features."""
    text = path.read_bytes()
    with_geometry = text.count(b'"Feature"') - len(NO_GEOMETRY.findall(text))
    if text.count(b'"coordinates"') <= with_geometry and text.count(b'"FeatureCollection"') < 2:
        return  # parsing would take as long as reading the features
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError):
        return
    is_collection = isinstance(whole, dict) and whole.get("type") == "FeatureCollection"
    members = whole.get("features") if is_collection else None
    strays = [
        number
        for number, member in enumerate(members if isinstance(members, list) else (), 1)
        if member and not (isinstance(member, dict) and member.get("type") == "Feature")
    ]
    if strays:
        raise InputError(
            f'{path.name} has members of "features" without "type": "Feature" ({len(strays):,}; '
            f"the first is number {strays[0]:,}). GDAL and QGIS skip those, so their ground "
            "would be background. Make each a Feature, or remove it."
        )
