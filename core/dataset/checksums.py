"""SHA256SUMS, in the form that `sha256sum --check` reads.

A renewal never replaces a sum. A run first releases the files that it will write, which takes their
lines out, and afterwards adds every file without a line. So damage still shows after a renewal,
and a run that was killed leaves no wrong sum.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from .. import files
from ..formats.json_schema import SAFE_PATH
from ..host import Host
from ..parallel.threads import map_with_progress
from ..remedies import WRITE_CHECKSUMS
from .decisions import REVIEW_NAME
from .manifest import CARD_NAME, CHECKSUMS_NAME, MANIFEST_NAME, PATCH_NAME, Manifest

LINE = re.compile(r"([0-9a-fA-F]{64}) [ *](?:\./)?(.+)")
# Files that a run reads and writes back, so that damage to one would pass into its successor.
EDITED_IN_PLACE = (MANIFEST_NAME, REVIEW_NAME, "splits/")


def write_checksums(manifest: Manifest, host: Host, known: Mapping[str, str]) -> int:
    """List the patch files in order, then all others but hidden ones. Return how many.

    The caller holds the folder's lock. Files in `known` are listed with that sum, unread.
    """
    listed = [name for entry in manifest.entries for name in entry["files"].values()]
    present = {*_file_names(manifest.folder), *known}
    names = [name for name in dict.fromkeys([*listed, *sorted(present)]) if name in present]
    new = [name for name in names if name not in known]
    hashes = map_with_progress(lambda name: files.sha256(manifest.path(name)), new, host, "files")
    sums = {**known, **dict(zip(new, hashes, strict=True))}
    _save(manifest, {name: sums[name] for name in names})
    return len(names)


def invalidate_checksums(
    manifest: Manifest, rebuilt: Iterable[str] = (), if_intact: tuple[str, ...] = EDITED_IN_PLACE
) -> None:
    """Take out the sums of files that are about to be written or removed.

    `rebuilt` names files whose present content does not matter. A file whose name starts with one
    of `carried_over` is released only if it still matches its sum.
    """
    rebuilt = set(rebuilt)
    if (rebuilt or if_intact) and (sums := read_checksums(manifest)):
        checked = {name: sums[name] for name in sums if name.startswith(if_intact)}
        released = {*rebuilt, *(checked.keys() - _changed(manifest, checked))}
        _save(manifest, {name: sums[name] for name in sums if name not in released})


def refresh_checksums(manifest: Manifest) -> list[str]:
    """Add the sums that are lacking. Return the carried-over files that do not match theirs."""
    if not manifest.path(CHECKSUMS_NAME).is_file():
        return []
    sums = read_checksums(manifest)
    listed = {name for entry in manifest.entries for name in entry["files"].values()}
    for name in sums.keys() - listed:
        is_patch = PATCH_NAME.fullmatch(name.rpartition("/")[2].removesuffix(".aux.xml"))
        if is_patch and not manifest.path(name).exists():  # an update removed its patch
            del sums[name]
    write_checksums(manifest, Host(), sums)
    starts = (*EDITED_IN_PLACE, CARD_NAME)
    return _changed(manifest, {name: sums[name] for name in sums if name.startswith(starts)})


def read_checksums(manifest: Manifest) -> dict[str, str]:
    """Return the sums by file. A line that is itself damaged gives a sum that no file has."""
    if not manifest.path(CHECKSUMS_NAME).is_file():
        return {}
    sums = {}
    for line in _lines(manifest):
        match = LINE.fullmatch(line)
        name = match[2] if match else line.partition(" ")[2].lstrip(" *")
        if SAFE_PATH.fullmatch(name):
            sums[name] = match[1].lower() if match else "0" * 64
    return sums


def checksum_problems(manifest: Manifest, host: Host) -> Iterator[str]:
    def problem(line: str) -> str | None:
        match = LINE.fullmatch(line)
        if not match or not SAFE_PATH.fullmatch(match[2]):
            return f"{CHECKSUMS_NAME} has a line that names no file of the dataset: {line[:99]!r}."
        file = manifest.path(match[2])
        if not file.is_file():
            return f"{match[2]} is in {CHECKSUMS_NAME}, but is missing."
        if files.sha256(file) == match[1].lower():
            return None
        return f"{match[2]} has changed. If that was meant, accept it with " + WRITE_CHECKSUMS

    if manifest.path(CHECKSUMS_NAME).is_file():
        yield from filter(None, map_with_progress(problem, _lines(manifest), host, "files"))


def _changed(manifest: Manifest, sums: Mapping[str, str]) -> list[str]:
    paths = {name: manifest.path(name) for name in sums}
    return [n for n, path in paths.items() if not path.is_file() or files.sha256(path) != sums[n]]


def _file_names(folder: Path) -> Iterator[str]:
    for root, folders, plain in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        start = Path(root).relative_to(folder).as_posix()
        names = (f"{start}/{name}".removeprefix("./") for name in plain if name[0] != ".")
        yield from (name for name in names if name != CHECKSUMS_NAME and SAFE_PATH.fullmatch(name))


def _save(manifest: Manifest, sums: Mapping[str, str]) -> None:
    lines = (f"{digest}  {name}\n" for name, digest in sums.items())
    files.write_atomic(manifest.path(CHECKSUMS_NAME), "".join(lines))


def _lines(manifest: Manifest) -> list[str]:
    text = manifest.path(CHECKSUMS_NAME).read_text("utf-8-sig", "replace")
    return [line for line in text.splitlines() if line]
