"""A scene's finished map, read back from the checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..grid import Array, Window
from ..review.colours import Colour
from .decoder import TILE, Results
from .windows import Block


@dataclass(frozen=True)
class MapFormat:
    bands: list[str]
    dtype: str
    nodata: float
    classes: Mapping[int, str] = field(default_factory=dict)  # if the one band holds class IDs
    colours: Mapping[int, Colour] = field(default_factory=dict)
    is_multi_label: bool = False  # each band is 1 where its class is


def part_name(block: Block, row: int) -> str:
    """Return the name of a block's row of tiles. Each is an array that is named by its column."""
    return f"{block.scene}_{block.window.col}_{row}"


class SavedMap:
    def __init__(self, index: int, results: Results, map_format: MapFormat) -> None:
        self.scene, self.format = results.scenes[index], map_format
        self._checkpoint, self._side = results.checkpoint, results.block_side
        self._blocks = {block.window[:2]: block for block in results.blocks[index]}

    @property
    def parts(self) -> list[Window]:
        """The windows outside which the map is empty."""
        return [block.window for block in self._blocks.values()]

    def read(self, window: Window) -> Array | None:
        """Return (bands, height, width), or None if no window of the model came near."""
        values, inside = None, window.intersection(self.scene.grid.window)
        for tile in inside.blocks(TILE) if inside.area else ():
            if (saved := self._tile(tile)) is None:
                continue
            if values is None:
                values = np.full((len(saved), *window.shape), self.format.nodata, saved.dtype)
            part = inside.intersection(tile)
            (rows, cols), own = part.slices_in(window), part.slices_in(tile)
            values[:, rows, cols] = saved[:, own[0], own[1]]
        return values

    def _tile(self, tile: Window) -> Array | None:
        side = self._side
        block = self._blocks.get((tile.row // side * side, tile.col // side * side))
        return self._checkpoint.load(part_name(block, tile.row), str(tile.col)) if block else None
