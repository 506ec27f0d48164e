"""SHA256SUMS, in the form that `sha256sum --check` reads.

A run never replaces a checksum. It first removes the lines of the files that it will write, and
afterwards adds every file that has no line. So damage to any other file is still detected later,
and a run that was killed leaves no wrong checksum.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from .. import files
from ..formats.json_schema import is_safe_path
from ..host import Host
from ..parallel.threads import map_with_progress
from ..remedies import WRITE_CHECKSUMS
from .decisions import REVIEW_NAME
from .manifest import CARD_NAME, CHECKSUMS_NAME, MANIFEST_NAME, PATCH_NAME, Manifest

LINE = re.compile(r"([0-9a-fA-F]{64}) [ *](?:\./)?(.+)")
# A run reads these and writes them back, so damage to one would pass into its new version.
EDITED_IN_PLACE = (MANIFEST_NAME, REVIEW_NAME, "splits/")


def write_checksums(manifest: Manifest, host: Host, known_sums: Mapping[str, str]) -> int:
    """Write SHA256SUMS, and return the number of files in it. The caller holds the folder's lock.

    Patch files come first, in order, then all other files except hidden ones. The files in
    `known_sums` keep that checksum and are not read.
    """
    existing = {*_file_names(manifest.folder), *known_sums}
    ordered = dict.fromkeys([*manifest.patch_files(), *sorted(existing)])
    names = [name for name in ordered if name in existing]
    new = [name for name in names if name not in known_sums]
    hashes = map_with_progress(lambda name: files.sha256(manifest.path(name)), new, host, "files")
    sums = {**known_sums, **dict(zip(new, hashes, strict=True))}
    _save(manifest, {name: sums[name] for name in names})
    return len(names)


def invalidate_checksums(
    manifest: Manifest, rebuilt: Iterable[str] = (), if_intact: tuple[str, ...] = EDITED_IN_PLACE
) -> None:
    """Remove the checksums of files that are about to be written or deleted.

    The checksums of the files in `rebuilt` are always removed. That of a file whose name starts
    with a prefix in `if_intact` is removed only if it is still correct.
    """
    rebuilt = set(rebuilt)
    if (rebuilt or if_intact) and (sums := read_checksums(manifest)):
        to_check = {name: sums[name] for name in sums if name.startswith(if_intact)}
        removed = {*rebuilt, *(to_check.keys() - _mismatches(manifest, to_check))}
        _save(manifest, {name: sums[name] for name in sums if name not in removed})


def refresh_checksums(manifest: Manifest) -> list[str]:
    """Add the missing checksums. Return the names of metadata files that fail their check."""
    if not manifest.path(CHECKSUMS_NAME).is_file():
        return []
    sums = read_checksums(manifest)
    for name in sums.keys() - manifest.patch_files():
        is_patch = PATCH_NAME.fullmatch(name.rpartition("/")[2].removesuffix(".aux.xml"))
        if is_patch and not manifest.path(name).exists():  # an update removed its patch
            del sums[name]
    write_checksums(manifest, Host(), sums)
    prefixes = (*EDITED_IN_PLACE, CARD_NAME)
    return _mismatches(manifest, {name: sums[name] for name in sums if name.startswith(prefixes)})


def read_checksums(manifest: Manifest) -> dict[str, str]:
    """Return the checksums by file name. A damaged line gets zeros, so it never matches."""
    if not manifest.path(CHECKSUMS_NAME).is_file():
        return {}
    sums = {}
    for line in _read_lines(manifest):
        match = LINE.fullmatch(line)
        name = match[2] if match else line.partition(" ")[2].lstrip(" *")
        if is_safe_path(name):
            sums[name] = match[1].lower() if match else "0" * 64
    return sums


def checksum_problems(manifest: Manifest, host: Host) -> Iterator[str]:
    """Yield a message for each line of SHA256SUMS that does not match its file."""

    def check_line(line: str) -> str | None:
        match = LINE.fullmatch(line)
        if not match or not is_safe_path(match[2]):
            return f"{CHECKSUMS_NAME} has a line that names no file of the dataset: {line[:99]!r}."
        file = manifest.path(match[2])
        if not file.is_file():
            return f"{match[2]} is in {CHECKSUMS_NAME}, but is missing."
        if files.sha256(file) == match[1].lower():
            return None
        return f"{match[2]} has changed. If that was meant, accept it with " + WRITE_CHECKSUMS

    if manifest.path(CHECKSUMS_NAME).is_file():
        yield from filter(None, map_with_progress(check_line, _read_lines(manifest), host, "files"))


def _mismatches(manifest: Manifest, sums: Mapping[str, str]) -> list[str]:
    """Return the names of the files that are missing or do not match their checksum."""
    paths = {name: manifest.path(name) for name in sums}
    return [n for n, path in paths.items() if not path.is_file() or files.sha256(path) != sums[n]]


def _file_names(folder: Path) -> Iterator[str]:
    for root, folders, filenames in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        prefix = Path(root).relative_to(folder).as_posix()
        names = (f"{prefix}/{name}".removeprefix("./") for name in filenames if name[0] != ".")
        yield from (name for name in names if name != CHECKSUMS_NAME and is_safe_path(name))


def _save(manifest: Manifest, sums: Mapping[str, str]) -> None:
    lines = (f"{digest}  {name}\n" for name, digest in sums.items())
    files.write_atomic(manifest.path(CHECKSUMS_NAME), "".join(lines))


def _read_lines(manifest: Manifest) -> list[str]:
    text = manifest.path(CHECKSUMS_NAME).read_text("utf-8-sig", "replace")
    return [line for line in text.splitlines() if line]
