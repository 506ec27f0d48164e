"""Sentinel-2 tiles in several UTM zones, with plots on them that are clear on different dates."""

from typing import NamedTuple

import numpy as np
import shapely

from .inputs import in_crs, write_vectors
from .scenes import NORTH, WEST, sentinel

ZONES = ("EPSG:32632", "EPSG:32633", "EPSG:32734", "EPSG:32615", "EPSG:32750", "EPSG:32644")
DAYS = ("2023-06-03", "2023-07-03", "2023-08-02")
PIXELS, SPACING = 64, 80  # a plot's side, and the distance between the corners of two


class Plot(NamedTuple):
    crs: str
    row: int  # of its corner, in its tile
    col: int
    clear_scene: object  # None if it is always cloudy

    @property
    def slices(self):
        return np.s_[self.row : self.row + PIXELS, self.col : self.col + PIXELS]

    @property
    def point(self):
        """A point within half a pixel of its centre, in degrees."""
        x, y = WEST + 10 * (self.col + PIXELS / 2) + 3, NORTH - 10 * (self.row + PIXELS / 2) - 4
        return in_crs(np.array([shapely.Point(x, y)]), "EPSG:4326", self.crs)[0]

    def values(self, *bands):
        return np.array([self.clear_scene.arrays[band][self.slices] for band in bands])


def serve_plots(stac, count, zones, always_cloudy=(), bands=("red", "nir"), spacing=SPACING):
    """Serve the scenes, and return the plots by name. Each plot is clear on one of DAYS.

    On the other days half of it is cloudy, and the plots numbered in `always_cloudy` never show.
    """
    across = int(np.ceil(np.sqrt(count / zones)))
    plots = {}
    for zone, crs in enumerate(ZONES[:zones]):
        corners = (np.array(divmod(index, across)) * spacing + 8 for index in range(count))
        own = {n: Plot(crs, *next(corners), None) for n in range(zone, count, zones)}
        for number, day in enumerate(DAYS):
            clear = [n for n in own if n // zones % 3 == number and n not in always_cloudy]
            clouds = [
                np.s_[
                    plot.row : plot.row + PIXELS // (1 if n in always_cloudy else 2), plot.slices[1]
                ]
                for n, plot in own.items()
                if n not in clear
            ]
            tile = f"{crs[-2:]}TWM"
            keys = {"crs": crs, "side": across * spacing + 16, "clouds": clouds, "bands": bands}
            scene = sentinel(stac, day, tile=tile, **keys)
            own |= {n: own[n]._replace(clear_scene=scene) for n in clear}
        plots |= own
    return {f"plot_{number}": plots[number] for number in sorted(plots)}


def write_plots(folder, plots, **columns):
    """Write the plots as points, and return the `sites` block for them."""
    path = folder / "plots.gpkg"
    path.unlink(missing_ok=True)
    write_vectors(
        path, [plot.point for plot in plots.values()], "EPSG:4326", plot=list(plots), **columns
    )
    return {"path": path, "name_field": "plot", "size": 10 * PIXELS}
