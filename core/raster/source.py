"""What every kind of imagery offers: a profile and `read(window)`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..formats.tiff import Band
from ..grid import Array, Bools, Grid, Window


class Pixels(NamedTuple):
    values: Array  # (bands, height, width)
    valid: Bools | None  # (height, width); None when no pixel is missing

    def crop(self, rows: slice, cols: slice) -> "Pixels":
        valid = None if self.valid is None else self.valid[rows, cols]
        return Pixels(self.values[:, rows, cols], none_if_all_valid(valid))

    def as_png(self) -> bytes | None:
        """Return the PNG file that these pixels came in, which spares encoding them."""
        return None


class PixelsWithFile(Pixels):
    """A wrapper that changes pixels makes plain ones, and so drops the file."""

    png: bytes | None = None

    def as_png(self) -> bytes | None:
        return self.png


@dataclass(frozen=True)
class Profile:
    grid: Grid
    bands: tuple[Band, ...]
    dtype: str
    nodata: float | None
    product_id: str
    fingerprint: dict[str, Any]
    block_shape: tuple[int, int] = (512, 512)  # what is decoded at once
    categorical: frozenset[int] = frozenset()  # bands, from 0, that must not be interpolated
    notes: dict[str, Any] = field(default_factory=dict)  # what we do that mapcv does not
    parts: tuple[tuple[Any, Grid], ...] = ()  # the fingerprint and own grid of each file
    part_files: tuple[tuple[Path, ...], ...] = ()  # for each part, the local files that hold it
    source_type: str = "geotiff"  # the manifest's source_type
    credit: str | None = None  # what its provider asks to have said
    fits_area: bool = False  # the grid was made for the area, and is not to be cropped to it
    is_remote: bool = False  # a file on a server
    has_resolution: bool = True  # if not, the grid is only its extent
    tiles: tuple[int, int] | None = None  # the zoom and the number of web tiles

    @property
    def pixel_bytes(self) -> int:
        return len(self.bands) * np.dtype(self.dtype).itemsize

    @property
    def pad_value(self) -> float:
        """The value beyond the raster's edge. In float data 0 would pass for a measurement."""
        return self.nodata if self.nodata is not None and np.dtype(self.dtype).kind == "f" else 0

    def new_array(self, shape: tuple[int, int], fill: float | None = None) -> Array:
        """Return an array for this source's values; without `fill` it is uninitialised.

        A pixel's bands lie side by side in memory, which is how files store them.
        """
        values = np.empty((*shape, len(self.bands)), self.dtype)
        if fill is not None:
            values.fill(fill)
        return values.transpose(2, 0, 1)


class Source(ABC):
    """Sources hold no open file, so any thread or process may read from one."""

    profile: Profile

    @abstractmethod
    def read(self, window: Window) -> Pixels:
        """Read a window that lies inside the grid."""

    def read_many(self, windows: Sequence[Window]) -> list[Pixels]:
        """Read windows that lie close together."""
        pixels = self.read(whole := Window.union(windows))
        return [pixels.crop(*window.slices_in(whole)) for window in windows]

    def with_margin(self, margin: int) -> "Source":
        """Return this imagery with `margin` more pixels on each side, where it has more to give."""
        return self


class VirtualSource(Protocol):
    """Imagery that is best made directly on the dataset's grid."""

    profile: Profile

    def on_grid(self, grid: Grid, area: Array | None, /) -> Source:
        """`area` holds the area's polygons, in pixels of `grid`."""

    def on_other_grid(self, grid: Grid, /) -> Source:
        """Return the imagery that `on` chose, on another grid."""


def none_if_all_valid(valid: Bools | None) -> Bools | None:
    return None if valid is None or valid.all() else valid


def combine_masks(first: Bools | None, second: Bools | None) -> Bools | None:
    """Combine two validity masks."""
    if first is None or second is None:
        return second if first is None else first
    return first & second
