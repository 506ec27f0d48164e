"""Atomic writes, the folder lock and file fingerprints."""

import errno
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from .errors import DatasetError
from .files_in_use import IS_WINDOWS, FileInUseError, all_closed, move, remove_file

# The mapcv tool writes the same dataset format. Sharing its lock keeps each out of the other's way.
LOCK_NAME = ".mapcv.lock"
FINGERPRINT_BYTES = 65_536  # hashed at each end of a file
MAX_WINDOWS_FOLDER_LENGTH = 247  # unless long paths are enabled; a file may have 12 more
SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | getattr(os, "O_BINARY", 0)


def write_atomic(path: Path, content: bytes | str, *, durable: bool = False) -> None:
    """Replace a file atomically, unless it already holds `content`.

    With `durable`, the data is synced to disk first, so that it survives a power cut.
    """
    # A lone surrogate, as in a file name that is not UTF-8, becomes its JSON escape.
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    if path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data:
        return
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def write_unbuffered(path: str, data: bytes) -> None:
    """Write a file with few system calls, since each one releases and retakes the GIL."""
    descriptor, remaining = os.open(path, WRITE_FLAGS, 0o666), memoryview(data)
    try:
        while remaining:
            remaining = remaining[os.write(descriptor, remaining) :]
    finally:
        os.close(descriptor)


@contextmanager
def atomic_path(path: Path, sidecars: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds.

    `sidecars` are the endings of files that describe the old one, and are deleted with it.
    """
    if not path.parent.is_dir():
        path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.tmp")
    outdated = [Path(f"{path}{ending}") for ending in sidecars]
    remove_file(temporary)
    try:
        yield temporary
        with all_closed([path, *outdated]):
            for sidecar in outdated:
                remove_file(sidecar)
            move(temporary, path)
    except BaseException:
        remove_file(temporary)
        raise


def sqlite_read_only_uri(path: Path) -> str:
    """Return the URI that opens an SQLite file read-only."""
    # SQLite rejects `Path.as_uri()` for a Windows share, because that URI names a host.
    return f"file:{quote(bytes(path), safe='')}?mode=ro"


def match_case(path: Path) -> None:
    """Rename a folder whose name differs from `path` in case, where the disk ignores case."""
    if path.is_dir() and path.name not in (names := os.listdir(path.parent)):  # noqa: PTH208
        for name in names:
            if name.casefold() == path.name.casefold():
                move(path.with_name(name), path)


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def lock_folder(folder: Path, lock_name: str = LOCK_NAME) -> Iterator[None]:
    """Hold the folder's lock, and turn an OSError into a DatasetError."""
    try:
        (folder / lock_name).parent.mkdir(parents=True, exist_ok=True)
        with try_lock(folder / lock_name) as is_held:
            if not is_held:
                raise DatasetError(
                    f"Another run is writing to {folder}. Wait for it, or choose another folder."
                )
            yield
    except OSError as error:
        raise DatasetError(describe_disk_error(error, folder)) from error


@contextmanager
def lock_new_or_existing(folder: Path) -> Iterator[None]:
    """Hold an output folder's lock. If the folder is new and stays empty, remove it afterwards."""
    existed = folder.exists()
    try:
        with lock_folder(folder):
            yield
    finally:
        if not existed:
            remove_if_empty(folder)


def describe_disk_error(error: OSError, folder: Path) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return (
            f"The disk that holds {folder} is full. Free some space and run the same job "
            "again: what was finished is kept."
        )
    if isinstance(error, FileInUseError):
        return (
            f"{error.filename} is open in another program, or is being edited in QGIS. Close it, "
            "and try again: nothing was lost."
        )
    path = error.filename2 or error.filename or folder  # the target of a move, or the only file
    if _is_too_long_for_windows(error, path):
        return (
            f"{path} has {len(str(path))} characters, which is too long for Windows. Choose a "
            "folder with a shorter path, or have long paths enabled in Windows."
        )
    return (
        f"Cannot write {path}: {error.strerror or error}. "
        "Check the folder and its permissions, and that no other program holds the file."
    )


def _is_too_long_for_windows(error: OSError, path: object) -> bool:
    """Return whether a path's length explains an error. Windows says that it was not found."""
    is_refused = error.errno in (errno.ENOENT, errno.ENAMETOOLONG, errno.EIO)  # SQLite gives EIO
    return IS_WINDOWS and is_refused and len(str(path)) > MAX_WINDOWS_FOLDER_LENGTH


@contextmanager
def try_lock(path: Path) -> Iterator[bool]:
    """Try to take a lock against other processes and threads, and yield whether it is held."""
    try:
        with path.open("ab") as handle:
            is_held = _take_lock(handle, path)
            try:
                yield is_held
            finally:
                if is_held and sys.platform != "win32":
                    path.unlink(missing_ok=True)  # before unlocking, so no other run holds it
    finally:
        if sys.platform == "win32":
            with suppress(OSError):  # fails while another run has it open
                path.unlink()


def _take_lock(handle: IO[bytes], path: Path) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(handle.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have deleted the file between our open and our lock.
        return os.path.samestat(os.fstat(handle.fileno()), path.stat())
    except (BlockingIOError, PermissionError, FileNotFoundError):
        return False


def fingerprint(path: Path) -> dict[str, Any]:
    """Identify a file by its size, its mtime and a hash of its first and last bytes."""
    status = path.stat()
    with path.open("rb") as handle:
        digest = hashlib.sha256(handle.read(FINGERPRINT_BYTES))
        handle.seek(max(FINGERPRINT_BYTES, status.st_size - FINGERPRINT_BYTES))
        digest.update(handle.read())
    return {
        "kind": "file",
        "size": status.st_size,
        "mtime_ns": status.st_mtime_ns,
        "sha256_head_tail": digest.hexdigest(),
    }


def sha256(path: Path) -> str:
    return file_hash(path, "sha256")


def file_hash(path: Path, algorithm: str) -> str:
    digest = hashlib.new(algorithm)
    with path.open("rb") as handle:
        while block := handle.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def vector_sha256(path: Path) -> str:
    """Hash a vector file as the dataset format specifies: a Shapefile with its sidecar files."""
    if path.suffix.lower() != ".shp":
        return sha256(path)
    digest = hashlib.sha256(path.read_bytes())
    for suffix in SHAPEFILE_PARTS:
        part = path.with_suffix(suffix.upper() if path.suffix.isupper() else suffix)
        if part.exists():
            digest.update(suffix.encode() + part.read_bytes())
    return digest.hexdigest()


def format_size(size: float) -> str:
    for unit in ("kB", "MB", "GB"):
        size /= 1000
        if size < 1000:
            return f"{size:.1f} {unit}"
    return f"{size / 1000:,.1f} TB"


def safe_path(folder: Path, relative: str) -> Path:
    """Return `folder / relative`. Raise if a symbolic link leads it out of the folder."""
    path = folder / relative
    prefixes = accumulate(relative.split("/"), lambda start, part: f"{start}/{part}")
    has_link = any(os.path.islink(f"{folder}/{p}") for p in prefixes)  # noqa: PTH114 (faster)
    if has_link and not path.resolve().is_relative_to(folder.resolve()):
        raise DatasetError(
            f"{relative} is a link that leads out of {folder}. Replace it with the real file."
        )
    return path
