"""Join rasters that lie on one grid. Where they overlap, the first valid pixel wins."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..grid import Grid, Window
from .source import Pixels, Source, none_if_all_valid


class Mosaic(Source):
    """Sources that each fill one window of `grid`. The first gives the bands and the data type."""

    def __init__(self, tiles: Sequence[Source], windows: Sequence[Window], grid: Grid) -> None:
        self._tiles, self._windows = tiles, np.array(windows)
        profiles = [tile.profile for tile in tiles]
        self.profile = replace(
            profiles[0],
            grid=grid,
            notes={key: value for profile in profiles for key, value in profile.notes.items()},
            credit="; ".join(dict.fromkeys(filter(None, (p.credit for p in profiles)))),
            is_remote=any(profile.is_remote for profile in profiles),
            parts=tuple(part for profile in profiles for part in profile.parts),
            part_files=tuple(paths for profile in profiles for paths in profile.part_files),
        )

    def read(self, window: Window) -> Pixels:
        fill = self.profile.nodata or 0
        values, valid = self.profile.new_array(window.shape, fill), np.zeros(window.shape, bool)
        tops, lefts, heights, widths = self._windows.T
        touching = (tops < window.bottom) & (tops + heights > window.row)
        touching &= (lefts < window.right) & (lefts + widths > window.col)
        for index in np.flatnonzero(touching):
            tile_window = Window.from_list(self._windows[index].tolist())
            part = tile_window.intersection(window)
            rows, cols = part.slices_in(window)
            to_fill = ~valid[rows, cols]
            if not to_fill.any():
                continue
            pixels = self._tiles[index].read(part.shifted(-tile_window.row, -tile_window.col))
            if pixels.valid is not None:
                to_fill &= pixels.valid
            where = True if to_fill.all() else to_fill  # a plain copy is faster
            np.copyto(values[:, rows, cols], pixels.values, where=where)
            valid[rows, cols] |= to_fill
        return Pixels(values, none_if_all_valid(valid))
