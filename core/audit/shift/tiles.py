"""The bounded sample for estimating shifts: square tiles, pieced together from patches."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...dataset.manifest import Manifest
from ...dataset.patch_files import read_images, valid_mask
from ...errors import DatasetError
from ...grid import Array, Bools, Floats, Window
from ...raster.sampling import spread_order

TILE_SIZE = 256
MAX_TILES, MAX_READS = 32, 768  # for a dataset; tiny patches would need many reads for a tile
MIN_NEW_SHARE = 0.25  # of its part of a tile, for an overlapping patch to be worth reading


class Tile(NamedTuple):
    window: Window
    images: dict[str, Array]  # by source name
    valid: Bools
    patches: list[int]


def tile_budget(patch_size: int) -> int:
    """Return how many tiles to sample from one dataset."""
    return min(max(MAX_READS * patch_size**2 // TILE_SIZE**2, 1), MAX_TILES)


class TileSampler:
    """Chooses and reads tiles of the patches that are in use. The tiles never overlap."""

    def __init__(self, manifest: Manifest, in_use: Bools, patch_size: int) -> None:
        self._manifest, self._size = manifest, patch_size
        self._patches = np.flatnonzero(in_use)
        corners = np.array([(entry["col"], entry["row"]) for entry in manifest.entries], int)
        self._corners = corners.reshape(-1, 2)[in_use]
        self._band_counts: dict[str, int] = {}  # by source name, as in the first patch read
        self._read_patch = lru_cache(maxsize=2)(self._read_uncached)  # for patches of many tiles

    def choose(self, count: int, vertices: Floats | None = None) -> list[Window]:
        """Return evenly spread tiles, from those with the most label `vertices` if given."""
        if not len(self._corners):
            return []
        origin, size = self._corners.min(axis=0), self._size
        columns = (self._corners[:, 0].max() + size - origin[0]) // TILE_SIZE + 1

        def tile_numbers(col_row: Array) -> Array:
            col, row = ((col_row - origin) // TILE_SIZE).astype(np.int64).T
            return np.asarray(np.where((col >= 0) & (col < columns), row * columns + col, -1))

        steps = np.arange(min(size, TILE_SIZE) // 2, size, TILE_SIZE)
        offsets = np.dstack(np.meshgrid(steps, steps)).reshape(-1, 1, 2)
        numbers = np.unique(tile_numbers((self._corners + offsets).reshape(-1, 2)))
        if vertices is not None:
            labelled, counts = np.unique(tile_numbers(vertices), return_counts=True)
            ranked = labelled[np.argsort(-counts, kind="stable")]
            ranked = ranked[np.isin(ranked, numbers)]
            numbers = np.sort(ranked[: max(count, len(ranked) // 2)])
        rows, cols = np.divmod(np.sort(numbers[spread_order(len(numbers))[:count]]), columns)
        corners = origin + TILE_SIZE * np.column_stack([cols, rows])
        return [
            Window(row=row, col=col, height=TILE_SIZE, width=TILE_SIZE)
            for col, row in corners.tolist()
        ]

    def read(self, window: Window) -> Tile:
        """Return a tile. Where there is no readable patch, its pixels are invalid."""
        tile = Tile(window, {}, np.zeros(window.shape, bool), [])
        is_read = np.zeros(window.shape, bool)
        for patch in self._overlapping(window):
            extent = self._manifest.window(self._manifest.entries[patch])
            part = extent.intersection(window)
            here, there = part.slices_in(window), part.slices_in(extent)
            if np.count_nonzero(is_read[here]) > (1 - MIN_NEW_SHARE) * part.area:
                continue
            is_read[here] = True
            if pixels := self._read_patch(patch):
                images, valid = pixels
                for name, values in images.items():
                    if name not in tile.images:
                        tile.images[name] = np.zeros((len(values), *window.shape), values.dtype)
                    tile.images[name][:, here[0], here[1]] = values[:, there[0], there[1]]
                tile.valid[here] = valid[there]
                tile.patches.append(patch)
        return tile

    def _overlapping(self, window: Window) -> Sequence[int]:
        """Return the patches that reach into a window, those with the largest part first."""
        starts = np.maximum(self._corners, (window.col, window.row))
        stops = np.minimum(self._corners + self._size, (window.right, window.bottom))
        areas = (stops - starts).clip(0).prod(axis=1)
        rows = np.flatnonzero(areas)
        return list(self._patches[rows[np.argsort(-areas[rows], kind="stable")]].tolist())

    def _read_uncached(self, patch: int) -> tuple[dict[str, Array], Bools] | None:
        """Return a patch's images and validity. Other checks report one that is damaged."""
        manifest, shape = self._manifest, (self._size, self._size)
        try:
            images = read_images(manifest, manifest.entries[patch])
            valid = valid_mask(manifest, manifest.entries[patch], shape)
        except DatasetError:
            return None
        for name, values in images.items():
            if values.shape != (self._band_counts.setdefault(name, len(values)), *shape):
                return None
        return images, valid
