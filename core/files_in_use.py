"""Moving and deleting files, which Windows refuses while any program has them open.

A virus scanner or a backup lets go in a moment, so each function here waits. If the file stays
open, it raises a FileInUseError that names it. Other systems never wait.
"""

import errno
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from pathlib import Path

IS_WINDOWS = sys.platform == "win32"
WAIT_SECONDS, POLL_SECONDS = 10.0, 0.05
SHARING_VIOLATION = 32  # Windows' error code

# Each closes this program's own handles on a file or in a folder, until its block ends. QGIS adds
# one for its layers. Any thread may call it.
closers: list[Callable[[Path], AbstractContextManager[object]]] = []


class FileInUseError(PermissionError):
    def __init__(self, path: Path) -> None:
        super().__init__(errno.EACCES, "It is open in another program", str(path))


def move(source: Path | str, target: Path | str) -> None:
    """Rename a file or a folder. A file replaces `target` atomically."""
    _change(partial(os.replace, source, target), target, source)


def remove_file(path: Path) -> None:
    """Delete a file, if it exists."""
    _change(partial(path.unlink, missing_ok=True), path)


def remove_tree(folder: Path) -> None:
    """Delete a folder, if it exists."""

    def remove() -> None:
        shutil.rmtree(folder, ignore_errors=True)  # all that can go
        if folder.exists():
            shutil.rmtree(folder)

    _change(remove, folder)


def discard_tree(folder: Path) -> None:
    """Delete as much as possible of a folder of temporary files."""
    with suppress(OSError):
        remove_tree(folder)


@contextmanager
def all_closed(paths: Iterable[Path]) -> Iterator[None]:
    """Wait until none of these files is open, before a block that must change all or none."""
    with ExitStack() as stack:
        for path in filter(_is_open, paths) if IS_WINDOWS else ():
            stack.enter_context(_own_handles_closed([path]))
            with suppress(FileNotFoundError):  # such as SQLite's log, which goes with its reader
                _retry(partial(os.rename, path, path), [path])
        yield


def _change(operation: Callable[[], object], *names: Path | str) -> None:
    try:
        operation()
    except OSError as error:
        if not _may_be_in_use(error):
            raise
        paths = list(map(Path, names))
        with _own_handles_closed(paths):
            _retry(operation, paths)


def _retry(operation: Callable[[], object], paths: list[Path]) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            operation()
            return
        except OSError as error:
            if not _may_be_in_use(error):
                raise
            if time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
                continue
            # Windows blames the folder or the new file, and says only that access is denied.
            candidates = chain(*(path.rglob("*") for path in paths), paths)
            if culprit := next(filter(_is_open, candidates), None):
                raise FileInUseError(culprit) from error
            raise


@contextmanager
def _own_handles_closed(paths: list[Path]) -> Iterator[None]:
    with ExitStack() as stack:
        for close in closers:
            for path in paths:
                stack.enter_context(close(path))
        yield


def _may_be_in_use(error: OSError) -> bool:
    # A deleted file stays in its folder until it is closed.
    return IS_WINDOWS and error.errno in (errno.EACCES, errno.ENOTEMPTY)


def _is_open(path: Path) -> bool:
    try:
        path.rename(path)  # changes nothing, but needs the same access as deleting
    except OSError as error:
        return getattr(error, "winerror", None) == SHARING_VIOLATION
    return False
