"""The interface of all imagery: a `Profile` and `read(window)`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..formats.tiff import Band
from ..grid import Array, Bools, Grid, Window

UNNAMED_BAND = re.compile(r"b\d+")  # the name of a band that has none of its own


class Pixels(NamedTuple):
    """The values of a window, and where they are valid."""

    values: Array  # (bands, height, width)
    valid: Bools | None  # (height, width); None when no pixel is missing

    def crop(self, rows: slice, cols: slice) -> "Pixels":
        valid = None if self.valid is None else self.valid[rows, cols]
        return Pixels(self.values[:, rows, cols], none_if_all_valid(valid))

    def as_png(self) -> bytes | None:
        """Return the PNG file that these pixels were decoded from, if any, to save encoding."""
        return None


class PixelsWithPng(Pixels):
    """Pixels with the PNG that they were decoded from. Any conversion returns plain `Pixels`."""

    png: bytes | None = None

    def as_png(self) -> bytes | None:
        return self.png


class WebTiles(NamedTuple):
    """The XYZ tiles that a source downloads."""

    zoom: int
    tile_count: int


@dataclass(frozen=True)
class Profile:
    """The metadata of a source."""

    grid: Grid
    bands: tuple[Band, ...]
    dtype: str
    nodata: float | None
    product_id: str  # the imagery's name in messages and in the manifest
    fingerprint: dict[str, Any]  # identifies the imagery, so that an update detects a change
    block_shape: tuple[int, int] = (512, 512)  # the tiles or strips that are decoded as a whole
    categorical: frozenset[int] = frozenset()  # 0-based bands that must not be interpolated
    colours: tuple[str, ...] = ()  # red, green, blue or "" for each band, as its file tags them
    notes: dict[str, Any] = field(default_factory=dict)  # processing steps, for the manifest
    parts: tuple[tuple[Any, Grid], ...] = ()  # the fingerprint and native grid of each file
    part_files: tuple[tuple[Path, ...], ...] = ()  # for each of `parts`, its file and sidecars
    source_type: str = "geotiff"  # as the manifest records it
    credit: str | None = None  # the provider's attribution text
    years: tuple[int, ...] = ()  # the year of each date that it shows; empty if unknown
    fits_area: bool = False  # the grid already covers just the area, so do not crop it
    is_remote: bool = False  # whether it is a file on a server
    has_resolution: bool = True  # false for a vector layer, whose grid gives only the extent
    web_tiles: WebTiles | None = None
    pads_with_nodata: bool = False  # even if it is integer data

    @property
    def pixel_bytes(self) -> int:
        return len(self.bands) * np.dtype(self.dtype).itemsize

    @property
    def pad_value(self) -> float:
        """The fill value outside the raster. In float data, 0 would look like a measurement."""
        uses_nodata = self.pads_with_nodata or np.dtype(self.dtype).kind == "f"
        return self.nodata if self.nodata is not None and uses_nodata else 0

    def new_array(self, shape: tuple[int, int], fill: float | None = None) -> Array:
        """Return a (bands, height, width) array of this data type, uninitialised without `fill`.

        Its memory is pixel-interleaved, like that of the files that are read and written.
        """
        values = np.empty((*shape, len(self.bands)), self.dtype)
        if fill is not None:
            values.fill(fill)
        return values.transpose(2, 0, 1)


class Source(ABC):
    """Imagery on a grid. It holds no open file, so any thread or process may read from it."""

    profile: Profile

    @abstractmethod
    def read(self, window: Window) -> Pixels:
        """Read a window that lies inside the grid."""

    def read_many(self, windows: Sequence[Window]) -> list[Pixels]:
        """Read several windows that lie close together."""
        pixels = self.read(union := Window.union(windows))
        return [pixels.crop(*window.slices_in(union)) for window in windows]

    def with_margin(self, margin: int) -> "Source":
        """Return this source with `margin` more pixels on each side, if it can provide them."""
        return self


class VirtualSource(Protocol):
    """Imagery that is produced directly on the dataset's grid, instead of being warped to it."""

    profile: Profile

    def on_grid(self, grid: Grid, area: Array | None, /) -> Source:
        """Return the imagery on `grid`. `area` holds the area's polygons, in its pixels."""

    def on_other_grid(self, grid: Grid, /) -> Source:
        """Return the same imagery that `on_grid` selected, on another grid."""


def none_if_all_valid(valid: Bools | None) -> Bools | None:
    return None if valid is None or valid.all() else valid


def combine_masks(first: Bools | None, second: Bools | None) -> Bools | None:
    """Return where both validity masks are true. None means all valid."""
    if first is None or second is None:
        return second if first is None else first
    return first & second
