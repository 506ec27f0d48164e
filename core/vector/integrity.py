"""Detecting damaged vector files, which OGR would read partially without an error.

An interrupted copy is too short or, if its space was reserved first, ends in zeros.
"""

import json
import os
import re
import sqlite3
import struct
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from ..errors import InputError
from ..files import sqlite_read_only_uri

FileSet = dict[str, Path | zipfile.Path]  # the files that share a stem, by lower-case suffix
Check = Callable[[IO[bytes], int, FileSet], bool]  # takes a file and its size; True if intact

ZIP_SUFFIXES = (".zip", ".kmz", ".shz")
DATABASE_SUFFIXES = (".gpkg", ".sqlite")
GEOJSON_SUFFIXES = (".geojson", ".json")
SIDECARS = {".shp": (".shx", ".dbf"), ".tab": (".map", ".id", ".dat"), ".mif": (".mid",)}
SHX_HEADER_BYTES = 100
NO_GEOMETRY = re.compile(rb'"geometry"\s*:\s*null')


def require_intact(path: Path) -> None:
    """Raise an InputError if a file or one of its sidecar files is incomplete."""
    suffix = path.suffix.lower()
    with suppress(OSError):  # the reader reports the error
        if suffix in ZIP_SUFFIXES:
            _check_zip(path)
        elif suffix in DATABASE_SUFFIXES and not _is_intact_database(path):
            raise damaged_file_error(path.name)
        elif suffix == ".gdb":
            for table in path.glob("*.gdbtable"):
                pair: FileSet = {".gdbtable": table, ".gdbtablx": table.with_suffix(".gdbtablx")}
                _check_files(f"In {path.name}, {table.stem}", pair)
        else:
            _check_files(path.stem, _with_sidecars(path))
        if suffix in GEOJSON_SUFFIXES:
            _check_geojson_members(path)


def damaged_file_error(name: str) -> InputError:
    return InputError(
        f"{name} cannot be read: it is truncated or damaged, probably by an interrupted copy or "
        "download. Copy it again."
    )


def _with_sidecars(path: Path) -> FileSet:
    file_set: FileSet = {path.suffix.lower(): path}
    for suffix in SIDECARS.get(path.suffix.lower(), ()):
        for sidecar in (path.with_suffix(suffix.upper()), path.with_suffix(suffix)):
            if sidecar.is_file():
                file_set[suffix] = sidecar
    return file_set


def _check_files(stem: str, file_set: FileSet) -> None:
    for suffix, check in CHECKS.items():
        if suffix in file_set:
            with file_set[suffix].open("rb") as file:
                try:
                    is_intact = check(file, file.seek(0, os.SEEK_END), file_set)
                except struct.error:  # the header itself is truncated
                    is_intact = False
            if not is_intact:
                raise damaged_file_error(stem + suffix)


