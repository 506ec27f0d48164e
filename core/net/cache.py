"""The download cache on disk. It has a size limit, so any entry may be evicted at any time."""

import os
import re
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..errors import RecipeError, pluralize
from ..files import format_size, write_unbuffered

DEFAULT_MEGABYTES, DEFAULT_LIFETIME = 2000, 7 * 86_400  # the lifetime is in seconds
SUBFOLDERS = TILES, OSM, CHECKSUMS, SEARCHES = "tiles", "osm", "checksums", "searches"
PLATFORM_FOLDERS = {"win32": "~/AppData/Local", "darwin": "~/Library/Caches"}
TRIM_FRACTION = 0.1  # the cache is trimmed each time this fraction of the limit is written


class CachedFile(NamedTuple):
    expires: float  # stored as the file's mtime
    size: int
    path: str


def cache_folder() -> Path:
    if value := os.environ.get("PATCHMILL_CACHE"):
        return Path(value).expanduser() / "downloads"
    default = PLATFORM_FOLDERS.get(sys.platform, "~/.cache")
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or default).expanduser() / "patchmill" / "downloads"


def cache_limit() -> int:
    """Return the cache's size limit in bytes."""
    value = os.environ.get("PATCHMILL_CACHE_MB", str(DEFAULT_MEGABYTES)).strip()
    if not value.isdecimal():
        raise RecipeError(f"PATCHMILL_CACHE_MB must be a whole number, not '{value}'.")
    return int(value) * 1_000_000


def cache_lifetime(headers: Mapping[str, str]) -> float:
    """Return for how many seconds a response may be cached."""
    directives = headers.get("Cache-Control", "").lower()
    if re.search("no-(store|cache)", directives):
        return 0
    max_age = re.search(r"max-age=(\d{1,9})", directives)
    return int(max_age[1]) if max_age else DEFAULT_LIFETIME


def usage_lines() -> list[str]:
    """Describe the cache's size and limit for the user."""
    files = list(_cached_files(cache_folder()))
    size = format_size(sum(file.size for file in files))
    return [
        f"{pluralize(len(files), 'file')}, {size}, in {cache_folder()}",
        f"Tiles may take {format_size(cache_limit())}. PATCHMILL_CACHE_MB changes that.",
    ]


def clear_cache(*, only_expired: bool) -> None:
    folders = SUBFOLDERS if only_expired else ("",)
    for file in [file for name in folders for file in _cached_files(cache_folder() / name)]:
        if not only_expired or file.expires < time.time():
            _delete(file)


def _delete(file: CachedFile) -> None:
    with suppress(OSError):
        Path(file.path).unlink()
        Path(file.path).parent.rmdir()


def _cached_files(folder: Path) -> Iterator[CachedFile]:
    for parent, _, names in os.walk(folder):
        for path in (f"{parent}/{name}" for name in names):
            with suppress(OSError):
                status = os.stat(path)  # noqa: PTH116 (there may be very many)
                yield CachedFile(status.st_mtime, status.st_size, path)


def _write(path: str, data: bytes, seconds: float) -> None:
    """Write an entry that expires in `seconds`."""
    # A file counts as expired until its mtime is set, so a half-written one is never read.
    write_unbuffered(path, data)
    os.utime(path, (time.time(), time.time() + seconds))


class DiskCache:
    """The cached responses of one service. Errors in reading or writing are ignored."""

    def __init__(self, name: str, kind: str = TILES) -> None:
        self._root, self._limit = cache_folder() / kind, cache_limit()
        self._folder, self._lock = f"{self._root}/{name}", threading.Lock()
        self._bytes_until_trim = 0.0

    def get(self, key: str) -> bytes | None:
        with suppress(OSError), open(f"{self._folder}/{key}", "rb") as file:  # noqa: PTH123
            return file.read() if os.fstat(file.fileno()).st_mtime > time.time() else None
        return None

    def put(self, key: str, data: bytes, seconds: float) -> None:
        if not seconds or len(data) > self._limit * TRIM_FRACTION:
            return
        with self._lock:
            if self._bytes_until_trim < len(data):
                self._trim(self._limit * (1 - TRIM_FRACTION))
                self._bytes_until_trim = self._limit * TRIM_FRACTION
            self._bytes_until_trim -= len(data)
        path = f"{self._folder}/{key}"
        with suppress(OSError):
            try:
                _write(path, data, seconds)
            except FileNotFoundError:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                _write(path, data, seconds)

    def delete(self, key: str) -> None:
        with suppress(OSError):
            Path(self._folder, key).unlink()

    def _trim(self, budget: float) -> None:
        """Delete the files that expire first, until the rest fit in `budget` bytes."""
        for file in sorted(_cached_files(self._root), reverse=True):
            budget -= file.size
            if budget < 0:
                _delete(file)
