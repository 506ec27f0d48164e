"""Many rasters as one. Where they overlap, the first with a valid pixel wins."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import shapely

from ... import crs
from ...errors import InputError, join_names
from ...grid import Grid, Window
from ...host import Host
from ...raster import lattice
from ...raster.raster_file import READ_OPTION_KEYS
from ...raster.sampling import CELL_SIZE, sample_cells
from ...raster.source import Pixels, Profile, Source, none_if_all_valid
from ...raster.warp import Warped
from ...report import Report
from .settings import RasterImagery

SIZE_TOLERANCE = 0.02  # pixel sizes, or amounts of ground, this close count as equal
HIDDEN_FRACTION, SAMPLED_CELLS = 0.9, 48


class Mosaic(Source):
    """The grid is one tile's, grown to hold the rest. Tiles off it are warped."""

    def __init__(
        self, tiles: Sequence[Source], name: str, settings: RasterImagery, report: Report
    ) -> None:
        first, commonest = tiles[0].profile, _tile_with_commonest_size(tiles).profile
        model = first if settings.mosaic_grid == "first" else commonest
        base = _recorded_grid(model.grid, settings.mosaic_transform)
        self._tiles: list[Source] = []
        places, warped = [], []
        for tile in tiles:
            _require_compatible(first, tile.profile)
            own = tile.profile.grid
            fit = lattice.alignment(own, base)
            place = fit.window(own) if fit else _window_over(tile.profile, base)
            if fit:
                grid = base.crop(place)
                self._tiles.append(lattice.Regridded(tile, grid, fit._replace(row=0, col=0)))
            else:
                self._tiles.append(Warped(tile, base.crop(place), settings.resampling))
                warped.append(tile.profile.product_id)
            places.append(place)
        whole = Window.union(places)
        self._places = np.array([place.shifted(-whole.row, -whole.col) for place in places])

        notes = {key: value for tile in self._tiles for key, value in tile.profile.notes.items()}
        notes |= {} if model is commonest else {"mosaic_grid": "first"}
        self.profile = replace(
            first,
            grid=base.crop(whole),
            product_id=f"{name} ({len(tiles)} files)",
            fingerprint=_fingerprint([tile.profile for tile in tiles]),
            notes=notes,
            credit="; ".join(dict.fromkeys(filter(None, (t.profile.credit for t in tiles)))),
            is_remote=any(tile.profile.is_remote for tile in tiles),
            parts=tuple(part for tile in tiles for part in tile.profile.parts),
            part_files=tuple(paths for tile in tiles for paths in tile.profile.part_files),
        )
        if warped:
            report.warn(
                f"{len(warped):,} of the {len(tiles):,} files of {name} are warped onto the grid "
                f"of {model.product_id}: {join_names(dict.fromkeys(warped), 5)}."
            )

    def require_none_hidden(self, numbers: range, host: Host) -> None:
        """Refuse files, found in one folder or by one glob, of which one hides another."""
        tops, lefts, heights, widths = self._places[numbers].T
        boxes = shapely.box(lefts, tops, lefts + widths, tops + heights)
        upper, lower = shapely.STRtree(boxes).query(boxes)
        upper, lower = upper[upper < lower], lower[upper < lower]
        shared = shapely.area(shapely.intersection(boxes[upper], boxes[lower]))
        is_covered = shared >= HIDDEN_FRACTION * shapely.area(boxes[lower])
        for pair in sorted(
            zip(upper[is_covered].tolist(), lower[is_covered].tolist(), strict=True)
        ):
            host.stop_if_cancelled()
            if self._hides(*(numbers[n] for n in pair)):
                top, hidden = (self._tiles[numbers[n]].profile.product_id for n in pair)
                raise InputError(
                    f"{top} hides nearly all of {hidden}, so they are no tiles of one mosaic. If "
                    "they are dates or bands, give one of them, or each as a source of its own. "
                    "To lay one over the other, list the files in imagery.path, the top one first."
                )

    def _hides(self, upper: int, lower: int) -> bool:
        """Where the upper file has no imagery, as in its collar, the lower one shows."""
        above, below = (Window.from_list(self._places[n].tolist()) for n in (upper, lower))
        shown, hidden, is_same = 0, 0, True
        side = min(max(min(below.shape) // 4, 64), CELL_SIZE)
        for cell in islice(sample_cells(below, side), SAMPLED_CELLS):
            values, valid = self._tiles[lower].read(cell.shifted(-below.row, -below.col))
            valid = np.ones(cell.shape, bool) if valid is None else valid
            shown += int(valid.sum())
            if (part := cell.intersection(above)).area:
                top = self._tiles[upper].read(part.shifted(-above.row, -above.col))
                rows, cols = part.slices_in(cell)
                covered = valid[rows, cols] & (True if top.valid is None else top.valid)
                hidden += int(covered.sum())
                is_same &= np.array_equal(values[:, rows, cols][:, covered], top.values[:, covered])
        # Tiling with an overlap leaves narrow last tiles that only repeat their neighbours.
        is_offcut = is_same and below.area <= above.area / 2
        return hidden >= HIDDEN_FRACTION * shown > 0 and not is_offcut

    def read(self, window: Window) -> Pixels:
        fill = self.profile.nodata or 0
        values, valid = self.profile.new_array(window.shape, fill), np.zeros(window.shape, bool)
        tops, lefts, heights, widths = self._places.T
        touching = (tops < window.bottom) & (tops + heights > window.row)
        touching &= (lefts < window.right) & (lefts + widths > window.col)
        for index in np.flatnonzero(touching):
            place = Window.from_list(self._places[index].tolist())
            part = place.intersection(window)
            rows, cols = part.slices_in(window)
            wanted = ~valid[rows, cols]
            if not wanted.any():
                continue
            read = self._tiles[index].read(part.shifted(-place.row, -place.col))
            if read.valid is not None:
                wanted &= read.valid
            np.copyto(values[:, rows, cols], read.values, where=True if wanted.all() else wanted)
            valid[rows, cols] |= wanted
        return Pixels(values, none_if_all_valid(valid))


def _recorded_grid(own: Grid, transform: Sequence[float] | None) -> Grid:
    """Return a grid with a dataset's pixels, so that tiles can come and go in an update."""
    if transform is None:
        return own
    a, b, c, d, e, f = transform
    kept = replace(own, transform=(a, b, c, d, e, f))
    is_near = kept.pixel_area and np.allclose(kept.pixel_size, own.pixel_size, SIZE_TOLERANCE, 0)
    return kept if is_near and not lattice.alignment(own, kept) else own


def _tile_with_commonest_size(tiles: Sequence[Source]) -> Source:
    """Return the first tile with the pixel size that covers most ground; on a tie, the finest."""
    grids = [tile.profile.grid for tile in tiles]
    if len({(grid.crs, grid.pixel_size) for grid in grids}) == 1:
        return tiles[0]
    middles = ((grid, (grid.width / 2, grid.height / 2)) for grid in grids)
    sizes = np.sqrt([math.prod(crs.pixel_metres(*middle)) for middle in middles])
    ground = sizes**2 * [grid.window.area for grid in grids]
    groups: list[list[int]] = []  # from fine to coarse
    for index in np.argsort(sizes).tolist():
        if groups and sizes[index] <= sizes[groups[-1][-1]] * (1 + SIZE_TOLERANCE):
            groups[-1].append(index)
        else:
            groups.append([index])
    most = max(ground[group].sum() for group in groups)
    return tiles[min(next(g for g in groups if ground[g].sum() >= most * (1 - SIZE_TOLERANCE)))]


def _require_compatible(first: Profile, other: Profile) -> None:
    def summary(profile: Profile) -> str:
        return f"{len(profile.bands)} bands of {profile.dtype}"

    if summary(first) != summary(other):
        raise InputError(
            f"A mosaic's files must be alike, but {first.product_id} has {summary(first)} and "
            f"{other.product_id} has {summary(other)}. Choose bands, or leave one of them out."
        )
    if [band[1:] for band in first.bands] != [band[1:] for band in other.bands]:
        raise InputError(
            f"{first.product_id} and {other.product_id} store values with different scales or "
            "offsets, so they cannot be one mosaic. Convert them to one unit first."
        )


def _window_over(tile: Profile, grid: Grid) -> Window:
    bounds = crs.project_bounds(tile.grid.bounds, tile.grid.crs, grid.crs)
    if bounds is None or bounds[0] > bounds[2]:
        raise InputError(
            f"{tile.product_id} has no place in {crs.display_name(grid.crs)}, the mosaic's CRS. "
            "Make a dataset of its own from it."
        )
    return grid.window_covering(bounds)


def _fingerprint(tiles: Sequence[Profile]) -> dict[str, Any]:
    files = [
        {"name": tile.product_id}
        | {k: v for k, v in tile.fingerprint.items() if k not in READ_OPTION_KEYS}
        for tile in tiles
    ]
    shared = {key: tiles[0].fingerprint[key] for key in READ_OPTION_KEYS}
    return {"kind": "mosaic", "files": files, **shared}
