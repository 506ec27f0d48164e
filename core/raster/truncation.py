"""Detect a truncated raster file before any of it is used.

GDAL reads the missing part of some formats as zeros. For others it fails only on reaching that
part.
"""

import struct
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..formats import tiff_tags as tags
from .storage import Storage

TAIL_BYTES = 65_536  # some programs append data after the end marker
JPEG_END, MIN_TRAILING_ZEROS = b"\xff\xd9", 256
MIN_ASCII_HEADER_WORDS = 10
RAW_DRIVERS = ("ENVI", "EHdr", "ERS")
TIFF_BLOCK_TAGS = (
    (tags.TILE_OFFSETS, tags.TILE_BYTE_COUNTS),
    (tags.STRIP_OFFSETS, tags.STRIP_BYTE_COUNTS),
)
NETCDF_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8}  # bytes, by the classic format's type code


def require_not_truncated(dataset: Any, storage: Storage) -> None:
    """Raise an InputError if a local file is shorter than its header says."""
    if not storage.is_remote and _is_truncated(dataset):
        raise InputError(
            f"{storage.path} cannot be read: it is truncated. Copy or download it again."
        )


def _is_truncated(dataset: Any) -> bool:
    paths = [path for path in map(Path, dataset.files) if path.is_file()]
    if not paths or paths[0] != Path(dataset.files[0]):
        return False
    path, value_count = paths[0], dataset.count * dataset.height * dataset.width
    if dataset.driver in RAW_DRIVERS:
        bits = int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 0))
        expected_size = value_count * (bits or 8 * np.dtype(dataset.dtypes[0]).itemsize) // 8
        is_compressed = dataset.tags(ns="ENVI").get("file_compression", "0") != "0"
        raw_file = path.with_suffix("") if dataset.driver == "ERS" else path
        return not is_compressed and raw_file.is_file() and raw_file.stat().st_size < expected_size
    if dataset.driver == "AAIGrid":  # GDAL can take hours to fail on a truncated one
        with path.open("rb") as file:
            word_count = sum(len(line.split()) for line in file)
        return bool(word_count < value_count + MIN_ASCII_HEADER_WORDS)
    if dataset.driver == "PNG":
        return b"IEND" not in _tail(path)
    if dataset.driver.startswith(("JPEG", "JP2")):  # an aborted copy can leave zeros
        tail = _tail(path)
        stripped = tail.rstrip(b"\0")
        ends_in_zeros = len(tail) - len(stripped) >= MIN_TRAILING_ZEROS
        return ends_in_zeros and not stripped.endswith(JPEG_END)
    end_readers = {"GTiff": _tiff_end, "netCDF": _netcdf_end}
    try:
        read_end = end_readers.get(dataset.driver)
        return read_end is not None and read_end(path) > path.stat().st_size
    except (EOFError, struct.error):
        return True


def _tail(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - TAIL_BYTES, 0))
        return file.read()


def _tiff_end(path: Path) -> int:
    """Return the end offset of the second-to-last block, masks and overviews included.

    The last block is skipped, since some programs overstate its size. If it really is truncated,
    reading it fails.
    """
    with path.open("rb") as file:

        def read(start: int, size: int) -> bytes:
            file.seek(start)
            if len(data := file.read(size)) < size:
                raise EOFError
            return data

        ends = [
            image[starts].numbers + image[sizes].numbers
            for image in tags.read_directories(read, any_byte_order=True)
            for starts, sizes in TIFF_BLOCK_TAGS
            if starts in image
            and sizes in image
            and len(image[starts].numbers) == len(image[sizes].numbers)
        ]
    return int(np.sort(np.concatenate([[0, 0], *ends]))[-2])


def _netcdf_end(path: Path) -> int:
    """Return the minimum size of a classic netCDF file. The library itself checks netCDF-4."""
    with path.open("rb") as file:

        def read_int(code: str = ">I") -> int:
            return int(struct.unpack(code, file.read(struct.calcsize(code)))[0])

        def skip(size: int) -> None:
            file.seek(size + -size % 4, 1)  # fields are padded to four bytes

        def read_list() -> range:
            """Read a list's header, and return a range over its items."""
            read_int()  # the list's type tag
            return range(read_int())

        def skip_attributes() -> None:
            for _ in read_list():
                skip(read_int())  # the name
                skip(NETCDF_SIZES.get(read_int(), 1) * read_int())

        if (magic := file.read(4)) not in (b"CDF\x01", b"CDF\x02"):
            return 0
        record_count, dimensions = max(read_int(">i"), 0), []
        for _ in read_list():
            skip(read_int())  # a dimension's name
            dimensions.append(read_int())
        skip_attributes()
        end, record_starts, record_size = 0, [], 0
        for _ in read_list():
            skip(read_int())  # a variable's name
            shape = [dimensions[read_int()] for _ in range(read_int())]
            skip_attributes()
            size = NETCDF_SIZES.get(read_int(), 1) * int(
                np.prod([n for n in shape if n], dtype=int)
            )
            _, start = read_int(), read_int(">I" if magic[3] == 1 else ">Q")
            if shape[:1] == [0]:  # along the unlimited dimension
                record_starts.append(start)
                record_size += size
            else:
                end = max(end, start + size)
    return max(end, min(record_starts, default=0) + record_count * record_size)
