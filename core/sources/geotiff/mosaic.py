"""A mosaic of rasters. Where they overlap, the first valid pixel wins.

A tile here is one whole file of the mosaic.
"""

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
from ...raster.mosaic import Mosaic
from ...raster.raster_file import READ_OPTION_KEYS
from ...raster.sampling import SAMPLE_SIZE, sample_windows
from ...raster.source import Profile, Source
from ...raster.warp import Warped
from ...remedies import FILES_AS_SITES
from ...report import Report
from .paths import dates_in_name
from .settings import RasterImagery

SIZE_TOLERANCE = 0.02  # pixel sizes or areas with this relative difference count as equal
HIDDEN_FRACTION = 0.9  # a file counts as hidden if another covers this much of it
HIDDEN_DATE_FRACTION = 0.25  # the same, for files of one extent whose names have other dates
SAMPLED_WINDOWS = 48
UNNOTICED_PIXELS = 0.2  # a file whose pixels move less than this is warped without a warning


class FileMosaic(Mosaic):
    """Rasters on the grid of one of them, extended to cover all. Unaligned ones are warped."""

    def __init__(
        self, tiles: Sequence[Source], name: str, settings: RasterImagery, report: Report
    ) -> None:
        first, commonest = tiles[0].profile, _tile_with_commonest_size(tiles).profile
        reference = first if settings.mosaic_grid == "first" else commonest
        base = _recorded_grid(reference.grid, settings.mosaic_transform)
        placed: list[Source] = []
        windows, warped_names = [], []
        for tile in tiles:
            _check_compatible(first, tile.profile)
            native = tile.profile.grid
            alignment = lattice.alignment(native, base)
            window = alignment.window(native) if alignment else _covering_window(tile.profile, base)
            if alignment:
                grid = base.crop(window)
                placed.append(lattice.Regridded(tile, grid, alignment._replace(row=0, col=0)))
            else:
                placed.append(Warped(tile, base.crop(window), settings.resampling))
                if not _is_nearly_on(native, base):
                    warped_names.append(tile.profile.product_id)
            windows.append(window)
        extent = Window.union(windows)
        windows = [window.shifted(-extent.row, -extent.col) for window in windows]
        super().__init__(placed, windows, base.crop(extent))
        self.profile = replace(
            self.profile,
            product_id=f"{name} ({len(tiles)} files)",
            fingerprint=_fingerprint([tile.profile for tile in tiles]),
            years=tuple(sorted({year for tile in tiles for year in tile.profile.years}))[-1:],
            notes=self.profile.notes | ({} if reference is commonest else {"mosaic_grid": "first"}),
        )
        if warped_names:
            has_one_crs = all(tile.profile.grid.crs == base.crs for tile in tiles)
            report.warn(
                f"{len(warped_names):,} of the {len(tiles):,} files of {name} are warped onto the "
                f"grid of {reference.product_id}: {join_names(dict.fromkeys(warped_names), 5)}."
                + ("" if has_one_crs else " To keep each in its CRS, use " + FILES_AS_SITES + ".")
            )

    def require_no_covered_tile(self, indexes: range, host: Host) -> None:
        """Raise an InputError if one file of a folder or glob hides much of another."""
        tops, lefts, heights, widths = self._windows[indexes].T
        boxes = shapely.box(lefts, tops, lefts + widths, tops + heights)
        upper, lower = shapely.STRtree(boxes).query(boxes)
        upper, lower = upper[upper < lower], lower[upper < lower]
        overlap = shapely.area(shapely.intersection(boxes[upper], boxes[lower]))
        is_covered = overlap >= HIDDEN_FRACTION * shapely.area(boxes[lower])
        pairs = zip(upper[is_covered].tolist(), lower[is_covered].tolist(), strict=True)
        for pair in sorted(pairs):
            host.stop_if_cancelled()
            if self._hides(*(indexes[n] for n in pair)):
                top, hidden = (self._tiles[indexes[n]].profile.product_id for n in pair)
                raise InputError(
                    f"{top} hides much of {hidden}, so they are not tiles of one mosaic. If "
                    "they are dates or bands, give one of them, or each as a source of its own. "
                    "To lay one over the other, list the files in imagery.path, the top one first."
                )

    def _hides(self, upper: int, lower: int) -> bool:
        """Return whether the upper tile's valid pixels cover too much of the lower tile's."""
        upper_box, lower_box = (Window.from_list(self._windows[n].tolist()) for n in (upper, lower))
        lower_count, hidden_count, is_same = 0, 0, True
        side = min(max(min(lower_box.shape) // 4, 64), SAMPLE_SIZE)
        for sample in islice(sample_windows(lower_box, side), SAMPLED_WINDOWS):
            values, valid = self._tiles[lower].read(sample.shifted(-lower_box.row, -lower_box.col))
            valid = np.ones(sample.shape, bool) if valid is None else valid
            lower_count += int(valid.sum())
            if (part := sample.intersection(upper_box)).area:
                top = self._tiles[upper].read(part.shifted(-upper_box.row, -upper_box.col))
                rows, cols = part.slices_in(sample)
                covered = valid[rows, cols] & (True if top.valid is None else top.valid)
                hidden_count += int(covered.sum())
                is_same &= np.array_equal(values[:, rows, cols][:, covered], top.values[:, covered])
        # Tiling with an overlap leaves narrow last tiles that only repeat their neighbours.
        is_redundant_edge = is_same and lower_box.area <= upper_box.area / 2
        # Two dates of one place hide less of each other if their clouds are NoData.
        dates = {dates_in_name(self._tiles[n].profile.product_id) for n in (upper, lower)} - {()}
        is_other_date = len(dates) > 1 and lower_box.area >= HIDDEN_FRACTION * upper_box.area
        fraction = HIDDEN_DATE_FRACTION if is_other_date else HIDDEN_FRACTION
        is_hidden = lower_count > 0 and hidden_count >= fraction * lower_count
        return is_hidden and not is_redundant_edge


def _is_nearly_on(tile: Grid, grid: Grid) -> bool:
    """Return whether a tile's pixels almost coincide with a grid's, as web tiles in degrees do."""
    corners = np.array([(0, 0), (tile.width, 0), (0, tile.height), (tile.width, tile.height)])
    offsets = grid.to_pixels(tile.to_world(corners)) - corners
    error = np.abs(offsets - offsets[0].round()).max()
    return crs.is_same(tile.crs, grid.crs) and bool(error < UNNOTICED_PIXELS)


def _recorded_grid(native: Grid, transform: Sequence[float] | None) -> Grid:
    """Return `native` with an existing dataset's transform, if their pixel sizes are close.

    The pixels then stay in place when an update adds or removes tiles.
    """
    if transform is None:
        return native
    a, b, c, d, e, f = transform
    recorded = replace(native, transform=(a, b, c, d, e, f))
    is_near = np.allclose(recorded.pixel_size, native.pixel_size, rtol=SIZE_TOLERANCE, atol=0)
    is_usable = recorded.pixel_area and is_near and not lattice.alignment(native, recorded)
    return recorded if is_usable else native


def _tile_with_commonest_size(tiles: Sequence[Source]) -> Source:
    """Return the first tile of the pixel size that covers the most area; on a tie, the finest."""
    grids = [tile.profile.grid for tile in tiles]
    if len({(grid.crs, grid.pixel_size) for grid in grids}) == 1:
        return tiles[0]
    sizes = np.sqrt([math.prod(crs.pixel_metres(g, (g.width / 2, g.height / 2))) for g in grids])
    areas = sizes**2 * [grid.window.area for grid in grids]
    groups: list[list[int]] = []  # from fine to coarse
    for index in np.argsort(sizes).tolist():
        if groups and sizes[index] <= sizes[groups[-1][-1]] * (1 + SIZE_TOLERANCE):
            groups[-1].append(index)
        else:
            groups.append([index])
    largest = max(areas[group].sum() for group in groups)
    best_group = next(g for g in groups if areas[g].sum() >= largest * (1 - SIZE_TOLERANCE))
    return tiles[min(best_group)]


def _check_compatible(first: Profile, other: Profile) -> None:
    expected, actual = (f"{len(p.bands)} bands of {p.dtype}" for p in (first, other))
    if actual != expected:
        raise InputError(
            f"A mosaic's files must be alike, but {first.product_id} has {expected} and "
            f"{other.product_id} has {actual}. Choose bands, or leave one of them out."
        )
    if [(b.scale, b.offset) for b in first.bands] != [(b.scale, b.offset) for b in other.bands]:
        raise InputError(
            f"{first.product_id} and {other.product_id} store values with different scales or "
            "offsets, so they cannot be one mosaic. Convert them to one unit first."
        )


def _covering_window(tile: Profile, grid: Grid) -> Window:
    bounds = crs.project_bounds(tile.grid.bounds, tile.grid.crs, grid.crs)
    if bounds is None or bounds[0] > bounds[2]:
        raise InputError(
            f"{tile.product_id} cannot be projected to {crs.display_name(grid.crs)}, the mosaic's "
            "CRS. Cut each file in its own CRS, with " + FILES_AS_SITES + "."
        )
    return grid.window_covering(bounds)


def _fingerprint(tiles: Sequence[Profile]) -> dict[str, Any]:
    files = [
        {"name": tile.product_id}
        | {k: v for k, v in tile.fingerprint.items() if k not in READ_OPTION_KEYS}
        for tile in tiles
    ]
    read_options = {key: tiles[0].fingerprint[key] for key in READ_OPTION_KEYS}
    return {"kind": "mosaic", "files": files, **read_options}