def _check_zip(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            by_stem = defaultdict[str, FileSet](dict)
            for name in archive.namelist():
                stem, _, extension = name.rpartition(".")
                by_stem[stem][f".{extension.lower()}"] = zipfile.Path(archive, name)
            for stem, file_set in by_stem.items():
                if file_set.keys() & SIDECARS and not stem.startswith("__MACOSX"):
                    _check_files(f"In {path.name}, {stem}", file_set)
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise damaged_file_error(path.name) from None
    except RuntimeError:
        return  # encrypted, or compressed in a way that only GDAL supports


def _bytes_at(file: IO[bytes], start: int, count: int = -1) -> bytes:
    file.seek(max(start, 0))
    return file.read(count)


def _is_intact_shx(file: IO[bytes], size: int, _: FileSet) -> bool:
    """Check the length in the header, in 16-bit words, and that the last record is not zeroed."""
    (word_count,) = struct.unpack(">I", _bytes_at(file, 24, 4))
    if not SHX_HEADER_BYTES <= 2 * word_count <= size:
        return False
    return 2 * word_count == SHX_HEADER_BYTES or any(_bytes_at(file, 2 * word_count - 8, 4))


def _is_intact_shp(file: IO[bytes], size: int, file_set: FileSet) -> bool:
    """Check that the last record fits in the file and starts with a record header."""
    if ".shx" not in file_set:
        return True
    with file_set[".shx"].open("rb") as index:
        (word_count,) = struct.unpack(">I", _bytes_at(index, 24, 4))
        records = _bytes_at(index, SHX_HEADER_BYTES, (2 * word_count - SHX_HEADER_BYTES) // 8 * 8)
    if not records:
        return True
    start, length = max(struct.iter_unpack(">II", records))
    return 2 * (start + length) + 8 <= size and any(_bytes_at(file, 2 * start, 8))


def _is_intact_dbf(file: IO[bytes], size: int, _: FileSet) -> bool:
    """Check that all records fit in the file, and that the last is not zeroed."""
    count, header_size, row_size = struct.unpack("<IHH", _bytes_at(file, 4, 8))
    end = header_size + count * row_size
    return 0 < end <= size and (not count or any(_bytes_at(file, end - row_size, row_size)))


def _is_intact_mapinfo(file: IO[bytes], size: int, file_set: FileSet) -> bool:
    """Check that the file has whole 512-byte blocks, and that its last object is not zeroed."""
    if ".id" not in file_set:
        return True
    with file_set[".id"].open("rb") as index:
        last = max((start for (start,) in struct.iter_unpack("<i", index.read())), default=0)
    return size % 512 == 0 and (not last or any(_bytes_at(file, last, 1)))


def _is_intact_gdbtable(file: IO[bytes], _size: int, file_set: FileSet) -> bool:
    """Check that the last row starts with its length."""
    with file_set[".gdbtablx"].open("rb") as index:
        _, blocks, _, width = struct.unpack("<4I", index.read(16))
        offsets = index.read(blocks * 1024 * width) if width in (4, 5, 6) else b""
    rows = range(0, len(offsets), width or 1)
    last_offset = max((int.from_bytes(offsets[i : i + width], "little") for i in rows), default=0)
    return not last_offset or any(_bytes_at(file, last_offset, 4))


def _is_intact_text(file: IO[bytes], size: int, _: FileSet) -> bool:
    """Check that the file does not end in zero bytes."""
    return _bytes_at(file, size - 4) != bytes(4)


def _is_intact_json_lines(file: IO[bytes], _size: int, _: FileSet) -> bool:
    last = _bytes_at(file, 0).rstrip().rpartition(b"\n")[2]
    try:
        json.loads(last.lstrip(b"\x1e") or b"{}")
    except ValueError:
        return b"\x1e" in _bytes_at(file, 0, 1) and last.strip() == b"}"  # a multi-line record
    return True


def _is_intact_csv(file: IO[bytes], size: int, file_set: FileSet) -> bool:
    """Check that a last row without a line break closes its quotes and has all its columns."""
    if not size or _bytes_at(file, size - 1) in b"\r\n":
        return True
    rows = re.sub(rb'"[^"]*"', b"", _bytes_at(file, 0)).splitlines() or [b""]
    separator = max((b",", b";", b"\t"), key=rows[0].count)
    is_complete = b'"' not in rows[-1] and rows[-1].count(separator) >= rows[0].count(separator)
    is_utf16 = _bytes_at(file, 0, 2) in (b"\xff\xfe", b"\xfe\xff")  # reported separately
    return (is_complete or is_utf16) and _is_intact_text(file, size, file_set)


CHECKS: dict[str, Check] = {
    ".shx": _is_intact_shx,
    ".shp": _is_intact_shp,
    ".dbf": _is_intact_dbf,
    ".map": _is_intact_mapinfo,
    ".dat": _is_intact_dbf,
    ".gdbtable": _is_intact_gdbtable,
    ".csv": _is_intact_csv,
    **dict.fromkeys((".geojsonl", ".geojsons"), _is_intact_json_lines),
    **dict.fromkeys((*GEOJSON_SUFFIXES, ".gml", ".kml", ".gpx", ".mif", ".mid"), _is_intact_text),
}


def _is_intact_database(path: Path) -> bool:
    """Check that the last page is not zeroed. SQLite detects only truncation on opening."""
    if path.with_name(f"{path.name}-wal").exists():
        return True  # it is open, and closing it here would drop this process's SQLite locks
    with path.open("rb") as file:
        page_size = int.from_bytes(_bytes_at(file, 16, 2), "big")
        page_size = page_size if page_size > 1 else 65_536  # SQLite stores 65,536 as 1
        if any(_bytes_at(file, file.seek(0, os.SEEK_END) - page_size)):
            return True
    try:  # a free page may also be all zeros
        with closing(sqlite3.connect(sqlite_read_only_uri(path), uri=True)) as database:
            return bool(database.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok")
    except sqlite3.OperationalError:
        return True  # locked, or made with an extension that is missing here
    except sqlite3.DatabaseError:
        return False


def _check_geojson_members(path: Path) -> None:
    """Raise if a FeatureCollection has members that are not Features, since OGR skips them."""
    text = path.read_bytes()
    with_geometry = text.count(b'"Feature"') - len(NO_GEOMETRY.findall(text))
    has_extra_geometry = text.count(b'"coordinates"') > with_geometry
    if not has_extra_geometry and text.count(b'"FeatureCollection"') < 2:
        return  # the counts look right, so skip the slow parse
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return
    is_collection = isinstance(document, dict) and document.get("type") == "FeatureCollection"
    members = document.get("features") if is_collection else None
    non_features = [
        number
        for number, member in enumerate(members if isinstance(members, list) else (), 1)
        if member and not (isinstance(member, dict) and member.get("type") == "Feature")
    ]
    if non_features:
        raise InputError(
            f'{path.name} has members of "features" without "type": "Feature" '
            f"({len(non_features):,}; the first is number {non_features[0]:,}). GDAL and QGIS skip "
            "those, so their area would be background. Make each a Feature, or remove it."
        )
