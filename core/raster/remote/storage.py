"""A raster file on a server.

We fetch a TIFF's directories, and for each read the blocks under the window. GDAL then opens an
in-memory file that holds only those, so masks, overviews and palettes work as they do on disk.
GDAL's own HTTP reader can be neither cancelled nor re-signed, and ignores Retry-After.
"""

import hashlib
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files import format_size
from ...formats import tiff_tags as tags
from ...grid import Window
from ...net.remote_file import ByteRange, RemoteFile
from ..storage import ReadRequest, Storage
from .tiff_blocks import BlockIndex, index_first_image, sparse_file

MAX_BLOCK_BYTES, MAX_DOWNLOAD_BYTES = 64_000_000, 2_000_000_000
JPEG_2000_SIGNATURE = b"\0\0\0\x0cjP  "
TIFF_SIGNATURES = (tags.CLASSIC, tags.BIG, *tags.BIG_ENDIAN)

ReadBlocks = Callable[[Sequence[ByteRange]], dict[ByteRange, bytes]]


def is_remote_tiff(file: RemoteFile) -> bool:
    """Return whether the file is a TIFF on a server that supports byte ranges."""
    file.open()
    return file.supports_ranges and file.head.startswith(TIFF_SIGNATURES)


class RemoteStorage(Storage):
    """A GeoTIFF that is read by byte ranges or, if that is impossible, downloaded whole."""

    is_remote = True

    def __init__(self, file: RemoteFile, read_blocks: ReadBlocks | None = None) -> None:
        """`read_blocks` replaces `file.read_ranges`, to add a cache or parallel requests."""
        self._file, self._read_blocks = file, read_blocks or file.read_ranges
        self.path, self.name = file.location.title, file.location.name
        file.open()
        if not file.head.startswith((*TIFF_SIGNATURES, JPEG_2000_SIGNATURE)):
            raise InputError(
                f"{self.path} is neither a GeoTIFF nor JPEG 2000, and only those can be read from "
                "a server. Check the address, or download the file."
            )
        self._images = self._index_blocks() if is_remote_tiff(file) else []
        if reason := self._reason_to_download():
            self._download(reason)
        elif not file.version.validator:
            self.warning = (
                f"The server gives neither an ETag nor a date for {self.name}, so a change to the "
                "file that keeps its size can go unnoticed."
            )

    @property
    def full_image(self) -> BlockIndex:
        """The block index of the full-size image. It exists only if `is_remote_tiff` is true."""
        return self._images[0]

    @contextmanager
    def gdal_path(self, request: ReadRequest | None = None) -> Iterator[str]:
        if self._file.local_path:
            yield str(self._file.local_path)
            return
        ranges = [
            block
            for image in self._images
            if request and image.shape == request.shape
            for block in image.ranges_under(request.window, request.bands)
        ]
        blocks = [(start, data) for (start, _), data in self._read_blocks(ranges).items()]
        with sparse_file(self._file.size, [*self._file.pages.items(), *blocks]) as name:
            yield name

    def fraction_needed_for(self, window: Window) -> float:
        """Return the fraction of the full-size image's bytes that a window needs."""
        image = self.full_image
        needed_bytes = sum(size for _, size in image.ranges_under(window))
        return needed_bytes / max(int(image.block_sizes.sum()), 1)

    def fingerprint(self, dataset: Any) -> dict[str, Any]:
        file = self._file
        fingerprint = {
            "kind": "url",
            "url": self.path,
            "size": file.version.size,
            "etag": file.etag,
            "sha256_head": hashlib.sha256(file.head).hexdigest(),
        }
        if file.version.validator and not file.etag:
            fingerprint["last_modified"] = file.version.validator
        return fingerprint

    def local_files(self, dataset: Any, *, with_overviews: bool) -> tuple[Path, ...]:
        return ()

    def _index_blocks(self) -> list[BlockIndex]:
        try:
            return index_first_image(tags.read_directories(self._file.read, any_byte_order=True))
        except (KeyError, ValueError, ZeroDivisionError, struct.error):
            raise InputError(f"{self.path} is a damaged or truncated TIFF.") from None

    def _reason_to_download(self) -> str | None:
        if not self._file.supports_ranges:
            return "its server does not send parts of files"
        if self._file.head.startswith(JPEG_2000_SIGNATURE):
            return "it is JPEG 2000"
        if max(image.block_sizes.max() for image in self._images) > MAX_BLOCK_BYTES:
            return "it is not stored in tiles or small strips"
        return None

    def _download(self, reason: str) -> None:
        if self._file.size > MAX_DOWNLOAD_BYTES:
            raise InputError(
                f"{self.path} cannot be read in parts, because {reason}, and its size is "
                f"{format_size(self._file.size)}. Download it first."
            )
        self._file.download()
        self.warning = f"{self.name} is downloaded whole, because {reason}."
