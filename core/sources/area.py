"""The area to cut, and the pixel window that it gives on a raster."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from .. import crs
from ..errors import InputError, concerning
from ..grid import Array, Bounds, Grid, Window
from ..host import Host
from ..imagery.source import Profile
from ..labels.classes import normalise
from ..labels.polygons import Polygons, read_polygons
from ..labels.routes import Routes
from ..labels.shapes import reprojected
from ..report import Report
from .area_window import around_polygons, under_box
from .settings import Region

FAR_METRES = 1e6  # a box reaching further past the image than this may not project sensibly
SAVED_NAME = "area.gpkg"


@dataclass(frozen=True)
class Area:
    settings: Region
    routes: Routes
    box: Bounds
    box_crs: str
    polygons: Polygons | None = None
    names: tuple[str, ...] = ()  # one per polygon

    def window(self, profile: Profile) -> Window:
        """Return the pixels of a raster under the area's box."""
        grid = profile.grid
        box = self._box_near(grid)
        bounds = box and crs.project_bounds(box, self.box_crs, grid.crs)
        if bounds and bounds[0] > bounds[2]:  # across 180 degrees
            bounds = (grid.bounds[0], bounds[1], grid.bounds[2], bounds[3])
        window = bounds and grid.window_over(bounds).intersection(grid.window)
        if self.polygons:
            window = around_polygons(window, self.polygons, grid)
        else:
            window = under_box(window, self.box, self.box_crs, self.routes, grid)
        if not window or not window.area:
            shown = crs.project_bounds(grid.bounds, grid.crs, self.box_crs)
            image = (shown, self.box_crs) if shown else (grid.bounds, grid.crs)
            with concerning("region"):
                raise InputError(
                    f"The area misses {profile.product_id}. Move it, or check both CRSs.\n"
                    f"  Area:    {crs.extent_text(self.box, self.box_crs)}\n"
                    f"  Imagery: {crs.extent_text(*image)}"
                )
        return window

    def in_pixels(self, grid: Grid) -> Array | None:
        """Return the polygons in the grid's pixel coordinates; None for a plain box."""
        if self.polygons is None:
            return None
        return np.asarray(shapely.transform(self.polygons.on(grid), grid.to_pixels))

    def known_ground(self, grid: Grid) -> Array | None:
        """Return the polygons outside which labels are unknown, in the grid's CRS, if any are."""
        return self.polygons.on(grid) if self.polygons and self.settings.clip else None

    def is_saved_in(self, folder: Path) -> bool:
        return self.polygons is None or self.polygons.is_saved_as(folder / SAVED_NAME)

    def save(self, folder: Path) -> None:
        if self.polygons:
            self.polygons.save(folder / SAVED_NAME, self.names)

    def repeatable_settings(self, folder: Path) -> Region:
        """Return settings that give this area again, from its copy in `folder` if need be."""
        if self.polygons is None or self.polygons.is_in_a_file_outside(folder):
            return self.settings
        return Region(
            path=replace(self.polygons.ref, path=folder / SAVED_NAME, layer=None),
            name_field="name",
            clip=self.settings.clip,
        )

    def _box_near(self, grid: Grid) -> Bounds | None:
        image = crs.project_bounds(grid.bounds, grid.crs, self.box_crs)
        if image is None or image[0] > image[2]:
            return self.box
        margin = FAR_METRES / crs.metres_per_unit(self.box_crs, 0)[1]
        left, bottom = (max(self.box[i], image[i] - margin) for i in (0, 1))
        right, top = (min(self.box[i], image[i] + margin) for i in (2, 3))
        return (left, bottom, right, top) if left < right and bottom < top else None


def read_area(settings: Region, host: Host, report: Report, routes: Routes) -> Area:
    ref, field = settings.polygons, settings.name_field
    if ref is None:
        return Area(settings, routes, settings.box, crs.canonical(settings.crs or crs.WGS84))
    polygons = read_polygons(ref, host, report, field=field, crs_override=settings.crs)
    polygons = polygons.along(routes)
    if not len(polygons.shapes):
        raise InputError(f"The area {polygons.name} holds no polygon.")
    names = [normalise(value) for value in polygons.values or range(1, len(polygons.shapes) + 1)]
    if None in names:
        raise InputError(
            f"{names.count(None)} polygons of {polygons.name} have no value in '{field}'. "
            "Give each region a name."
        )
    return Area(settings, routes, *_box_around(polygons), polygons, tuple(map(str, names)))


def _box_around(polygons: Polygons) -> tuple[Bounds, str]:
    """Return the box in degrees, as mapcv takes it, so that both tools cut the same patches."""
    if crs.is_on_earth(polygons.crs):
        shapes, fits = reprojected(polygons.shapes, polygons.crs, crs.WGS84)
        west, south, east, north = shapely.total_bounds(shapes).tolist()
        if fits.all() and east - west < 180:
            return (west, south, east, north), crs.WGS84
    left, bottom, right, top = shapely.total_bounds(polygons.shapes).tolist()
    return (left, bottom, right, top), polygons.crs
