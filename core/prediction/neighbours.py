"""Joining the scenes of sites that touch, so that their borders cut no object and leave no seam."""

from collections.abc import Sequence

import numpy as np
import shapely
from rasterio import Affine

from ..errors import RecipeError
from ..grid import Array, Grid, Window
from ..raster import features, lattice
from ..raster.mosaic import Mosaic
from ..raster.source import Pixels, Source, combine_masks, none_if_all_valid
from ..vector.geometry import connected_components, keep_polygons, object_array
from .imagery import Scene

MAX_HIDDEN_SHARE = 0.9  # of a site; neighbouring tiles overlap by less


def join_neighbours(scenes: Sequence[Scene], patch_size: int) -> list[Scene]:
    """Return the scenes, with those that touch on one pixel grid as one. The first counts."""
    reach = shapely.box(*np.array([s.grid.crop(s.grid.window.padded(1)).bounds for s in scenes]).T)
    pairs = shapely.STRtree(reach).query(reach).T.tolist()
    pairs = [(a, b) for a, b in pairs if a < b and _share_lattice(scenes[a], scenes[b])]
    for a, b in pairs:
        _require_not_hidden(scenes[a], scenes[b])
    links = [(a, b) for a, b in pairs if _are_stored_alike(scenes[a], scenes[b])]
    left, right = np.array(links, int).reshape(-1, 2).T
    firsts = connected_components(left, right, len(scenes))
    groups = ([scenes[n] for n in np.flatnonzero(firsts == first)] for first in np.unique(firsts))
    return [_join(group, patch_size) if len(group) > 1 else group[0] for group in groups]


def _share_lattice(first: Scene, second: Scene) -> bool:
    alignment = lattice.alignment(second.grid, first.grid)
    return bool(alignment and alignment.factor == 1)


def _are_stored_alike(first: Scene, second: Scene) -> bool:
    pairs = zip(first.sources, second.sources, strict=True)
    return all(_storage(one) == _storage(other) for one, other in pairs)


def _storage(source: Source) -> tuple[int, str, str]:
    profile = source.profile
    return len(profile.bands), profile.dtype, str(profile.nodata)  # as text, so that NaN equals NaN


def _require_not_hidden(first: Scene, second: Scene) -> None:
    """Raise if a site repeats an earlier one's ground in other imagery, as another date does."""
    if _imagery(first) == _imagery(second):
        return
    above, below = (
        shapely.union_all(_area_at(_window_on(first.grid, scene), scene))
        for scene in (first, second)
    )
    if above.intersection(below).area > MAX_HIDDEN_SHARE * below.area:
        raise RecipeError(
            f"The sites {first.name} and {second.name} show the same ground in different imagery, "
            "so one file cannot hold both. Give one site's image as the imagery or, for maps, a "
            "folder as the output."
        )


def _imagery(scene: Scene) -> list[object]:
    """Return the date, years and files of each source, which do not depend on the site's area."""
    profiles = (source.profile for source in scene.sources)
    return [(p.notes.get("archive", p.notes).get("date"), p.years, p.part_files) for p in profiles]


def _join(scenes: Sequence[Scene], patch_size: int) -> Scene:
    first = scenes[0]
    grid = first.grid.crop(Window.union(_window_on(first.grid, scene) for scene in scenes))
    windows = [_window_on(grid, scene) for scene in scenes]
    # A small site's patches showed the imagery around it, so that fills what no site covers.
    surroundings = [window.padded(patch_size) for window in windows]
    sources: list[Source] = []
    for tiles in zip(*(scene.sources for scene in scenes), strict=True):
        pairs = list(zip(tiles, scenes, strict=True))
        own = [tile if s.area is None else _Clipped(tile, s.area) for tile, s in pairs]
        around = [lattice.Cropped(tile, s.grid.window.padded(patch_size)) for tile, s in pairs]
        sources.append(Mosaic([*own, *around], windows + surroundings, grid))
    area = np.concatenate(list(map(_area_at, windows, scenes)))
    return Scene(first.name, grid, sources, area, tuple(scenes))


class _Clipped(Source):
    """A source that is valid only in some polygons, which are in its pixels."""

    def __init__(self, source: Source, area: Array) -> None:
        self._source, self._area, self.profile = source, area, source.profile

    def read(self, window: Window) -> Pixels:
        box = shapely.box(window.col, window.row, window.right, window.bottom)
        polygons = self._area[shapely.intersects(self._area, box)]
        if not len(polygons):
            return Pixels(self.profile.new_array(window.shape, 0), np.zeros(window.shape, bool))
        transform = Affine.translation(window.col, window.row)
        inside = features.geometry_mask(polygons, window.shape, transform, invert=True)
        values, valid = self._source.read(window)
        return Pixels(values, none_if_all_valid(combine_masks(valid, inside)))


def _window_on(grid: Grid, scene: Scene) -> Window:
    col, row = grid.to_pixels(scene.grid.to_world(np.zeros((1, 2))))[0].tolist()
    return scene.grid.window.shifted(round(row), round(col))


def _area_at(window: Window, scene: Scene) -> Array:
    """Return a scene's area in the pixels of the grid on which it has this window."""
    box = shapely.box(window.col, window.row, window.right, window.bottom)
    if scene.area is None:
        return object_array([box])
    moved = shapely.transform(
        scene.area, lambda points: points + np.array([window.col, window.row])
    )
    return keep_polygons(shapely.intersection(moved, box))
