"""Reading a dataset's images and masks."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from ..errors import DatasetError
from ..formats.rle import decode_mask
from ..grid import Array, Bools
from ..host import Host
from ..parallel.threads import item_by_item, map_batches
from .entries import Entry
from .manifest import Manifest

Patch = TypeVar("Patch")
Result = TypeVar("Result")

# The first and last bytes of a complete file.
MARKERS = {".png": (b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"), ".jpg": (b"\xff\xd8", b"\xff\xd9")}
BATCH_PIXELS, MAX_PATCHES_PER_BATCH = 1 << 19, 64  # the work that a thread takes at a time


def map_patches(
    work: Callable[[Patch], Result], patches: Sequence[Patch], manifest: Manifest, host: Host
) -> Iterator[Result]:
    """Yield `work(patch)` for patches of the manifest's size, in order and with progress."""
    return map_patch_batches(item_by_item(work), patches, manifest, host)


def map_patch_batches(
    work: Callable[[Sequence[Patch]], list[Result]],
    patches: Sequence[Patch],
    manifest: Manifest,
    host: Host,
) -> Iterator[Result]:
    """Like `map_patches`, for work that takes several patches and returns a result for each."""
    min_bytes = manifest.patch_area * sum(len(source.bands) or 1 for source in manifest.sources)
    batch = min(max(BATCH_PIXELS // manifest.patch_area, 1), MAX_PATCHES_PER_BATCH)
    return map_batches(work, patches, host, "patches", batch, min_bytes)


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
    suffix = path.suffix
    with _reading(path):
        if suffix == ".npy":
            return np.asarray(np.load(path))
        if suffix in MARKERS:
            from PIL import JpegImagePlugin, PngImagePlugin

            # Image.open would refuse the largest patches as suspiciously large.
            is_png = suffix == ".png"
            opener = PngImagePlugin.PngImageFile if is_png else JpegImagePlugin.JpegImageFile
            with opener(path) as image:
                values = np.array(image, np.uint16 if image.mode == "I" else None)
            return np.ascontiguousarray(np.atleast_3d(values).transpose(2, 0, 1))
    with open_tiff(path) as dataset:
        return np.asarray(dataset.read())


def check_not_truncated(path: Path) -> None:
    """Raise if a file is missing or truncated, without decoding it."""
    with _reading(path), path.open("rb") as file:
        _check_whole(path, file)


def read_undecoded(path: Path) -> bytes:
    """Return a patch file's bytes. Raise if it is missing or truncated."""
    with _reading(path):
        content = path.read_bytes()
        _check_whole(path, io.BytesIO(content))
    return content


def _check_whole(path: Path, file: IO[bytes]) -> None:
    size, suffix = file.seek(0, io.SEEK_END), path.suffix
    if not size:
        raise DatasetError(f"{_short_name(path)} is empty.")
    if suffix == ".npy":
        np.load(path, mmap_mode="r")
    elif suffix in MARKERS:
        start, end = MARKERS[suffix]
        file.seek(0)
        head = file.read(len(start))
        file.seek(max(size - len(end), 0))
        if (head, file.read()) != (start, end):
            raise DatasetError(f"{_short_name(path)} is truncated, or is another kind of file.")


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
