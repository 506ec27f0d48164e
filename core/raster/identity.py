"""Identify rasters by their content, so that a copy compares equal and an edit does not.

A fingerprint is the dict that describes a raster in a dataset's manifest, and includes the file's
modification time. An identity is the fingerprint with a checksum in place of that time.
"""

import hashlib
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..formats.deflate import codec
from ..grid import Grid
from ..net.cache import CHECKSUMS, DiskCache, cache_folder
from ..parallel.threads import worker_count
from .source import Profile
from .warp import footprint

MAX_CHECKSUM_BYTES = 4_000_000_000  # larger rasters take too long to read, so their mtime is used
SECTION_BYTES, BLOCK_BYTES = 1 << 25, 1 << 20
MTIME_RESOLUTION_SECONDS = 2  # on some file systems, writes this close share an mtime
CACHE_SECONDS = 90 * 86_400


def identity(profile: Profile, margin: int = 0) -> Any:
    """Return a value that stays equal between runs for as long as the source is unchanged."""
    if not any(profile.part_files):
        return profile.fingerprint
    parts = [part for part, _ in part_identities(profile, margin)]
    return [_without_mtimes(profile.fingerprint), parts]


def part_identities(profile: Profile, margin: int = 0) -> list[tuple[Any, Grid]]:
    """Return the identity and the native grid of each of a source's rasters.

    In a large mosaic, only the files within `margin` pixels of the source's grid are checksummed.
    """
    if not (profile.parts and any(profile.part_files)):
        return list(profile.parts or [(profile.fingerprint, profile.grid)])
    is_small = sum(map(_size, profile.part_files)) <= MAX_CHECKSUM_BYTES
    extent = profile.grid.crop(profile.grid.window.padded(margin))
    return [
        (
            file_identity(fingerprint, paths if is_small or footprint(grid, extent).area else ()),
            grid,
        )
        for (fingerprint, grid), paths in zip(profile.parts, profile.part_files, strict=True)
    ]


def file_identity(fingerprint: Any, paths: Sequence[Path]) -> Any:
    """Return one raster's identity. `paths` are the local files that it consists of."""
    try:
        is_small = _size(paths) <= MAX_CHECKSUM_BYTES
        versions = [_checksum(path) if is_small else path.stat().st_mtime_ns for path in paths]
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error
    return [_without_mtimes(fingerprint), versions]


def _without_mtimes(fingerprint: Any) -> Any:
    if not isinstance(fingerprint, dict):
        return fingerprint
    stripped = {key: value for key, value in fingerprint.items() if key != "mtime_ns"}
    if "files" in stripped:  # a mosaic
        stripped["files"] = list(map(_without_mtimes, stripped["files"]))
    return stripped


def _size(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths if path.exists())


def _checksum(path: Path) -> str:
    """Return a file's checksum, cached for as long as its size and times stay the same."""
    status = path.stat()
    if status.st_size <= BLOCK_BYTES:
        return _read_checksum(path, status.st_size)
    version = str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    key, cache = hashlib.sha256(repr(version).encode()).hexdigest(), _checksum_cache(cache_folder())
    if cached := cache.get(key):
        return cached.decode()
    is_mtime_reliable = abs(time.time() - status.st_mtime) > MTIME_RESOLUTION_SECONDS
    checksum = _read_checksum(path, status.st_size)
    cache.put(key, checksum.encode(), CACHE_SECONDS if is_mtime_reliable else 0)
    return checksum


@lru_cache(maxsize=1)
def _checksum_cache(_folder: Path) -> DiskCache:
    """Return a shared cache, because each new instance scans its folder on the first write."""
    return DiskCache("rasters", CHECKSUMS)


def _read_checksum(path: Path, size: int) -> str:
    """Compute a checksum from the CRC-32 of each section.

    CRC-32 is many times faster than SHA-256, and is enough to detect ordinary edits.
    """
    starts, section_crc = range(0, size, SECTION_BYTES), partial(_section_crc, path)
    if len(starts) > 1:
        with ThreadPoolExecutor(worker_count()) as pool:
            crcs = list(pool.map(section_crc, starts))
    else:
        crcs = list(map(section_crc, starts))
    return hashlib.sha256(repr((size, crcs)).encode()).hexdigest()


def _section_crc(path: Path, start: int) -> int:
    crc = 0
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        while block := file.read(min(BLOCK_BYTES, start + SECTION_BYTES - file.tell())):
            crc = codec.crc32(block, crc)
    return crc
