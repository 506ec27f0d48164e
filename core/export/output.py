"""Write an export atomically, replacing nothing but an unmodified earlier export.

Each export contains a "receipt": a file of checksums, which reveals later edits.
"""

import errno
import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .. import files
from ..dataset.manifest import EXPORT_MARKER_NAME
from ..errors import DatasetError, join_names
from ..files_in_use import all_closed, discard_tree, move, remove_tree
from ..host import Host
from ..parallel.threads import map_with_progress

HEADING = "# Patchmill export: "  # the receipt's first line; `sha256sum -c` reads the rest
DRAFT, OLD, LOCK = ".patchmill-draft", ".patchmill-old", ".patchmill-lock"
# Caches that loaders and file managers create. They do not count as edits.
CACHE_FILE = re.compile(
    r"(.*/)?(\.DS_Store|Thumbs\.db|desktop\.ini|[^/]+\.aux\.xml)|labels/[^/]+\.cache"
)
CLOCK_SLACK_SECONDS = 2  # the resolution of FAT's timestamps
SAMPLED_FILES = 16  # whose sizes decide whether threads help with the checksums


@contextmanager
def atomic_folder(out: Path, format_name: str, host: Host) -> Iterator[Path]:
    """Yield an empty draft folder, which replaces `out` if the block succeeds."""
    # A mount point cannot be renamed, and renaming the working directory breaks the user's shell.
    in_place = out.is_dir() and (
        os.path.ismount(out) or out.samefile(Path.cwd()) or not os.access(out.parent, os.W_OK)
    )
    parent, prefix = (out, "") if in_place else (out.parent, f".{out.name}")
    draft, old = parent / f"{prefix}{DRAFT}", parent / f"{prefix}{OLD}"
    with _disk_errors(out):
        parent.mkdir(parents=True, exist_ok=True)
        with files.try_lock(parent / f"{prefix}{LOCK}") as has_lock:
            if not has_lock:
                raise DatasetError(f"Another export is writing to {out}. Wait for it.")
            if old.exists() and not out.exists():
                move(old, out)  # a run was killed between its two renames
            start_time = time.time() - CLOCK_SLACK_SECONDS
            _check_replaceable(out, format_name, host)
            try:
                remove_tree(draft)  # left by a killed run
                remove_tree(old)
                draft.mkdir()
                yield draft
                _write_receipt(draft, format_name, host)
                _check_replaceable(out, format_name, host, since=start_time)
                host.stop_if_cancelled()
                install = _replace_contents if in_place else _swap
                with all_closed(_paths_in(out)):
                    install(out, draft, old)
                discard_tree(old)
            finally:
                discard_tree(draft)


def write_signed_yaml(out: Path, text: str) -> None:
    """Write a YAML file whose first line is a checksum, by which a later export detects edits."""
    with _disk_errors(out):
        existing = out.read_bytes() if out.exists() else b""
        if existing and existing != _with_checksum(existing.partition(b"\n")[2]):
            raise DatasetError(
                f"{out} has been edited, or is not Patchmill's. Move it, or choose another name."
            )
        files.write_atomic(out, _with_checksum(text.encode()))


def write_file(path: Path, content: bytes | str) -> None:
    """Write a file in a draft folder, creating its parents if needed."""
    data = content.encode() if isinstance(content, str) else content
    try:
        files.write_unbuffered(str(path), data)
    except FileNotFoundError:
        path.parent.mkdir(parents=True, exist_ok=True)
        files.write_unbuffered(str(path), data)


def _with_checksum(body: bytes) -> bytes:
    return f"{HEADING}{hashlib.sha256(body).hexdigest()[:16]}\n".encode() + body


