"""manifest.json: the description of a dataset and of each of its patches."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any, TypedDict

from .. import files
from ..errors import DatasetError
from ..grid import Grid, Window
from ..remedies import tool_name
from .entries import check_manifest
from .legacy import upgrade_manifest

MANIFEST_NAME = "manifest.json"
COLLECTION_NAME = "collection.json"
STATS_NAME, CHECKSUMS_NAME, CARD_NAME = "stats.json", "SHA256SUMS", "README.md"
SNAPSHOT_FOLDER = "snapshot"
AUDIT_REPORT_NAME = "audit.html"
EXPORT_MARKER_NAME = ".patchmill-export"  # marks an export, which can hold a manifest too
MANIFEST_VERSION = 3
EXTENSION_KEY = (
    "patchmill"  # the key, at the top level and per entry, under which our additions live
)
EXTENSION_FORMAT = 2  # 1 is a dataset made by the rules of Patchmill 0.1
PATCH_NAME = re.compile(r"patch_(\d+)\.\w+")

compact_json = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


class _RequiredEntry(TypedDict):
    row: int
    col: int
    padded: bool
    chunk: int
    files: dict[str, str]
    summary: dict[str, Any]


class Entry(_RequiredEntry, total=False):
    patchmill: dict[str, Any]


@dataclass
class Manifest:
    """The JSON is kept as it was read, so that keys we do not know survive."""

    folder: Path
    header: dict[str, Any]  # everything but the patches
    entries: list[Entry]
    stored_version: int = MANIFEST_VERSION

    @classmethod
    def load(cls, folder: Path) -> Manifest:
        """Read any version, upgrading it in memory only."""
        path = cls.require_exists(folder)
        document = read_json(path)
        if not isinstance(document, dict) or not isinstance(document.get("patches"), list):
            raise DatasetError(f"{path} is not the manifest of a patch dataset.")
        version = document.get("version", 1)
        check_version(path, version, MANIFEST_VERSION)
        if version < MANIFEST_VERSION:
            document = upgrade_manifest(document, path)
        check_manifest(document, path)
        check_version(path, document.get(EXTENSION_KEY, {}).get("format", 1), EXTENSION_FORMAT)
        entries = document.pop("patches")
        return cls(folder, document, entries, version)

    @staticmethod
    def require_exists(folder: Path) -> Path:
        path = folder / MANIFEST_NAME
        if is_collection(folder):
            raise DatasetError(
                f"{folder} is a collection of datasets. Review or split its sites, which "
                f"{COLLECTION_NAME} lists: the collection follows them. It can be "
                "exported, audited and shown as a whole. To assign whole sites to splits, run "
                + tool_name("merge", "Merge sites")
                + "."
            )
        if (folder / EXPORT_MARKER_NAME).exists():
            raise DatasetError(f"{folder} is an export. Choose the dataset that it was made from.")
        if not path.is_file():
            raise DatasetError(f"{folder} is not a dataset: it has no {MANIFEST_NAME}.")
        return path

    def save(self) -> None:
        files.write_atomic(self.folder / MANIFEST_NAME, self.to_json())

    def to_json(self) -> str:
        head = json.dumps(self.header, indent=2, ensure_ascii=False).removesuffix("\n}")
        lines = ",".join(f"\n    {compact_json(entry)}" for entry in self.entries)
        return f'{head},\n  "patches": [{lines}\n  ]\n}}\n'

    @property
    def extension(self) -> dict[str, Any]:
        """Our additions; empty in a dataset that another tool made."""
        return dict(self.header.get(EXTENSION_KEY, {}))

    @property
    def is_legacy(self) -> bool:
        """Whether Patchmill 0.1 made the patches, and no update has redone them since."""
        return "inputs" in self.extension and self.extension.get("format", 1) < EXTENSION_FORMAT

    @property
    def complete(self) -> bool:
        return self.header.get("complete") is not False

    def require_complete(self) -> None:
        if not self.complete:
            raise DatasetError(f"{self.folder} is unfinished. Run the job that makes it again.")

    @property
    def task(self) -> str:
        return str(self.header.get("task", "segmentation"))

    @property
    def sources(self) -> list[dict[str, Any]]:
        return list(self.header["sources"])

    @property
    def target(self) -> dict[str, Any]:
        """The target block; empty in a dataset of images only."""
        return self.header.get("target") or {}

    @property
    def class_map(self) -> dict[str, int]:
        return self.target.get("class_map") or {}

    @property
    def options(self) -> dict[str, Any]:
        return self.target.get("options") or {}

    @property
    def ignore_index(self) -> int | None:
        return self.target.get("ignore_index")

    @property
    def writer(self) -> dict[str, Any]:
        return self.header.get("writer") or {}

    @property
    def sampler(self) -> dict[str, Any]:
        return self.header.get("sampler") or {}

    @property
    def patch_size(self) -> int | None:
        """None in a manifest of version 1."""
        shape = self.sources[0].get("patch_shape")
        return self.sampler.get("patch_size") or (shape[-2] if shape else None)

    @cached_property
    def image_roles(self) -> list[str]:
        """The keys of an entry's `files` that hold imagery."""
        return ["image"] if self.writer.get("stack_sources") else [s["name"] for s in self.sources]

    @property
    def grid(self) -> Grid | None:
        """The raster that the patches were cut from. Its size is 0 where it was not recorded."""
        source = self.sources[0]
        if not source.get("transform") or not source.get("crs"):
            return None
        size = source.get("height") or 0, source.get("width") or 0
        return Grid(source["crs"], tuple(source["transform"]), *size)

    def window(self, entry: Entry) -> Window:
        size = self.patch_size or 0
        return Window(row=entry["row"], col=entry["col"], height=size, width=size)

    def name(self, entry: Entry) -> str:
        """Return the name that split lists use: that of the entry's first image."""
        return entry["files"][self.image_roles[0]].rpartition("/")[2]

    def names(self) -> list[str]:
        role = self.image_roles[0]
        return [entry["files"][role].rpartition("/")[2] for entry in self.entries]

    def path(self, relative: str) -> Path:
        return safe_path(self.folder, relative)


