"""The outlines of sites and files, in longitude and latitude."""

import numpy as np
import shapely

from .. import crs
from ..dataset.footprints import OUTLINE
from ..grid import Floats, Grid
from ..vector.sites import FeatureSite

DECIMALS = 7  # of a degree, which is about a centimetre


def grid_outline(grid: Grid) -> shapely.Geometry | None:
    return _polygon(grid.to_world(OUTLINE * (grid.width, grid.height)), grid.crs)


def feature_outline(site: FeatureSite) -> shapely.Geometry | None:
    """Return the outline of a square or a polygon, or the hull of a polygon with many parts."""
    source = site.metric_crs if site.size else site.crs
    shape = site.outline(source)
    polygon = shape if isinstance(shape, shapely.Polygon) else shape.convex_hull
    return _polygon(shapely.get_coordinates(polygon.exterior), source)


def as_ring(outline: shapely.Geometry | None) -> list[list[float]] | None:
    """Return an outline as collection.json stores it."""
    if outline is None:
        return None
    return list(shapely.get_coordinates(outline).round(DECIMALS).tolist())


def _polygon(ring: Floats, source: str) -> shapely.Geometry | None:
    """Project a ring, if it lies on the Earth. Across the antimeridian, longitudes exceed 180."""
    if not crs.is_on_earth(source):
        return None
    degrees = crs.project(ring, source, crs.WGS84).copy()
    if not np.isfinite(degrees).all():
        return None
    if np.ptp(degrees[:, 0]) > 180 and not crs.is_in_degrees(source):
        degrees[:, 0] %= 360
    return shapely.Polygon(degrees)
