"""Many rasters as one. Where they overlap, the first with a valid pixel wins."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import crs
from ..errors import InputError, listing
from ..grid import Grid, Window
from ..imagery import lattice
from ..imagery.raster_file import READING_KEYS
from ..imagery.source import Pixels, Profile, Source, none_if_all
from ..imagery.warp import Warped
from ..report import Report


class Mosaic(Source):
    """The grid is the first tile's, grown to hold the rest. Tiles off it are warped."""

    def __init__(self, tiles: Sequence[Source], name: str, resampling: str, report: Report) -> None:
        first = tiles[0].profile
        self._tiles: list[Source] = []
        places, warped = [], []
        for tile in tiles:
            _check_alike(first, tile.profile)
            own = tile.profile.grid
            fit = lattice.fit(own, first.grid)
            place = fit.window(own) if fit else _window_over(tile.profile, first.grid)
            if fit:
                grid = first.grid.crop(place)
                self._tiles.append(lattice.Repeated(tile, grid, fit._replace(row=0, col=0)))
            else:
                self._tiles.append(Warped(tile, first.grid.crop(place), resampling))
                warped.append(tile.profile.product_id)
            places.append(place)
        whole = Window.around(places)
        self._places = np.array([place.moved(-whole.row, -whole.col) for place in places])

        notes = {key: value for tile in self._tiles for key, value in tile.profile.notes.items()}
        self.profile = replace(
            first,
            grid=first.grid.crop(whole),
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
                f"of the first: {listing(dict.fromkeys(warped), 5)}."
            )
        if len(set(places)) < len(places):
            report.warn(
                f"Some files of {name} cover exactly the same ground, and only the first shows. "
                "If they are bands or dates, give them as separate sources instead of a mosaic."
            )

    def read(self, window: Window) -> Pixels:
        fill = self.profile.nodata or 0
        values, valid = self.profile.blank(window.shape, fill), np.zeros(window.shape, bool)
        tops, lefts, heights, widths = self._places.T
        touching = (tops < window.bottom) & (tops + heights > window.row)
        touching &= (lefts < window.right) & (lefts + widths > window.col)
        for index in np.flatnonzero(touching):
            place = Window(*self._places[index].tolist())
            part = place.intersection(window)
            rows, cols = part.slices_in(window)
            wanted = ~valid[rows, cols]
            if not wanted.any():
                continue
            read = self._tiles[index].read(part.moved(-place.row, -place.col))
            if read.valid is not None:
                wanted &= read.valid
            np.copyto(values[:, rows, cols], read.values, where=True if wanted.all() else wanted)
            valid[rows, cols] |= wanted
        return Pixels(values, none_if_all(valid))


def _check_alike(first: Profile, other: Profile) -> None:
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
            f"{tile.product_id} has no place in {crs.title(grid.crs)}, the mosaic's CRS. "
            "Make a dataset of its own from it."
        )
    return grid.window_over(bounds)


def _fingerprint(tiles: Sequence[Profile]) -> dict[str, Any]:
    files = [
        {"name": tile.product_id}
        | {k: v for k, v in tile.fingerprint.items() if k not in READING_KEYS}
        for tile in tiles
    ]
    shared = {key: tiles[0].fingerprint[key] for key in READING_KEYS}
    return {"kind": "mosaic", "files": files, **shared}
