"""Read and write the directories (IFDs) of TIFF and BigTIFF files.

Tags are kept in memory, and written, as little-endian.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..grid import Array

WIDTH, HEIGHT, SAMPLES, SUBFILE_TYPE = 256, 257, 277, 254
STRIP_OFFSETS, STRIP_ROWS, STRIP_BYTE_COUNTS = 273, 278, 279
TILE_WIDTH, TILE_HEIGHT, TILE_OFFSETS, TILE_BYTE_COUNTS = 322, 323, 324, 325
PIXEL_SCALE, TIE_POINT, TRANSFORMATION = 33550, 33922, 34264
PHOTOMETRIC, COLOUR_MAP, GDAL_METADATA = 262, 320, 42112
GEO_KEYS = 34735, 34736, 34737
SHORT, LONG, DOUBLE, LONG8 = 3, 4, 12, 16  # field types
TYPE_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 16: 8}
CLASSIC, BIG = b"II*\0", b"II+\0"  # little-endian signatures of TIFF and BigTIFF
BIG_ENDIAN = b"MM\0*", b"MM\0+"
MAX_DIRECTORIES, MAX_TAG_BYTES = 64, 50_000_000


class Tag(NamedTuple):
    type: int
    data: bytes

    @classmethod
    def from_number(cls, number: int) -> "Tag":
        return cls.from_numbers([number])

    @classmethod
    def from_numbers(cls, numbers: Sequence[int] | Array, kind: int = LONG) -> "Tag":
        return cls(kind, np.asarray(numbers, f"<u{TYPE_SIZES[kind]}").tobytes())

    @property
    def numbers(self) -> Array:
        """The values of an integer tag."""
        return np.frombuffer(self.data, f"<u{TYPE_SIZES[self.type]}").astype(np.int64)


Tags = dict[int, Tag]


def read_directories(
    read: Callable[[int, int], bytes], *, any_byte_order: bool = False
) -> Iterator[Tags]:
    """Yield the tags of each image, reading through `read(start, size)`.

    Yield nothing if the file is not a TIFF, or is big-endian and `any_byte_order` is false.
    """
    header = read(0, 16)
    order = ">" if any_byte_order and header[:4] in BIG_ENDIAN else "<"
    if order == "<" and header[:4] not in (CLASSIC, BIG):
        return
    count_format, offset_format = _formats(is_big=b"+" in header[:4], order=order)
    (start,) = offset_format.unpack_from(header, offset_format.size)
    entry = struct.Struct(f"{order}HH{offset_format.format[1]}{offset_format.size}s")
    for _ in range(MAX_DIRECTORIES):
        (count,) = count_format.unpack(read(start, count_format.size))
        table_size = min(count, 0xFFFF) * entry.size + offset_format.size
        table = read(start + count_format.size, table_size)
        tags = {}
        for number, kind, length, value in entry.iter_unpack(table[: -offset_format.size]):
            size = length * TYPE_SIZES.get(kind, 0)
            if 0 < size < MAX_TAG_BYTES:
                is_inline = size <= offset_format.size
                data = value[:size] if is_inline else read(offset_format.unpack(value)[0], size)
                if order == ">":
                    data = np.frombuffer(data, f"u{TYPE_SIZES[kind]}").byteswap().tobytes()
                tags[number] = Tag(kind, data)
        yield tags
        (start,) = offset_format.unpack(table[-offset_format.size :])
        if not start:
            return


def encode_header(start: int, *, is_big: bool = False) -> bytes:
    """Return the header of a file whose first directory is at `start`."""
    return BIG + struct.pack("<HHQ", 8, 0, start) if is_big else CLASSIC + struct.pack("<I", start)


def encode_directory(tags: Tags, start: int, *, is_big: bool = False, following: int = 0) -> bytes:
    """Return the bytes of a directory at `start`. `following` is the start of the next, if any."""
    count_format, offset_format = _formats(is_big=is_big)
    entry = struct.Struct(f"<HH{offset_format.format[1]}{offset_format.size}s")
    entries, overflow = [count_format.pack(len(tags))], b""
    overflow_start = start + count_format.size + entry.size * len(tags) + offset_format.size
    for number, (kind, data) in sorted(tags.items()):
        value = data
        if len(data) > offset_format.size:
            value = offset_format.pack(overflow_start + len(overflow))
            overflow += data + bytes(len(data) % 2)
        entries.append(entry.pack(number, kind, len(data) // TYPE_SIZES[kind], value))
    return b"".join([*entries, offset_format.pack(following), overflow])


def encode_file(
    tags: Tags, blocks: Sequence[bytes | memoryview], offsets_tag: int, sizes_tag: int
) -> bytes:
    """Return a TIFF file that holds these compressed strips or tiles."""
    sizes = [len(block) for block in blocks]
    *offsets, end = accumulate(sizes, initial=8)
    offsets = [offset if size else 0 for offset, size in zip(offsets, sizes, strict=True)]
    tags = tags | {offsets_tag: Tag.from_numbers(offsets), sizes_tag: Tag.from_numbers(sizes)}
    start = end + end % 2  # a directory starts on an even byte
    return b"".join([encode_header(start), *blocks, bytes(end % 2), encode_directory(tags, start)])


def _formats(*, is_big: bool, order: str = "<") -> tuple[struct.Struct, struct.Struct]:
    """Return the struct formats of a directory's entry count and of an offset."""
    count, offset = ("Q", "Q") if is_big else ("H", "I")
    return struct.Struct(order + count), struct.Struct(order + offset)
