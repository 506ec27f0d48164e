"""The area of interest, and the pixel window that it covers on a raster."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from .. import crs
from ..errors import InputError, error_subject
from ..grid import Array, Bounds, Grid, Window
from ..host import Host, VectorRef
from ..labels.classes import normalise
from ..raster.source import Profile
from ..report import Report
from ..vector import geometry
from ..vector.densify import BEND_THRESHOLD_PIXELS
from ..vector.polygons import PolygonLayer, read_polygons
from ..vector.sites import FeatureSite, square_window
from ..vector.transform_context import TransformContext
from ..vector.transformer import GridTransformer
from .settings import Region

MAX_OVERHANG_METRES = 1e6  # a box that reaches further past the image may not project well
AREA_FILE = "area.gpkg"
SQUARE_BOX_FACTOR = 1.5  # a box this much wider holds a site's square, even on a rotated grid


@dataclass(frozen=True)
class Area:
    """The recipe's `region` after reading: a bounding box and, if it has them, polygons."""

    settings: Region
    transforms: TransformContext
    box: Bounds
    box_crs: str
    polygons: PolygonLayer | None = None
    names: tuple[str, ...] = ()  # one per polygon
    site: FeatureSite | None = None  # set if the area is one site of a recipe with `sites`

    def dataset_window(self, profile: Profile) -> Window:
        """Return the window of the first source that becomes the dataset's grid.

        A site gets exactly its own pixels. Other areas get their box, as in the mapcv tool.
        """
        window, grid, site = self.window(profile), profile.grid, self.site
        if site is None:
            return window
        transformer = self.transforms.transformer(site.crs, grid)
        shapes, _ = transformer.transform_shapes(geometry.object_array([site.shape]))
        if site.size:
            own = square_window(grid, shapely.get_coordinates(shapes)[:1], site.size)
        else:
            own = _shapes_window(shapes, grid, BEND_THRESHOLD_PIXELS) or window
        if not (window := own.intersection(grid.window)).area:
            raise InputError(f"The area misses {profile.product_id}.")
        return window

    def window(self, profile: Profile) -> Window:
        """Return the window of a raster that the area's box covers."""
        grid = profile.grid
        box = self._box_clipped_to(grid)
        bounds = box and crs.project_bounds(box, self.box_crs, grid.crs)
        if bounds and bounds[0] > bounds[2]:  # across the antimeridian
            bounds = (grid.bounds[0], bounds[1], grid.bounds[2], bounds[3])
        window = bounds and grid.window_covering(bounds).intersection(grid.window)
        if self.polygons:  # their projected edges can bend past the box
            projected = _shapes_window(self.polygons.to_grid(grid), grid, BEND_THRESHOLD_PIXELS)
            non_empty = [w for w in (window, projected) if w and w.area]
            window = Window.union(non_empty) if non_empty else None
        elif (projected := self._transformed_box_window(grid)) and projected.area:
            window = projected
        if not window or not window.area:
            image_bounds = crs.project_bounds(grid.bounds, grid.crs, self.box_crs)
            image = (image_bounds, self.box_crs) if image_bounds else (grid.bounds, grid.crs)
            with error_subject("region"):
                raise InputError(
                    f"The area misses {profile.product_id}. Move it, or check both CRSs.\n"
                    f"  Area:    {crs.format_extent(self.box, self.box_crs)}\n"
                    f"  Imagery: {crs.format_extent(*image)}"
                )
        return window

    def in_pixels(self, grid: Grid) -> Array | None:
        """Return the polygons in the grid's pixel coordinates; None for a plain box."""
        if self.polygons is None:
            return None
        return np.asarray(shapely.transform(self.polygons.to_grid(grid), grid.to_pixels))

    def clip_polygons(self, grid: Grid) -> Array | None:
        """Return the polygons outside which labels are unknown, in the grid's CRS, or None."""
        return self.polygons.to_grid(grid) if self.polygons and self.settings.clip else None

    def is_saved_in(self, folder: Path) -> bool:
        return self.polygons is None or self.polygons.is_saved_as(folder / AREA_FILE)

    def save(self, folder: Path) -> None:
        if self.polygons:
            self.polygons.save(folder / AREA_FILE, self.names)

    def reproducible_settings(self, folder: Path) -> Region:
        """Return settings that reproduce this area, from its copy in `folder` if need be."""
        if self.polygons is None or self.polygons.has_file_outside(folder):
            return self.settings
        copy = replace(self.polygons.ref, path=folder / AREA_FILE, layer=None)
        return Region(path=copy, name_field="name", clip=self.settings.clip)

    def _transformed_box_window(self, grid: Grid) -> Window | None:
        """Return the box's window, or None if a plain projection of its bounds is enough.

        It is not enough if the project sets a coordinate operation, or longitudes exceed 180.
        """
        transformer = self.transforms.transformer(self.box_crs, grid)
        may_wrap = any(
            crs.is_in_degrees(name) and max(-bounds[0], bounds[2]) > 180
            for name, bounds in ((self.box_crs, self.box), (grid.crs, grid.bounds))
        )
        if transformer.is_direct and not may_wrap:
            return None
        to_grid = GridTransformer(self.box_crs, grid, transformer.steps, (), transformer.steps)
        shapes, is_valid = to_grid.transform_shapes(np.array([shapely.box(*self.box)]))
        return _shapes_window(shapes[is_valid], grid, 0)

    def _box_clipped_to(self, grid: Grid) -> Bounds | None:
        """Return the part of the box within MAX_OVERHANG_METRES of the grid, if any."""
        extent = crs.project_bounds(grid.bounds, grid.crs, self.box_crs)
        if extent is None or extent[0] > extent[2]:  # not projectable, or across the antimeridian
            return self.box
        margin = MAX_OVERHANG_METRES / crs.metres_per_unit(self.box_crs, 0)[1]
        left, bottom, right, top = extent
        limits = left - margin, bottom - margin, right + margin, top + margin
        return intersect_bounds(self.box, limits)


