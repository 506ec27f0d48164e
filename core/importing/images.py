"""Finding where an annotated image lies: by its own georeferencing, or as a patch of a dataset."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..collection.collection import Collection
from ..dataset.manifest import EXPORT_MARKER_NAME, MANIFEST_NAME, PATCH_NAME, is_collection
from ..errors import InputError, join_names
from ..export.positions import POSITIONS_NAME, Positions
from ..grid import Grid
from ..host import Host
from ..raster.raster_file import RasterFile
from ..report import Report

IMAGE_SUFFIXES = (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".jp2", ".bmp", ".webp", ".img", ".npy")
LEVELS_SEARCHED = 3  # an export's images lie at most this far below its top folder


class Image(NamedTuple):
    name: str  # without folder and suffix
    grid: Grid


class Images:
    """The images that annotations can refer to by name."""

    def __init__(self, folder: Path, positions: Positions | None = None) -> None:
        """`positions` describes the patches, if the folder belongs to a dataset or an export."""
        self.folder, self.positions = folder, positions or Positions()
        self._grids: dict[Path, Grid | InputError] = {}

    @classmethod
    def open(cls, folder: Path, host: Host) -> Images:
        if not folder.exists():
            raise InputError(f"{folder} does not exist.")
        holds_patches = any(PATCH_NAME.search(path.name) for path in list_files(folder))
        parents = folder.absolute().parents[: LEVELS_SEARCHED if holds_patches else 0]
        for top in (folder.absolute(), *parents):
            if (top / POSITIONS_NAME).is_file():
                return cls(folder, Positions.load(top))
            is_dataset = (top / MANIFEST_NAME).is_file() and holds_patches
            if is_collection(top) or (is_dataset and not (top / EXPORT_MARKER_NAME).exists()):
                return cls(folder, Positions.of(Collection.open(top, host)))
        return cls(folder)

    def find(self, name: str) -> Image | None:
        """Return the image of a name or path. Its suffix does not matter."""
        path = PurePosixPath(name.strip().replace("\\", "/"))
        stem = path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name
        if stem in self.positions.grids:
            return Image(stem, self.positions.grids[stem])
        if not (files := self._files.get(stem.casefold())):
            return None
        grids = {file: grid for file in files if isinstance(grid := self._grid(file), Grid)}
        if not grids:
            raise InputError(
                f"{self._grid(files[0])} If Patchmill cut it, give its dataset as the images."
            )
        # One name can occur in several folders, such as train and val.
        shared = {file: len({*file.parts} & {*path.parts}) for file in grids}
        best = [file for file in grids if shared[file] == max(shared.values())]
        if len({grids[file] for file in best}) > 1:
            raise InputError(
                f"'{name}' could be any of {join_names(best, 3)}. Give only one of their folders."
            )
        return Image(best[0].stem, grids[best[0]])

    def all(self) -> list[Image]:
        """Return the patches or, if there are none, the georeferenced files."""
        files = (path for paths in self._files.values() for path in paths)
        return [Image(name, grid) for name, grid in self.positions.grids.items()] or [
            Image(path.stem, grid) for path in files if isinstance(grid := self._grid(path), Grid)
        ]

    @cached_property
    def _files(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for path in list_files(self.folder):
            if path.suffix.lower() in IMAGE_SUFFIXES:
                by_stem[path.stem.casefold()].append(path)
        return by_stem

    def _grid(self, path: Path) -> Grid | InputError:
        if path not in self._grids:
            try:
                self._grids[path] = RasterFile(str(path), Report()).profile.grid
            except InputError as error:
                self._grids[path] = error
        return self._grids[path]


def list_files(path: Path) -> Iterator[Path]:
    """Yield a file, or the files in a folder and its subfolders, in order, except hidden ones."""
    if path.is_file():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(n for n in subfolders if not n.startswith((".", "__MACOSX")))
        yield from (Path(folder, name) for name in sorted(names) if not name.startswith("."))
