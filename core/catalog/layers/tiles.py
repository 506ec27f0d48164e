"""Put the tiles of a STAC layer on a dataset's grid.

Tiles are on one lattice if they share their pixel size and corners. Those are joined before they
are warped, so that interpolation reaches across their edges.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ...grid import Bounds, Grid, Window
from ...raster import lattice
from ...raster.mosaic import Mosaic
from ...raster.source import Pixels, Profile, Source, none_if_all_valid
from ...raster.warp import PointTransform, Warped, footprint, to_grid, transform_margin

# For a tile's CRS, the transform from the grid's CRS to it, or None for PROJ's default.
InverseFor = Callable[[str], PointTransform | None]


def is_on_lattice(first: Grid, second: Grid) -> bool:
    alignment = lattice.alignment(first, second)
    return alignment is not None and alignment.factor == 1


def group_by_lattice(tiles: Sequence[Source]) -> list[list[Source]]:
    """Group the tiles by lattice, keeping their order."""
    groups: list[list[Source]] = []
    for tile in tiles:
        grid = tile.profile.grid
        if group := next((g for g in groups if is_on_lattice(grid, g[0].profile.grid)), None):
            group.append(tile)
        else:
            groups.append([tile])
    return groups


def join(tiles: Sequence[Source]) -> Source:
    """Join tiles that are on one lattice."""
    base = tiles[0].profile.grid
    windows = [_window_on(base, tile.profile.grid) for tile in tiles]
    extent = Window.union(windows)
    return Mosaic(tiles, [w.shifted(-extent.row, -extent.col) for w in windows], base.crop(extent))


def _window_on(base: Grid, grid: Grid) -> Window:
    col, row = np.rint(base.to_pixels(np.array([grid.transform[2::3]]))[0]).astype(int).tolist()
    return grid.window.shifted(row, col)


def mosaic_on(
    grid: Grid, sources: Sequence[Source], resampling: str, inverse_for: InverseFor | None = None
) -> Source:
    """Resample each source straight to `grid`, and join them with the first on top."""
    placed, windows = list[Source](), []
    for source in sources:
        native = source.profile.grid
        inverse = inverse_for and inverse_for(native.crs)
        margin = transform_margin(native, grid, inverse)
        window = footprint(native.crop(native.window.padded(margin)), grid)
        part = grid.crop(window) if window.area else grid
        if inverse:
            placed.append(Warped(source, part, resampling, inverse))
        else:
            placed.append(to_grid(source, part, resampling))
        windows.append(window)
    return Mosaic(placed, windows, grid)


def elevation_surface(
    sources: Sequence[Source], grid: Grid, box: Bounds, withheld: Bounds | None, resampling: str
) -> Source:
    """Join elevation tiles of any widths over a lon/lat box, with sea level where there is none.

    The result is on the lattice of `grid` if a tile is, and otherwise on the finest.
    """
    grids = [source.profile.grid for source in sources]
    base = min(grids, key=lambda native: (not is_on_lattice(native, grid), native.pixel_area))
    extent = base.crop(base.window_covering(box))
    sea = _SeaLevel(replace(sources[0].profile, grid=extent, parts=(), part_files=()), withheld)
    return mosaic_on(extent, [*sources, sea], "nearest" if resampling == "nearest" else "bilinear")


class _SeaLevel(Source):
    """A height of 0 on a grid in degrees. It is missing inside the box `withheld`."""

    def __init__(self, profile: Profile, withheld: Bounds | None) -> None:
        self.profile = profile
        self._withheld = profile.grid.window_covering(withheld or (0, 0, 0, 0))

    def read(self, window: Window) -> Pixels:
        valid = np.ones(window.shape, bool)
        if (unknown := self._withheld.intersection(window)).area:
            valid[unknown.slices_in(window)] = False
        return Pixels(self.profile.new_array(window.shape, 0), none_if_all_valid(valid))
