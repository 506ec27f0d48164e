"""Writing a predicted map as a tiled GeoTIFF, with overviews, colours and class names."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from pathlib import Path

import numpy as np
import shapely

from .. import files
from ..errors import RecipeError
from ..formats.tiff import Band
from ..formats.tiled_tiff import TILE_SIZE, TiledTiffWriter
from ..grid import Array, Grid, Window
from ..host import Host
from ..parallel.progress import Progress
from ..raster import lattice
from ..raster.nodata import has_data
from .imagery import Scene
from .tiles import MapFormat, SavedMap

MAX_JOINED_TILES = 4_000_000  # each costs some bytes of memory and of the file, even if it is empty


def common_grid(scenes: Sequence[Scene]) -> tuple[Grid, list[Window]]:
    """Return the grid that covers all scenes, and the window of each on it."""
    first, windows = scenes[0].grid, []
    for scene in scenes:
        alignment = lattice.alignment(scene.grid, first)
        if alignment and alignment.factor == 1:
            windows.append(alignment.window(scene.grid))
    union = Window.union(windows)
    is_too_large = len(scenes) > 1 and union.area > MAX_JOINED_TILES * TILE_SIZE**2
    if len(windows) < len(scenes) or is_too_large:
        raise RecipeError(
            "The sites lie far apart or on different grids, so one GeoTIFF cannot hold them. Give "
            "a folder as the output, for a GeoTIFF of each site, or a .gpkg file."
        )
    return first.crop(union), [window.shifted(-union.row, -union.col) for window in windows]


def write_geotiff(path: Path, maps: Sequence[SavedMap], host: Host) -> None:
    """Write the maps of scenes that share a grid. Where they overlap, the first one counts."""
    map_format = maps[0].format
    grid, windows = common_grid([item.scene for item in maps])
    blank = np.full(len(map_format.bands), map_format.nodata, map_format.dtype)
    names = {f"CLASS_{number}": name for number, name in map_format.classes.items()}
    with (
        files.atomic_path(path, (".aux.xml", ".ovr", ".msk")) as temporary,
        temporary.open("wb") as file,
    ):
        writer = TiledTiffWriter(file, grid, list(map(Band, map_format.bands)), blank, names)
        writer.set_colours(map_format.colours)
        writer.write_with_overviews(_Mosaic(maps, windows, host))
        writer.finish()
    if map_format.classes:
        files.write_atomic(Path(f"{path}.aux.xml"), _category_names(map_format))


class _Mosaic:
    """The maps of several scenes as the tiles of one image."""

    def __init__(self, maps: Sequence[SavedMap], windows: Sequence[Window], host: Host) -> None:
        self._maps, self._windows, self._host = maps, windows, host
        parts = [
            (index, part.shifted(window.row, window.col))
            for index, (item, window) in enumerate(zip(maps, windows, strict=True))
            for part in item.parts
        ]
        self._owners = np.array([index for index, _ in parts], int)
        self._tree = shapely.STRtree([_box(part) for _, part in parts])
        tile_count = sum(len(part.blocks(TILE_SIZE)) for _, part in parts)
        self._progress = Progress(host, tile_count, "tiles written")

    def is_empty(self, window: Window) -> bool:
        return not len(self._tree.query(_box(window)))

    def read(self, tile: Window) -> Array | None:
        self._host.stop_if_cancelled()
        self._progress.advance()
        joined = None
        for index in np.unique(self._owners[self._tree.query(_box(tile))]).tolist():
            item, window = self._maps[index], self._windows[index]
            values = item.read(tile.shifted(-window.row, -window.col))
            if joined is not None and values is not None:
                joined = np.where(has_data(joined, item.format.nodata), joined, values)
            elif values is not None:
                joined = values
        return joined


def _box(window: Window) -> shapely.Polygon:
    """Return the box around a window's pixel centres, which does not touch its neighbours'."""
    return shapely.box(window.col, window.row, window.right - 1, window.bottom - 1)


def _category_names(map_format: MapFormat) -> str:
    """Return the sidecar file from which GDAL, and so QGIS, takes the names of a band's values."""
    names = (map_format.classes.get(n, "") for n in range(max(map_format.classes) + 1))
    categories = "".join(f"      <Category>{escape(name, False)}</Category>\n" for name in names)
    return (
        '<PAMDataset>\n  <PAMRasterBand band="1">\n    <CategoryNames>\n'
        f"{categories}    </CategoryNames>\n  </PAMRasterBand>\n</PAMDataset>\n"
    )
