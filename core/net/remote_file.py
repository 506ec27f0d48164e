"""Reading a remote file by byte ranges or whole, and detecting if it is replaced meanwhile."""

import re
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from ..errors import InputError, ServiceError
from ..files import file_hash
from ..files_in_use import remove_file
from .client import HttpResponse, is_web_page
from .location import Location
from .retry import TransientError

ByteRange = tuple[int, int]  # offset and size

# File headers are read in pages, which must be at least libtiff's page size of 4096 bytes.
# A raster's fingerprint hashes the first page, so this size must not change.
PAGE_BYTES = 65_536
MAX_GAP_BYTES, MAX_REQUEST_BYTES = 16_384, 8_000_000
RANGE_NOT_SATISFIABLE = 416
CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")


class Checksum(NamedTuple):
    algorithm: str  # hashlib's name for it
    hex_digest: str


class FileVersion(NamedTuple):
    """The headers that change when a file is replaced."""

    size: int | None
    validator: str | None  # the ETag, or else Last-Modified

    @classmethod
    def from_response(cls, response: HttpResponse) -> "FileVersion":
        headers = response.headers
        content_range = CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
        size = content_range[3] if content_range else headers.get("Content-Length", "")
        validator = headers.get("ETag") or headers.get("Last-Modified")
        return cls(int(size) if size.isdecimal() else None, validator)


class RemoteFile:
    """A remote file. Call `open` before reading ranges; `download` works without it."""

    def __init__(
        self, location: Location, checksum: Checksum | None = None, folder: Path | None = None
    ) -> None:
        """A download goes to `folder`, or to the system's temporary folder."""
        self.location, self.checksum, self._folder = location, checksum, folder
        self.version = FileVersion(None, None)
        self.etag: str | None = None
        self.supports_ranges = False
        self.pages: dict[int, bytes] = {}  # what `read` has fetched, by offset
        self.local_path: Path | None = None  # once it is downloaded, and has passed its checksum
        self._download_path: Path | None = None  # set even if the download fails

    @property
    def size(self) -> int:
        return self.version.size or 0

    @property
    def head(self) -> bytes:
        return self.pages[0]

    def open(self) -> None:
        """Fetch the first page, and learn the file's version and whether ranges work."""
        if self.pages:
            return
        response = self.location.get(
            byte_range=(0, PAGE_BYTES), accept=[RANGE_NOT_SATISFIABLE], check=self._check_first_page
        )
        self.version, self.etag = FileVersion.from_response(response), response.headers.get("ETag")
        self.supports_ranges = response.status == 206 and self.size > 0
        is_empty = response.status == RANGE_NOT_SATISFIABLE  # and the body is an error page
        head = b"" if is_empty else response.body[:PAGE_BYTES]
        if self.supports_ranges:
            head += self._fetch(len(head), min(PAGE_BYTES, self.size))
        self.pages[0] = head

    def read(self, start: int, size: int) -> bytes:
        """Read bytes through the page cache. Meant for file headers; not thread-safe."""
        first = start // PAGE_BYTES * PAGE_BYTES
        offsets = range(first, min(start + size, self.size), PAGE_BYTES)
        if uncached := [offset for offset in offsets if offset not in self.pages]:
            missing = [(offset, min(PAGE_BYTES, self.size - offset)) for offset in uncached]
            self.pages |= {offset: page for (offset, _), page in self.read_ranges(missing).items()}
        data = b"".join([self.pages[offset] for offset in offsets])
        return data[start - first : start - first + size]

    def read_ranges(self, ranges: Sequence[ByteRange]) -> dict[ByteRange, bytes]:
        """Return the bytes of each range, fetching neighbours together."""
        data: dict[ByteRange, bytes] = {}
        for group in group_ranges(ranges):
            data.update(zip(group, self.read_group(group), strict=True))
        return data

    def read_group(self, ranges: Sequence[ByteRange]) -> list[bytes]:
        """Return the bytes of one group from `group_ranges`, in a single request if possible."""
        start, end = ranges[0][0], max(offset + size for offset, size in ranges)
        if end > self.size:
            raise InputError(f"{self.location.title} is truncated on its server.")
        data = self._fetch(start, end)
        return [data[offset - start : offset - start + size] for offset, size in ranges]

    def download(self) -> Path:
        """Download and verify the file. The copy is deleted by `discard`, or with this object."""
        if self.local_path:
            return self.local_path
        with NamedTemporaryFile(prefix="patchmill-", dir=self._folder, delete=False) as sink:
            self._download_path = path = Path(sink.name)
            weakref.finalize(self, path.unlink, missing_ok=True)
            self.location.get(sink=sink, check=self._reject_web_page)
            sink.seek(0)
            if self.pages and sink.read(PAGE_BYTES) != self.head:
                raise self.location.replaced_error()
        if self.checksum and file_hash(path, self.checksum.algorithm) != self.checksum.hex_digest:
            raise ServiceError("the file's checksum differs from the catalogue's")
        self.local_path = path
        return path

    def discard(self) -> None:
        if self._download_path:
            remove_file(self._download_path)

    def _fetch(self, start: int, end: int) -> bytes:
        data = b""
        while (offset := start + len(data)) < end:  # a server may cap the size of a range
            data += self._fetch_once(offset, end - offset)
        return data

    def _fetch_once(self, start: int, size: int) -> bytes:
        response = self.location.get(
            byte_range=(start, size),
            accept=[RANGE_NOT_SATISFIABLE],
            check=lambda response: self._check_range(response, start, size),
        )
        has_shrunk = response.status == RANGE_NOT_SATISFIABLE
        if has_shrunk or FileVersion.from_response(response) != self.version:
            raise self.location.replaced_error()
        return response.body

    def _check_first_page(self, response: HttpResponse) -> None:
        self._reject_web_page(response)
        if response.status == 206:
            self._check_range(response, 0, PAGE_BYTES)

    def _check_range(self, response: HttpResponse, start: int, size: int) -> None:
        """Check that a response holds the requested range, or the start of it."""
        title = self.location.title
        header = CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if not header:
            self._reject_web_page(response)
        length = int(header[2]) - start + 1 if header and int(header[1]) == start else 0
        if not 0 < length <= size or len(response.body) > length:
            raise TransientError(f"{title} sent the wrong byte range")
        if len(response.body) < length:
            raise TransientError(f"the response from {title} was truncated")

    def _reject_web_page(self, response: HttpResponse) -> None:
        reject_web_page(response.body, self.location.title)


def reject_web_page(start: bytes, title: str) -> None:
    if is_web_page(start):
        raise TransientError(f"{title} sent a web page or other XML in place of data")


def group_ranges(ranges: Iterable[ByteRange]) -> Iterator[list[ByteRange]]:
    """Group ranges that are close enough in the file for one request."""
    group: list[ByteRange] = []
    for start, size in sorted(ranges):
        if group:
            (first_start, _), (last_start, last_size) = group[0], group[-1]
            gap, total = start - (last_start + last_size), start + size - first_start
            if gap > MAX_GAP_BYTES or total > MAX_REQUEST_BYTES:
                yield group
                group = []
        group.append((start, size))
    if group:
        yield group
