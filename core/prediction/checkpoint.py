"""The finished parts of a prediction, kept on disk until the output is written from them.

A part is a few named arrays. It is saved whole or not at all, so a killed run can be resumed.
"""

from __future__ import annotations

import io
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .. import files
from ..files_in_use import discard_tree
from ..formats.deflate import codec
from ..grid import Array

FOLDER_SUFFIX, PARTS_PREFIX = ".partial", "parts-"


@dataclass(frozen=True)
class Checkpoint:
    folder: Path

    @property
    def has_parts(self) -> bool:
        return any(self.folder.glob("[!.]*"))

    def has(self, part: str) -> bool:
        return zipfile.is_zipfile(self.folder / part)  # a power cut can leave an empty file

    def save(self, part: str, arrays: Mapping[str, Array]) -> None:
        with files.atomic_path(self.folder / part) as path, zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                np.save(buffer := io.BytesIO(), array, allow_pickle=False)
                archive.writestr(name, codec.compress(buffer.getbuffer(), 1))

    def load(self, part: str, name: str) -> Array | None:
        """Return an array, or None if there is no such part or it has no such array."""
        try:
            with zipfile.ZipFile(self.folder / part) as archive:
                data = codec.decompress(archive.read(name))
        except (FileNotFoundError, KeyError):
            return None
        return np.asarray(np.load(io.BytesIO(data), allow_pickle=False))


@contextmanager
def open_checkpoint(out: Path, job_digest: str) -> Iterator[Checkpoint]:
    """Lock a hidden folder beside `out`, and remove it if the block succeeds.

    Parts that another job left there are discarded.
    """
    folder = out.with_name(f".{out.name}{FOLDER_SUFFIX}")
    parts = folder / f"{PARTS_PREFIX}{job_digest}"
    with files.lock_new_or_existing(folder):
        for stale in set(folder.glob(f"{PARTS_PREFIX}*")) - {parts}:
            discard_tree(stale)
        parts.mkdir(exist_ok=True)
        try:
            yield Checkpoint(parts)
            discard_tree(parts)
        finally:
            files.remove_if_empty(parts)
    files.remove_if_empty(folder)
