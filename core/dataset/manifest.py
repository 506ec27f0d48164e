"""manifest.json, which describes a dataset and its patches, and the names of its other files.

The format is that of the tool mapcv. Patchmill's own keys are in `Manifest.extension`, which is
empty if another tool made the dataset. An entry is the record of one patch.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from .. import files
from ..errors import DatasetError
from ..formats.json_schema import OBJECT, check_version, compact_json, read_json
from ..grid import Grid, Window
from .entries import Entry, check_entries
from .header import Extension, Header
from .legacy import upgrade_manifest

MANIFEST_NAME = "manifest.json"
COLLECTION_NAME = "collection.json"
STATS_NAME, CHECKSUMS_NAME, CARD_NAME = "stats.json", "SHA256SUMS", "README.md"
SNAPSHOT_FOLDER = "snapshot"
AUDIT_REPORT_NAME, EVALUATION_REPORT_NAME = "audit.html", "evaluation.html"
EXPORT_MARKER_NAME = ".patchmill-export"  # an export can hold a manifest too
PATCH_NAME = re.compile(r"patch_(\d+)\.\w+")
MANIFEST_VERSION = 3
EXTENSION_FORMAT = 2  # Patchmill 0.1 wrote format 1


@dataclass
class Manifest(Header):
    """A dataset's manifest. Keys that Patchmill does not know are saved as they were read."""

    folder: Path
    data: dict[str, Any]  # the header's JSON
    entries: list[Entry]
    stored_version: int = MANIFEST_VERSION  # of the file, before any upgrade in memory

    @classmethod
    def load(cls, folder: Path) -> Manifest:
        """Read and check a manifest. An older version is upgraded in memory only."""
        path = cls.require_exists(folder)
        document = read_json(path)
        if not isinstance(document, dict) or not isinstance(document.get("patches"), list):
            raise DatasetError(f"{path} is not the manifest of a patch dataset.")
        version = document.get(Header.version.key, 1)
        check_version(path, version, MANIFEST_VERSION)
        if version < MANIFEST_VERSION:
            document = upgrade_manifest(document, path)
        entries = document.pop("patches")
        manifest = cls(folder, document, entries, version)
        if OBJECT(extension := manifest.extension.data):
            check_version(path, extension.get(Extension.format.key, 1), EXTENSION_FORMAT)
        manifest.check(path)
        check_entries(entries, manifest.image_roles, path)
        return manifest

    @classmethod
    def load_if_exists(cls, folder: Path) -> Manifest | None:
        return cls.load(folder) if (folder / MANIFEST_NAME).exists() else None

    @staticmethod
    def require_exists(folder: Path) -> Path:
        """Return the path of a folder's manifest. Raise if the folder is not a single dataset."""
        path = folder / MANIFEST_NAME
        if is_collection(folder):
            raise DatasetError(
                f"{folder} is a collection. Choose one of the sites that {COLLECTION_NAME} lists."
            )
        if (folder / EXPORT_MARKER_NAME).exists():
            raise DatasetError(f"{folder} is an export. Choose the dataset that it was made from.")
        if not path.is_file():
            raise DatasetError(f"{folder} is not a dataset: it has no {MANIFEST_NAME}.")
        return path

    def save(self) -> None:
        files.write_atomic(self.folder / MANIFEST_NAME, self.to_json())

    def to_json(self) -> str:
        """Return the file's text: an indented header, and one line for each patch."""
        header = json.dumps(self.data, indent=2, ensure_ascii=False).removesuffix("\n}")
        lines = ",".join(f"\n    {compact_json(entry)}" for entry in self.entries)
        return f'{header},\n  "patches": [{lines}\n  ]\n}}\n'

    @property
    def is_legacy(self) -> bool:
        """Whether Patchmill 0.1 made the patches, and no update has redone them since."""
        return self.extension.is_from_run and self.extension.format < EXTENSION_FORMAT

    def require_complete(self) -> None:
        if not self.complete:
            raise DatasetError(f"{self.folder} is unfinished. Run the job that makes it again.")

    def source_notes(self, name: str) -> dict[str, Any]:
        """Return Patchmill's extra facts about a source, such as its stretch."""
        return self.extension.source_notes.get(name, {})

    def source_fingerprint(self, name: str) -> dict[str, Any]:
        return next((source.fingerprint for source in self.sources if source.name == name), {})

    @property
    def class_map(self) -> dict[str, int]:
        return self.target.class_map

    @property
    def is_multi_label(self) -> bool:
        """Whether a classified patch can have several classes."""
        return self.options.get("mode") == "multi"

    @property
    def options(self) -> dict[str, Any]:
        return self.target.options

    @cached_property
    def ignore_index(self) -> int | None:
        return self.target.ignore_index

    @cached_property
    def patch_size(self) -> int | None:
        """The side of a patch in pixels; None in a manifest of version 1."""
        shape = self.sources[0].patch_shape
        return self.sampler.patch_size or (shape[-2] if shape else None)

    @cached_property
    def patch_area(self) -> int:
        """The number of pixels in a patch; 1 if its size is unknown."""
        return (self.patch_size or 1) ** 2

    @cached_property
    def image_roles(self) -> list[str]:
        """The keys of an entry's `files` that hold imagery."""
        return ["image"] if self.writer.stack_sources else [s.name for s in self.sources]

    @cached_property
    def grid(self) -> Grid | None:
        """The grid that the patches were cut from. Its size is 0 where it was not recorded."""
        return self.sources[0].grid

    def window(self, entry: Entry) -> Window:
        size = self.patch_size or 0
        return Window(row=entry["row"], col=entry["col"], height=size, width=size)

    def name(self, entry: Entry) -> str:
        """Return a patch's name in the split lists: the file name of its first image."""
        return entry["files"][self.image_roles[0]].rpartition("/")[2]

    def names(self) -> list[str]:
        role = self.image_roles[0]
        return [entry["files"][role].rpartition("/")[2] for entry in self.entries]

    def patch_files(self) -> list[str]:
        """Return the relative path of every file of every patch."""
        return [path for entry in self.entries for path in entry["files"].values()]

    def path(self, relative: str) -> Path:
        return files.safe_path(self.folder, relative)


def is_collection(folder: Path) -> bool:
    return (folder / COLLECTION_NAME).is_file() and not (folder / MANIFEST_NAME).exists()


def is_marked_unfinished(folder: Path) -> bool:
    """Return whether a dataset is unfinished. Only the manifest's first bytes are read."""
    with suppress(OSError), (folder / MANIFEST_NAME).open("rb") as file:
        return b'"complete": false' in file.read(200)
    return False


def is_marked_legacy(folder: Path) -> bool:
    """Return whether Patchmill 0.1 made a dataset. Only the manifest's header is read."""
    with suppress(OSError), (folder / MANIFEST_NAME).open("rb") as file:
        header = takewhile(lambda line: not line.startswith(b'  "patches"'), file)
        return any(line.rstrip() == b'    "format": 1,' for line in header)
    return False
