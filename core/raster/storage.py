"""Locate a raster's bytes and open them with rasterio."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import rasterio
from rasterio.errors import RasterioError, RasterioIOError
from rasterio.io import DatasetReader

from .. import files
from ..errors import InputError
from ..grid import Window

GDAL_ERRORS = (RasterioError, RasterioIOError)  # unrelated classes before rasterio 1.4
INSIDE_ARCHIVE = re.compile(r"(?:/vsi(?:zip|tar|gzip|7z|rar)/)+\{?([^}]+)")


class ReadRequest(NamedTuple):
    """The pixels that are about to be read, so that a remote file can download them first."""

    shape: tuple[int, int]  # the size of the image or overview that is read
    window: Window
    bands: Sequence[int]  # 1-based; empty for all


class Storage:
    """Where a raster is stored: a local file, or any dataset that GDAL can open directly."""

    is_remote = False
    warning: str | None = None
    quality_band: str | None = None  # the name of a band that masks the others by default

    def __init__(self, path: str) -> None:
        self.path, self.name = path, Path(path).name.replace('"', "")

    @contextmanager
    def gdal_path(self, request: ReadRequest | None = None) -> Iterator[str]:
        """Yield a path at which GDAL finds the metadata and the requested pixels."""
        yield self.path

    @contextmanager
    def open(self, overview: int = 0) -> Iterator[Any]:
        with self.gdal_path() as name:
            try:
                dataset = open_raster(name, overview)
            except GDAL_ERRORS as error:
                raise self._open_error(error) from error
            with dataset:
                yield dataset

    def fingerprint(self, dataset: Any) -> dict[str, Any]:
        if dataset.files and Path(dataset.files[0]).is_file():
            return files.fingerprint(Path(dataset.files[0]))
        return {"kind": "gdal", "name": Path(dataset.name).name}  # inside an archive

    def local_files(self, dataset: Any, *, with_overviews: bool) -> tuple[Path, ...]:
        """Return the raster's file, its sidecar files and, for a VRT, its source files."""
        paths: dict[Path, None] = {}
        names = list(dataset.files)  # grows by the files of each nested VRT
        # QGIS can create these just by displaying a raster, so they do not count as a change.
        ignored = (".aux.xml",) if with_overviews else (".aux.xml", ".ovr")
        for name in names:
            path = containing_file(name)
            if path is None or path in paths or name.lower().endswith(ignored):
                continue
            paths[path] = None
            if path.suffix.lower() == ".vrt" and len(paths) > 1:
                with Storage(name).open() as vrt:
                    names += vrt.files
        return tuple(paths)

    def _open_error(self, error: Exception) -> InputError:
        path = self.path
        if Path(path).is_absolute() and not path.startswith("/vsi") and not Path(path).exists():
            return InputError(
                f"{path} does not exist. In a recipe, a relative path starts from its folder."
            )
        return InputError(
            f"{path} cannot be opened as a raster: it is another kind of file, or truncated. "
            f"GDAL says: {error}"
        )


class UngeoreferencedReader(DatasetReader):  # type: ignore[misc]
    """Reads only pixels, without rasterio's warning that the file has no geotransform."""

    def read_transform(self) -> list[float]:
        return [0.0, 1.0, 0.0, 0.0, 0.0, 1.0]


def open_raster(name: str, overview: int = 0) -> Any:
    return rasterio.open(name, **({"overview_level": overview - 1} if overview else {}))


def containing_file(name: str) -> Path | None:
    """Return the file on disk for a GDAL path, which may point inside a zip or tar file."""
    match = INSIDE_ARCHIVE.match(name)
    paths = [Path(match[1]), *Path(match[1]).parents] if match else [Path(name)]
    return next((path for path in paths if path.is_file()), None)
