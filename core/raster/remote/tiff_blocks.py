"""The byte ranges of a TIFF's tiles or strips, and a sparse file that holds some of them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from rasterio.io import MemoryFile

from ...formats import tiff_tags as tags
from ...formats.tiff_tags import Tags
from ...grid import Array, Window
from ...net.remote_file import ByteRange

OVERVIEW_OR_MASK = 1 | 4  # bits of the NewSubfileType tag


class BlockIndex:
    """The blocks of one TIFF directory: the full-size image, an overview or a mask."""

    def __init__(self, image: Tags) -> None:
        def tag_value(tag: int) -> int:
            return int(image[tag].numbers[0])

        self.tags = image
        self.shape = height, width = tag_value(tags.HEIGHT), tag_value(tags.WIDTH)
        if tags.TILE_WIDTH in image:
            self.block_shape = tag_value(tags.TILE_HEIGHT), tag_value(tags.TILE_WIDTH)
            offsets, sizes = image[tags.TILE_OFFSETS], image[tags.TILE_BYTE_COUNTS]
        else:
            strip_rows = tag_value(tags.STRIP_ROWS) if tags.STRIP_ROWS in image else height
            self.block_shape = strip_rows, width
            offsets, sizes = image[tags.STRIP_OFFSETS], image[tags.STRIP_BYTE_COUNTS]
        rows, cols = math.ceil(height / self.block_shape[0]), math.ceil(width / self.block_shape[1])
        # Indexed by plane, block row and block column.
        self._ranges = np.column_stack([offsets.numbers, sizes.numbers]).reshape(-1, rows, cols, 2)

    @property
    def block_sizes(self) -> Array:
        return self._ranges[..., 1]

    def ranges_under(self, window: Window, bands: Sequence[int] = ()) -> list[ByteRange]:
        """Return the ranges of the blocks that a window touches, without sparse blocks.

        `bands` are 1-based, and matter only if each band has a plane of its own.
        """
        height, width = self.block_shape
        ranges = self._ranges[
            :,
            window.row // height : math.ceil(window.bottom / height),
            window.col // width : math.ceil(window.right / width),
        ]
        if bands and len(ranges) > 1:
            ranges = ranges[np.array(bands) - 1]
        return [(start, size) for start, size in ranges.reshape(-1, 2).tolist() if size]


def index_first_image(directories: Iterable[Tags]) -> list[BlockIndex]:
    """Index a TIFF's first image, and then its overviews and masks."""
    first, *others = directories
    return [BlockIndex(image) for image in (first, *filter(_is_overview_or_mask, others))]


def _is_overview_or_mask(image: Tags) -> bool:
    subfile_type = image.get(tags.SUBFILE_TYPE)
    return subfile_type is not None and bool(subfile_type.numbers[0] & OVERVIEW_OR_MASK)


@dataclass
class _Region:
    """A run of the sparse file's bytes that is held in memory."""

    file_offset: int
    memory_offset: int
    size: int


@contextmanager
def sparse_file(size: int, pieces: Iterable[tuple[int, bytes]]) -> Iterator[str]:
    """Yield a /vsisparse/ path to a file of `size` bytes, of which only `pieces` can be read.

    Each piece is an offset and its data.
    """
    regions: list[_Region] = []
    contents, file_end, memory_end = [], 0, 0
    for offset, piece in sorted(pieces):
        if new_bytes := piece[max(file_end - offset, 0) :]:  # pieces can overlap
            if offset > file_end or not regions:
                regions.append(_Region(offset, memory_end, 0))
            contents.append(new_bytes)
            regions[-1].size += len(new_bytes)
            file_end, memory_end = offset + len(piece), memory_end + len(new_bytes)
    # A last region points past the end of memory, so other bytes fail to read instead of being 0.
    regions.append(_Region(0, memory_end, size))
    with MemoryFile(b"".join(contents), ext=".bin") as memory:
        elements = "".join(
            f"<SubfileRegion><Filename>{memory.name}</Filename>"
            f"<DestinationOffset>{region.file_offset}</DestinationOffset>"
            f"<SourceOffset>{region.memory_offset}</SourceOffset>"
            f"<RegionLength>{region.size}</RegionLength></SubfileRegion>"
            for region in regions
        )
        xml = f"<VSISparseFile><Length>{size}</Length>{elements}</VSISparseFile>"
        with MemoryFile(xml.encode(), ext=".xml") as description:
            yield f"/vsisparse/{description.name}"
