"""Deflate, with the fastest settings that still give small files."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..grid import Array

codec: Any  # ISA-L if it is installed, which is faster; otherwise zlib
try:
    from isal import isal_zlib as codec
except ImportError:
    codec = zlib

ZLIB_HEADER, LAST_BLOCK = b"\x78\x01", b"\x03\x00"  # the last block is empty
ADLER_BASE = 65_521
# When ISA-L 2.32 starts on a long input, about one result in 5,000 depends on the compressor's
# address in memory. Compressing a short block first makes the output deterministic.
PRIMING_BYTES = 8


class Segment(NamedTuple):
    """Deflated data without back-references to earlier data, so segments can be concatenated."""

    data: bytes
    length: int  # before compression
    checksum: int  # Adler-32


def deflate(filtered_pixels: Array) -> bytes:
    """Compress predictor-filtered pixels into a zlib stream."""
    return b"".join(zlib_stream([deflate_segment(filtered_pixels)]))


def deflate_segment(filtered_pixels: Array) -> Segment:
    data = np.ascontiguousarray(filtered_pixels).data.cast("B")
    # Filtered pixels have runs but few other repeats, so searching for those only costs time.
    strategy = {"strategy": zlib.Z_RLE} if codec is zlib else {}
    compressor = codec.compressobj(1, zlib.DEFLATED, -zlib.MAX_WBITS, **strategy)
    parts = (data[:PRIMING_BYTES], data[PRIMING_BYTES:])
    deflated = b"".join(compressor.compress(p) + compressor.flush(zlib.Z_SYNC_FLUSH) for p in parts)
    return Segment(deflated, data.nbytes, codec.adler32(data))


def zlib_stream(segments: Sequence[Segment]) -> list[bytes]:
    """Return the byte strings that, joined, make one zlib stream of the segments."""
    low, high = 1, 0  # the two halves of an Adler-32 checksum
    for _, length, checksum in segments:
        high = (high + (checksum >> 16) + length * (low - 1)) % ADLER_BASE
        low = (low + (checksum & 0xFFFF) - 1) % ADLER_BASE
    ending = LAST_BLOCK + (high << 16 | low).to_bytes(4, "big")
    return [ZLIB_HEADER, *(segment.data for segment in segments), ending]