@contextmanager
def _disk_errors(out: Path) -> Iterator[None]:
    """Convert an OSError to a DatasetError."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DatasetError(
                f"The disk that holds {out} is full, so nothing was exported. Free some space."
            ) from error
        raise DatasetError(files.describe_disk_error(error, out)) from error


def _file_names(folder: Path) -> list[str]:
    """List the files in a folder recursively. A symbolic link counts as a file."""
    names = []
    for root, folders, file_names in os.walk(folder):
        folders[:] = [name for name in folders if name not in (DRAFT, OLD)]
        links = [name for name in folders if Path(root, name).is_symlink()]
        relative = Path(root).relative_to(folder).as_posix()
        names += [f"{relative}/{name}".removeprefix("./") for name in (*file_names, *links)]
    return sorted(name for name in names if name not in (EXPORT_MARKER_NAME, LOCK))


def _paths_in(folder: Path) -> Iterator[Path]:
    yield from (folder / name for name in (*_file_names(folder), EXPORT_MARKER_NAME))


def _digests(folder: Path, names: list[str], host: Host) -> Iterator[tuple[str, str]]:
    sizes = [(folder / name).stat().st_size for name in names[:: len(names) // SAMPLED_FILES + 1]]
    digests = map_with_progress(
        lambda name: files.sha256(folder / name),
        names,
        host,
        "files checked",
        item_bytes=sum(sizes) / (len(sizes) or 1),
    )
    return zip(names, digests, strict=True)


def _write_receipt(draft: Path, format_name: str, host: Host) -> None:
    lines = (f"{digest}  {name}\n" for name, digest in _digests(draft, _file_names(draft), host))
    write_file(draft / EXPORT_MARKER_NAME, f"{HEADING}{format_name}\n{''.join(lines)}")


def _check_replaceable(out: Path, format_name: str, host: Host, since: float | None = None) -> None:
    """Raise unless `out` is empty or is an unmodified export of this format.

    Files last modified before `since` were checked earlier, and are not hashed again.
    """
    if out.exists() and not out.is_dir():
        raise DatasetError(f"{out} is a file, but this export is a folder. Choose another name.")
    names, receipt = _file_names(out), out / EXPORT_MARKER_NAME
    text = receipt.read_bytes().decode(errors="replace") if receipt.is_file() else ""
    heading, *lines = text.split("\n")
    if heading == HEADING + format_name:
        names = [name for name in names if not CACHE_FILE.fullmatch(name)]
    elif set(names) - {".DS_Store", "Thumbs.db", "desktop.ini"}:
        raise DatasetError(
            f"{out} is not empty, and is not an earlier {format_name} export. Choose a new folder."
        )
    else:
        return
    stored_digests = {name: digest for digest, _, name in (line.partition("  ") for line in lines)}
    modified_names = [name for name in names if name not in stored_digests]
    if not modified_names:
        recent_names = [n for n in names if since is None or (out / n).stat().st_mtime >= since]
        modified_names = [
            n for n, digest in _digests(out, recent_names, host) if digest != stored_digests[n]
        ]
    if modified_names:
        raise DatasetError(
            f"{out} holds files that were added or changed after it was exported: "
            f"{join_names(modified_names, 5)}. Move them away, or choose a new folder."
        )


def _swap(out: Path, draft: Path, old: Path) -> None:
    """Rename `out` to `old` and `draft` to `out`, rolling back on failure."""
    if out.exists():
        move(out, old)
    try:
        move(draft, out)
    except OSError:
        if old.exists():
            move(old, out)
        raise


def _replace_contents(out: Path, draft: Path, old: Path) -> None:
    """Move the draft's files into `out`, which cannot be renamed itself.

    At every step the receipt covers all files in `out`, so a killed run can be repeated.
    """
    old.mkdir()
    for path in list(out.iterdir()):
        if path.name not in (DRAFT, OLD, LOCK, EXPORT_MARKER_NAME):
            move(path, old / path.name)
    move(draft / EXPORT_MARKER_NAME, out / EXPORT_MARKER_NAME)
    for path in list(draft.iterdir()):
        move(path, out / path.name)
