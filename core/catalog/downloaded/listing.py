"""List the files in folders, zips and tars, and read them where they are."""

import os
import re
import tarfile
import xml.etree.ElementTree as ET  # nosec B405
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ...errors import InputError

PACKED_NAME = re.compile(r"\.(zip|tar|tgz|tar\.gz)$", re.IGNORECASE)
UNFINISHED_NAME = re.compile(r"\.(part|partial|crdownload|incomplete|download)$", re.IGNORECASE)
PRODUCT_NAME = re.compile(r"S2[A-D]_MSIL|L[CETO]0\d_|HLS\.[LS]30\.")
COPY_NUMBER = r"(?: ?\(\d+\))?"  # what a browser adds to the name of a second download
HEAD_BYTES = 4096  # a zip or tar starts with the names of its first members
MAX_DEPTH = 9  # the bands of a SAFE lie four folders down, and unzipping adds more
MAX_FILES = 200_000  # enough for 2,000 unpacked SAFEs
MAX_METADATA_BYTES = 20_000_000
READ_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error)


@dataclass(frozen=True)
class ProductFile:
    """A file on disk, or a member of a zip or tar."""

    container: Path  # the file itself, or the zip or tar
    member: str = ""

    @property
    def path(self) -> Path:
        """The path that it would have if its zip or tar were a folder."""
        return self.container / self.member

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def gdal_path(self) -> str:
        if not self.member:
            return str(self.container)
        system = "vsizip" if _is_zip(self.container) else "vsitar"
        return f"/{system}/{{{self.container.as_posix()}}}/{self.member.removeprefix('./')}"

    def read_bytes(self) -> bytes:
        """Return the contents of a metadata file."""
        with _damage_errors(self.container):
            data = _read(self, _version(self.container))
        if len(data) > MAX_METADATA_BYTES:
            raise InputError(
                f"{self.path} is over {MAX_METADATA_BYTES:,} bytes: it is no metadata."
            )
        return data

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """Turn the errors from parsing this metadata file into an InputError."""
        try:
            yield
        except (ET.ParseError, LookupError, ValueError, TypeError, ArithmeticError) as error:
            raise InputError(
                f"{self.path} is truncated or damaged ({error}). Download it again."
            ) from None


def list_files(path: Path) -> list[ProductFile]:
    """Return the files in a zip or tar, or under a folder and in the zips and tars there."""
    if not path.is_dir():
        with _damage_errors(path):
            return [ProductFile(path, name) for name in _members(path, _version(path))]
    files = []
    for count, file in enumerate(_walk(path)):
        if count == MAX_FILES:
            raise InputError(f"{path} holds over {MAX_FILES:,} files. Choose a folder inside it.")
        if PRODUCT_NAME.match(file.name) and UNFINISHED_NAME.search(file.name):
            raise InputError(f"{file} is an unfinished download. Finish it, or remove it.")
        try:
            files += list_files(file) if PACKED_NAME.search(file.name) else [ProductFile(file)]
        except InputError:
            if is_packed_product(file):  # a folder of downloads may hold any other zip
                raise
    return files


def is_packed_product(path: Path) -> bool:
    """Return whether a file is a product's zip or tar, even if it is renamed and truncated."""
    if not PACKED_NAME.search(path.name):
        return False
    head = b""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    return bool(PRODUCT_NAME.match(path.name) or PRODUCT_NAME.search(head.decode("latin-1")))


def _walk(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root, followlinks=True):
        is_deepest = len(Path(folder).parts) - len(root.parts) == MAX_DEPTH
        subfolders[:] = [] if is_deepest else sorted(filter(_is_visible, subfolders))
        yield from (Path(folder, name) for name in sorted(filter(_is_visible, names)))


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


# These two are cached because each call decompresses a .tar.gz from its start.


@lru_cache(maxsize=256)
def _members(path: Path, _version: object) -> tuple[str, ...]:
    if _is_zip(path):
        with zipfile.ZipFile(path) as zip_file:
            names = [member.filename for member in zip_file.infolist() if not member.is_dir()]
    else:
        with tarfile.open(path) as tar:
            names = [member.name for member in tar if member.isfile()]
    return tuple(sorted(name for name in names if all(map(_is_visible, Path(name).parts))))


@lru_cache(maxsize=64)
def _read(file: ProductFile, _version: object) -> bytes:
    size = MAX_METADATA_BYTES + 1
    if not file.member:
        with file.container.open("rb") as stream:
            return stream.read(size)
    if _is_zip(file.container):
        with zipfile.ZipFile(file.container) as zip_file, zip_file.open(file.member) as member:
            return member.read(size)
    with tarfile.open(file.container) as tar:
        contents = tar.extractfile(next(info for info in tar if info.name == file.member))
        return contents.read(size) if contents else b""


@contextmanager
def _damage_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except READ_ERRORS as error:
        raise InputError(
            f"{path} cannot be read: it is truncated or damaged. Download it again."
        ) from error