def intersect_bounds(first: Bounds, second: Bounds) -> Bounds | None:
    left, bottom = map(max, first[:2], second[:2])
    right, top = map(min, first[2:], second[2:])
    return (left, bottom, right, top) if left < right and bottom < top else None


def read_area(settings: Region, host: Host, report: Report, transforms: TransformContext) -> Area:
    """Read the recipe's `region`: its box, or its polygons and their names."""
    ref, field = settings.polygons, settings.name_field
    if ref is None:
        return Area(settings, transforms, settings.box, crs.canonical(settings.crs or crs.WGS84))
    polygons = read_polygons(ref, host, report, field=field, crs_override=settings.crs)
    polygons = polygons.with_transforms(transforms)
    if not len(polygons.shapes):
        raise InputError(f"The area {polygons.name} holds no polygon.")
    names = [normalise(value) for value in polygons.values or range(1, len(polygons.shapes) + 1)]
    if None in names:
        raise InputError(
            f"{names.count(None)} polygons of {polygons.name} have no value in '{field}'. "
            "Give each region a name."
        )
    return Area(settings, transforms, *_bounding_box(polygons), polygons, tuple(map(str, names)))


def site_area(site: FeatureSite, transforms: TransformContext) -> Area:
    """Return a site's area: its polygon, or a box with room to snap its square to any grid."""
    ref = VectorRef(Path(site.name))
    if site.size:
        box_crs = site.metric_crs
        box = replace(site, size=site.size * SQUARE_BOX_FACTOR).outline(box_crs).bounds
        return Area(Region(path=ref), transforms, box, box_crs, site=site)
    shapes = geometry.object_array([site.shape])
    polygons = PolygonLayer(ref, site.name, site.crs, shapes, [], from_file=False)
    polygons = polygons.with_transforms(transforms)
    return Area(
        Region(path=ref), transforms, *_bounding_box(polygons), polygons, (site.name,), site
    )


def _bounding_box(polygons: PolygonLayer) -> tuple[Bounds, str]:
    """Return the polygons' bounds and their CRS.

    Where possible they are in degrees, as in the mapcv tool, so that both cut the same patches.
    """
    if crs.is_on_earth(polygons.crs):
        shapes, is_valid = geometry.reproject(polygons.shapes, polygons.crs, crs.WGS84)
        west, south, east, north = shapely.total_bounds(shapes).tolist()
        if is_valid.all() and east - west < 180:
            return (west, south, east, north), crs.WGS84
    left, bottom, right, top = shapely.total_bounds(polygons.shapes).tolist()
    return (left, bottom, right, top), polygons.crs


def _shapes_window(shapes: Array, grid: Grid, tolerance: float) -> Window | None:
    """Return the window around the shapes, ignoring overlaps of up to `tolerance` pixels."""
    shapes = shapes[~shapely.is_empty(shapes)]
    if not len(shapes):
        return None
    left, bottom, right, top = shapely.total_bounds(shapes).tolist()
    margin = tolerance * min(grid.pixel_size)
    inner = left + margin, bottom + margin, right - margin, top - margin
    return grid.window_covering(inner).intersection(grid.window)
