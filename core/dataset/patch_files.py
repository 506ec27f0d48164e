"""Reading a dataset's images and masks."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DatasetError
from ..formats.rle import decode_mask
from ..grid import Array, Bools
from .entries import Entry
from .manifest import Manifest

# The first and last bytes of a complete file.
MARKERS = {".png": (b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"), ".jpg": (b"\xff\xd8", b"\xff\xd9")}


def read_mask(manifest: Manifest, entry: Entry) -> Array:
    """Return a patch's mask, as (height, width)."""
    relative = entry["files"].get("mask")
    if relative is None:
        raise DatasetError(f"The manifest lists no mask for {manifest.name(entry)}.")
    values = read_patch(manifest.path(relative))
    if values.shape[:-2] not in ((), (1,)):
        raise DatasetError(f"{relative} has {len(values)} bands, but a mask has one.")
    return values.reshape(values.shape[-2:])


def read_images(manifest: Manifest, entry: Entry) -> dict[str, Array]:
    """Return a (bands, height, width) array by source name. A stacked file is divided."""
    names = [source.name for source in manifest.sources]
    arrays = [read_patch(manifest.path(entry["files"][role])) for role in manifest.image_roles]
    arrays = [values.reshape(-1, *values.shape[-2:]) for values in arrays]
    if len(arrays) < len(names):
        counts = [len(source.bands) for source in manifest.sources]
        arrays = np.split(arrays[0], np.cumsum(counts)[:-1])
    return dict(zip(names, arrays, strict=True))


def valid_mask(manifest: Manifest, entry: Entry, shape: tuple[int, ...]) -> Bools:
    """Return True for the pixels that are neither padding nor recorded as missing."""
    missing_rle, grid = entry.get("patchmill", {}).get("missing"), manifest.grid
    try:
        valid = ~decode_mask(missing_rle, *shape) if missing_rle else np.ones(shape, bool)
    except (ValueError, TypeError) as error:
        raise DatasetError(f"The entry of {manifest.name(entry)} is damaged: {error}.") from error
    if grid and grid.window.area:
        valid[max(grid.height - entry["row"], 0) :] = False
        valid[:, max(grid.width - entry["col"], 0) :] = False
    return valid


def read_patch(path: Path) -> Array:
    """Read a patch file, with the bands first. An npy file keeps its own shape."""
    with _reading(path):
        if path.suffix == ".npy":
            return np.asarray(np.load(path))
        if path.suffix in MARKERS:
            from PIL import JpegImagePlugin, PngImagePlugin

            # Image.open would refuse the largest patches as suspiciously large.
            is_png = path.suffix == ".png"
            opener = PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile
            with opener(path) as image:
                values = np.array(image, np.uint16 if image.mode == "I" else None)
            return np.ascontiguousarray(np.atleast_3d(values).transpose(2, 0, 1))
    with open_tiff(path) as dataset:
        return np.asarray(dataset.read())


def check_not_truncated(path: Path) -> None:
    """Raise if a file is missing or truncated, without decoding it."""
    with _reading(path):
        name, size = _short_name(path), path.stat().st_size
        if not size:
            raise DatasetError(f"{name} is empty.")
        if path.suffix == ".npy":
            np.load(path, mmap_mode="r")
        elif path.suffix in MARKERS:
            start, end = MARKERS[path.suffix]
            with path.open("rb") as handle:
                head = handle.read(len(start))
                handle.seek(-min(len(end), size), io.SEEK_END)
                if (head, handle.read()) != (start, end):
                    raise DatasetError(f"{name} is truncated, or is another kind of file.")


@contextmanager
def open_tiff(path: Path) -> Iterator[Any]:
    import rasterio

    with _reading(path):
        path.stat()
        # Listing a folder of 100,000 patches for sidecar files would cost more than the read.
        with rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="EMPTY_DIR"):
            dataset = rasterio.open(path, driver="GTiff")
        with dataset:
            yield dataset


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn any failure to read a file into a DatasetError."""
    try:
        yield
    except FileNotFoundError as error:
        raise DatasetError(f"{_short_name(path)} is missing.") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:  # Pillow raises SyntaxError
        raise DatasetError(f"{_short_name(path)} is damaged: {error.__cause__ or error}") from error


def _short_name(path: Path) -> str:
    return f"{path.parent.name}/{path.name}"
