"""Write PNG files directly. Pillow's adaptive filtering takes several times as long."""

import struct
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..grid import Array
from .deflate import Segment, codec, deflate_segment, zlib_stream

SIGNATURE, END = b"\x89PNG\r\n\x1a\n", b"\0\0\0\0IEND\xaeB`\x82"
COLOUR_TYPES = {1: 0, 3: 2}  # by band count: grey, RGB
SUB_FILTER, UP_FILTER = 1, 2


class RowCache(NamedTuple):
    """Compressed rows, shared by patches that are `step` rows apart and overlap vertically."""

    step: int
    row: int  # the patch's top row in its raster
    segments: dict[int, Segment]  # strips of `step` rows by top row, for one column of patches


def encode_png(pixels: Array, row_cache: RowCache | None = None) -> bytes:
    """Encode (height, width, 1 or 3) pixels of uint8 or uint16."""
    height, width, bands = pixels.shape
    step, row, segments = row_cache or RowCache(height, 0, {})
    strip_tops = range(row, row + height, step)
    for top in strip_tops:
        if top not in segments:
            segments[top] = deflate_segment(_apply_filter(pixels[top - row : top - row + step]))
    data = zlib_stream([segments[top] for top in strip_tops])
    del segments[row]  # later patches start further down
    header = _header(width, height, 8 * pixels.itemsize, bands)
    return b"".join([SIGNATURE, *header, *_chunk(b"IDAT", data), END])


def _apply_filter(pixels: Array) -> Array:
    """Apply the Up filter. The first row uses Sub, so that it needs no row above it."""
    height, width, bands = pixels.shape
    big_endian = pixels.astype(pixels.dtype.newbyteorder(">"), copy=False)
    rows = big_endian.reshape(height, width * bands).view(np.uint8)
    filtered, pixel_bytes = np.empty((height, 1 + rows.shape[1]), np.uint8), bands * pixels.itemsize
    filtered[:, 0] = UP_FILTER
    filtered[0, 0], filtered[0, 1:] = SUB_FILTER, rows[0]
    filtered[0, 1 + pixel_bytes :] -= rows[0, :-pixel_bytes]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    return filtered


def _chunk(name: bytes, parts: Sequence[bytes]) -> tuple[bytes, ...]:
    body = b"".join([name, *parts])
    return struct.pack(">I", len(body) - len(name)), body, struct.pack(">I", codec.crc32(body))


def is_plain_rgb(data: bytes, side: int) -> bool:
    """Return whether `data` is an intact, square, 8-bit RGB PNG with no ancillary chunks."""
    start = SIGNATURE + b"".join(_header(side, side, 8, 3))
    if not (data.startswith(start) and data.endswith(END)):
        return False
    rest = memoryview(data)[len(start) : -len(END)]
    while bytes(rest[4:8]) == b"IDAT":
        end = 8 + int.from_bytes(rest[:4], "big")
        if rest[end : end + 4] != struct.pack(">I", codec.crc32(rest[4:end])):
            return False
        rest = rest[end + 4 :]
    return not rest


@cache
def _header(width: int, height: int, depth: int, bands: int) -> tuple[bytes, ...]:
    fields = struct.pack(">IIBBBBB", width, height, depth, COLOUR_TYPES[bands], 0, 0, 0)
    return _chunk(b"IHDR", [fields])
