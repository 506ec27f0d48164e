"""A raster file on a server.

We fetch a TIFF's directories, and for each read the blocks under it. GDAL then opens a file in
memory that has only those, so masks, overviews and palettes work as they do on a disk.
"""

import hashlib
import struct
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...files import format_size
from ...formats import tiff_tags as tags
from ...net import ranges
from ...net.client import HttpResponse
from ...net.link import RemoteAddress
from ..storage import ReadRequest, Storage
from .downloads import Downloads
from .tiff_blocks import BlockIndex, ByteRange, first_page, neighbours, sparse_file

# Directories are read in pages, which must hold libtiff's own of 4096 bytes. The fingerprint hashes
# the first.
PAGE = 65_536
LARGEST_BLOCK, LARGEST_DOWNLOAD = 64_000_000, 2_000_000_000
JPEG_2000, NO_SUCH_PART = b"\0\0\0\x0cjP  ", 416
TIFF = (tags.CLASSIC, tags.BIG, *tags.BIG_ENDIAN)


class RemoteStorage(Storage):
    is_remote = True

    def __init__(self, link: RemoteAddress, downloads: Downloads) -> None:
        self._link, self._downloads = link, downloads
        self.path, self.name, self.warning = link.title, link.name, None
        first = link.get(span=(0, PAGE), accept=[NO_SUCH_PART], check=self._check_first)
        self._version, head = ranges.version_of(first), first.body[:PAGE]
        if not head.startswith((*TIFF, JPEG_2000)):
            raise InputError(
                f"{self.path} is neither a GeoTIFF nor JPEG 2000, and only those can be read from "
                "a server. Check the address, or download the file."
            )
        self._size, self._pages = self._version[0] or 0, {(0, PAGE): head}
        self._fingerprint = {
            "kind": "url",
            "url": link.title,
            "size": self._version[0],
            "etag": first.headers.get("ETag"),
            "sha256_head": hashlib.sha256(head).hexdigest(),
        }
        if self._version[1] and not self._fingerprint["etag"]:
            self._fingerprint["last_modified"] = self._version[1]
        self._images: list[BlockIndex] = []
        self._copy: Path | None = None
        if why := self._why_whole(first):
            self._copy = self._downloaded(why)
            self.warning = f"{self.name} is downloaded whole, because {why}."
        elif not self._version[1]:
            self.warning = (
                f"The server gives neither an ETag nor a date for {self.name}, so a change to the "
                "file that keeps its size can go unnoticed."
            )

    @contextmanager
    def gdal_path(self, needed: ReadRequest | None = None) -> Iterator[str]:
        if self._copy:
            yield str(self._copy)
            return
        sizes = {
            span: span[1]
            for image in self._images
            if needed and image.shape == needed.shape
            for span in image.under(needed.window, needed.bands)
        }
        blocks = self._downloads.blocks(self._link, sizes, self._fetched, neighbours)
        with sparse_file(self._size, dict(zip(sizes, blocks, strict=True)) | self._pages) as name:
            yield name

    def fingerprint(self, dataset: Any) -> dict[str, Any]:
        return self._fingerprint

    def local_files(self, dataset: Any, *, with_overviews: bool) -> tuple[Path, ...]:
        return ()

    def _check_first(self, reply: HttpResponse) -> None:
        ranges.reject_web_page(reply.body, self.path)
        if reply.status == 206:
            ranges.check_part(reply, 0, PAGE, self.path)

    def _why_whole(self, first: HttpResponse) -> str | None:
        """Read the directories, or say why the file cannot be read in parts."""
        if first.status != 206 or not self._size:
            return "its server does not send parts of files"
        if first.body.startswith(JPEG_2000):
            return "it is JPEG 2000"
        try:
            self._images = first_page(tags.read_directories(self._read_pages, any_order=True))
        except (KeyError, ValueError, ZeroDivisionError, struct.error):
            raise InputError(f"{self.path} is a damaged TIFF, or one that is cut short.") from None
        largest = max(image.spans[..., 1].max() for image in self._images)
        return "it is not stored in tiles or small strips" if largest > LARGEST_BLOCK else None

    def _read_pages(self, start: int, size: int) -> bytes:
        first = start // PAGE * PAGE
        pages = [(at, PAGE) for at in range(first, min(start + size, self._size), PAGE)]
        for group in neighbours([page for page in pages if page not in self._pages]):
            spans = [(at, min(PAGE, self._size - at)) for at, _ in group]
            self._pages.update(zip(group, self._fetched(spans), strict=True))
        return b"".join(self._pages[page] for page in pages)[start - first :][:size]

    def _fetched(self, spans: Sequence[ByteRange]) -> list[bytes]:
        start, end = spans[0][0], max(map(sum, spans))
        if end > self._size:
            raise InputError(f"{self.path} is cut short on its server.")
        data = b""
        while (at := start + len(data)) < end:  # a server may send less than it is asked for
            data += self._part(at, end - at)
        return [data[at - start : at - start + size] for at, size in spans]

    def _part(self, start: int, size: int) -> bytes:
        reply = self._link.get(
            span=(start, size),
            accept=[NO_SUCH_PART],
            check=lambda reply: ranges.check_part(reply, start, size, self.path),
        )
        if reply.status == NO_SUCH_PART or ranges.version_of(reply) != self._version:
            raise ranges.replaced_error(self.path)
        return reply.body

    def _downloaded(self, why: str) -> Path:
        if self._size > LARGEST_DOWNLOAD:
            raise InputError(
                f"{self.path} cannot be read in parts, because {why}, and it has "
                f"{format_size(self._size)}. Download it first."
            )
        with tempfile.NamedTemporaryFile(prefix="patchmill-", delete=False) as sink:
            weakref.finalize(self, Path(sink.name).unlink, missing_ok=True)

            def head() -> bytes:
                sink.seek(0)
                return sink.read(PAGE)

            self._link.get(sink=sink, check=lambda _: ranges.reject_web_page(head(), self.path))
            if head() != self._pages[0, PAGE]:
                raise ranges.replaced_error(self.path)
        return Path(sink.name)