def is_collection(folder: Path) -> bool:
    return (folder / COLLECTION_NAME).is_file() and not (folder / MANIFEST_NAME).exists()


def is_marked_unfinished(folder: Path) -> bool:
    """Look at the start of a manifest alone, which takes no time however long it is."""
    with suppress(OSError), (folder / MANIFEST_NAME).open("rb") as file:
        return b'"complete": false' in file.read(200)
    return False


def is_marked_legacy(folder: Path) -> bool:
    """Say whether Patchmill 0.1 made a dataset, from the lines before its patches alone."""
    with suppress(OSError), (folder / MANIFEST_NAME).open("rb") as file:
        head = takewhile(lambda line: not line.startswith(b'  "patches"'), file)
        return any(line.rstrip() == b'    "format": 1,' for line in head)
    return False


def patch_stem(number: int) -> str:
    return f"patch_{number:07d}"


def safe_path(folder: Path, relative: str) -> Path:
    """Return a path in a dataset, refusing one that a link leads out of the folder."""
    path = folder / relative
    steps = accumulate(relative.split("/"), lambda start, part: f"{start}/{part}")
    has_link = any(os.path.islink(f"{folder}/{step}") for step in steps)  # noqa: PTH114 (faster)
    if has_link and not path.resolve().is_relative_to(folder.resolve()):
        raise DatasetError(
            f"{relative} is a link that leads out of {folder}. Replace it with the real file."
        )
    return path


def read_json(path: Path) -> Any:
    try:
        # Without a hook to call, a large file would hold up every other thread until it is read.
        return json.loads(path.read_bytes(), object_hook=lambda block: block)
    except OSError as error:
        raise DatasetError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise DatasetError(f"{path} is damaged: it is not valid JSON ({error}).") from error


def check_version(path: Path, version: Any, newest: int) -> None:
    if type(version) is not int or version < 1:
        raise DatasetError(f"{path} is damaged: its version is {version!r}, not a whole number.")
    if version > newest:
        raise DatasetError(
            f"{path} has format version {version}, and this Patchmill reads up to {newest}. "
            "Upgrade Patchmill."
        )
