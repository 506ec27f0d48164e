"""Where a TIFF's strips or tiles lie in its file, and a stand-in file that holds some of them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from rasterio.io import MemoryFile

from ...formats import tiff_tags as tags
from ...formats.tiff_tags import Tags
from ...grid import Array, Window

ByteRange = tuple[int, int]  # a first byte, and a size
LARGEST_GAP, LARGEST_READ = 16_384, 8_000_000
OVERVIEW_OR_MASK = 1 | 4


class BlockIndex:
    """The blocks of one image: the full one, an overview or a mask."""

    def __init__(self, image: Tags) -> None:
        def number(tag: int) -> int:
            return int(image[tag].numbers[0])

        self.shape = height, width = number(tags.HEIGHT), number(tags.WIDTH)
        if tags.TILE_WIDTH in image:
            self._block = number(tags.TILE_HEIGHT), number(tags.TILE_WIDTH)
            listed = image[tags.TILE_OFFSETS], image[tags.TILE_BYTE_COUNTS]
        else:
            self._block = number(tags.STRIP_ROWS) if tags.STRIP_ROWS in image else height, width
            listed = image[tags.STRIP_OFFSETS], image[tags.STRIP_BYTE_COUNTS]
        counts = -(-height // self._block[0]), -(-width // self._block[1])
        self.spans: Array = np.column_stack([tag.numbers for tag in listed]).reshape(-1, *counts, 2)

    def under(self, window: Window, bands: Sequence[int]) -> list[ByteRange]:
        """`bands` count from 1, and matter where each is stored apart."""
        (height, width), spans = self._block, self.spans
        spans = spans[
            :,
            window.row // height : -(-window.bottom // height),
            window.col // width : -(-window.right // width),
        ]
        if bands and len(spans) > 1:
            spans = spans[np.array(bands) - 1]
        return [(start, size) for start, size in spans.reshape(-1, 2).tolist() if size]


def first_page(directories: Iterator[Tags]) -> list[BlockIndex]:
    """Return the first image, with the overviews and masks."""
    first, *others = directories
    kinds = (
        int(image.get(tags.SUBFILE_TYPE, tags.Tag.from_number(0)).numbers[0]) for image in others
    )
    further = (image for image, kind in zip(others, kinds, strict=True) if kind & OVERVIEW_OR_MASK)
    return [BlockIndex(image) for image in (first, *further)]


def neighbours(spans: list[ByteRange]) -> Iterator[list[ByteRange]]:
    """Group spans that lie close enough in the file for one request."""
    group: list[ByteRange] = []
    for span in sorted(spans):
        if group and (
            span[0] - sum(group[-1]) > LARGEST_GAP or sum(span) - group[0][0] > LARGEST_READ
        ):
            yield group
            group = []
        group.append(span)
    if group:
        yield group


@contextmanager
def sparse_file(size: int, pieces: Mapping[ByteRange, bytes]) -> Iterator[str]:
    """Yield GDAL's name for a file of `size` bytes that holds only these pieces."""
    runs: list[list[int]] = []  # a first byte in the file, that in the memory, and a size
    parts, end, held = [], 0, 0
    for (start, _), piece in sorted(pieces.items()):
        if fresh := piece[max(end - start, 0) :]:
            if start > end or not runs:
                runs.append([start, held, 0])
            parts.append(fresh)
            runs[-1][2] += len(fresh)
            end, held = start + len(piece), held + len(fresh)
    runs.append([0, held, size])  # so that any other byte fails to be read, and is not 0
    with ExitStack() as stack:
        memory = stack.enter_context(MemoryFile(b"".join(parts), ext=".bin"))
        regions = "".join(
            f"<SubfileRegion><Filename>{memory.name}</Filename>"
            f"<DestinationOffset>{start}</DestinationOffset><SourceOffset>{at}</SourceOffset>"
            f"<RegionLength>{length}</RegionLength></SubfileRegion>"
            for start, at, length in runs
        )
        text = f"<VSISparseFile><Length>{size}</Length>{regions}</VSISparseFile>"
        yield f"/vsisparse/{stack.enter_context(MemoryFile(text.encode(), ext='.xml')).name}"
