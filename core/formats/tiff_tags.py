"""The directories of TIFF and BigTIFF files. Tags are held, and written, little-endian."""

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
GDAL_METADATA = 42112
LONG, DOUBLE, LONG8 = 4, 12, 16
TYPE_SIZES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8, 16: 8}
CLASSIC, BIG = b"II*\0", b"II+\0"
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
        """The values of a tag of whole numbers."""
        return np.frombuffer(self.data, f"<u{TYPE_SIZES[self.type]}").astype(np.int64)


Tags = dict[int, Tag]


def read_directories(
    read: Callable[[int, int], bytes], *, any_order: bool = False
) -> Iterator[Tags]:
    """Yield each image's tags, from `read(start, size)`; nothing for another kind of file."""
    opening = read(0, 16)
    order = ">" if any_order and opening[:4] in BIG_ENDIAN else "<"
    if order == "<" and opening[:4] not in (CLASSIC, BIG):
        return
    counter, word = _formats(is_big=b"+" in opening[:4], order=order)
    (start,) = word.unpack_from(opening, word.size)
    entry = struct.Struct(f"{order}HH{word.format[1]}{word.size}s")
    for _ in range(MAX_DIRECTORIES):
        (count,) = counter.unpack(read(start, counter.size))
        table = read(start + counter.size, min(count, 0xFFFF) * entry.size + word.size)
        tags = {}
        for number, kind, items, value in entry.iter_unpack(table[: -word.size]):
            size = items * TYPE_SIZES.get(kind, 0)
            if 0 < size < MAX_TAG_BYTES:
                is_inline = size <= word.size
                data = value[:size] if is_inline else read(word.unpack(value)[0], size)
                if order == ">":
                    data = np.frombuffer(data, f"u{TYPE_SIZES[kind]}").byteswap().tobytes()
                tags[number] = Tag(kind, data)
        yield tags
        (start,) = word.unpack(table[-word.size :])
        if not start:
            return


def encode_header(start: int, *, is_big: bool = False) -> bytes:
    """Return the opening bytes of a file whose directory is at `start`."""
    return BIG + struct.pack("<HHQ", 8, 0, start) if is_big else CLASSIC + struct.pack("<I", start)


def encode_directory(tags: Tags, start: int, *, is_big: bool = False) -> bytes:
    """Return the bytes of a last directory that will stand at `start`."""
    counter, word = _formats(is_big=is_big)
    entry = struct.Struct(f"<HH{word.format[1]}{word.size}s")
    entries, overflow = [counter.pack(len(tags))], b""
    overflow_start = start + counter.size + entry.size * len(tags) + word.size
    for number, (kind, data) in sorted(tags.items()):
        value = data
        if len(data) > word.size:
            value = word.pack(overflow_start + len(overflow))
            overflow += data + bytes(len(data) % 2)
        entries.append(entry.pack(number, kind, len(data) // TYPE_SIZES[kind], value))
    return b"".join([*entries, bytes(word.size), overflow])


def encode_file(
    tags: Tags, blocks: Sequence[bytes | memoryview], offsets_tag: int, sizes_tag: int
) -> bytes:
    """Return a TIFF that holds these compressed strips or tiles."""
    sizes = [len(block) for block in blocks]
    *offsets, end = accumulate(sizes, initial=8)
    placed = {
        offsets_tag: Tag.from_numbers(
            [at if size else 0 for at, size in zip(offsets, sizes, strict=True)]
        ),
        sizes_tag: Tag.from_numbers(sizes),
    }
    start = end + end % 2
    return b"".join(
        [encode_header(start), *blocks, bytes(end % 2), encode_directory(tags | placed, start)]
    )


def _formats(*, is_big: bool, order: str = "<") -> tuple[struct.Struct, struct.Struct]:
    """Return the formats of a directory's length, and of an offset."""
    return struct.Struct(order + "HQ"[is_big]), struct.Struct(order + "IQ"[is_big])
