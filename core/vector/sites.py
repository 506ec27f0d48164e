"""The sites that a layer of polygons or points defines. A site is one place of a job with many."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from .. import crs
from ..dataset.site_names import unique_names
from ..errors import InputError, error_subject
from ..formats.geopackage import to_wkb
from ..grid import Array, Grid, Window
from ..host import Features, Host
from ..remedies import setting_name
from ..report import Reason, Report
from . import geometry
from .files import read_features
from .site_settings import FeatureSites

KEY_LENGTH = 16
MIN_SIZE = 0.1  # metres; a smaller size was meant in degrees
SIZE_SETTING = setting_name("sites.size", parameter="SITE_SIZE", dock="'Size of a site'")
# A projection this close to true scale, such as UTM or Albers, has its own metres counted. So a
# site of 640 m has 64 pixels of 10 m throughout it.
SCALE_TOLERANCE = 0.03


@dataclass(frozen=True)
class FeatureSite:
    """One polygon, or one point with the size of its square."""

    name: str  # safe as a folder name, and unique in any letter case
    key: str  # the same in every run, for as long as the feature has the same name and shape
    shape: shapely.Geometry  # a valid polygon or a point
    crs: str
    size: float | None  # the square's side in metres; None for a polygon
    values: Mapping[str, Any]  # of the extra fields that were asked for

    @property
    def metric_crs(self) -> str:
        """The site's UTM zone or, if its CRS is not tied to the Earth, that CRS."""
        if not crs.is_on_earth(self.crs):
            return self.crs
        point = shapely.get_coordinates(self.shape.representative_point())
        return crs.utm_zone(*crs.project(point, self.crs, crs.WGS84)[0])

    def outline(self, target_crs: str) -> shapely.Geometry:
        """Return the polygon, or the square before any snapping to pixels, in a CRS."""
        shape, source = self.shape, self.crs
        if self.size:
            source = self.metric_crs
            x, y = crs.project(shapely.get_coordinates(shape), self.crs, source)[0]
            half = self.size / 2 / crs.metres_per_unit(source, 0)[0]
            shape = shapely.box(x - half, y - half, x + half, y + half)
        return geometry.reproject(geometry.object_array([shape]), source, target_crs)[0][0]

    def window(self, grid: Grid) -> Window:
        """Return the site's pixels on a grid. The window may reach past the grid's edges."""
        if not self.size:
            return grid.window_covering(self.outline(grid.crs).bounds)
        centre = crs.project(shapely.get_coordinates(self.shape), self.crs, grid.crs)
        return square_window(grid, centre, self.size)


def square_window(grid: Grid, centre: Array, size: float) -> Window:
    """Return the window of size / resolution whole pixels that is nearest to a (1, 2) point."""
    # Rounded, so that a point at a pixel's centre gets the same square on every aligned grid.
    col, row = grid.to_pixels(centre)[0].round(3).tolist()
    if not (math.isfinite(col) and math.isfinite(row)):
        return Window.from_shape((0, 0))
    metres = np.array(crs.pixel_metres(grid, (col, row)))
    nominal = np.multiply(grid.pixel_size, crs.metres_per_unit(grid.crs, centre[0, 1]))
    if np.allclose(metres, nominal, SCALE_TOLERANCE, 0):
        metres = nominal
    elif math.isclose(*metres, rel_tol=SCALE_TOLERANCE):  # as in Web Mercator
        metres[:] = metres.mean()
    width, height = (max(round(size / side), 1) for side in metres.tolist())
    top, left = math.floor(row - height / 2 + 0.5), math.floor(col - width / 2 + 0.5)
    return Window(row=top, col=left, height=height, width=width)


def read_sites(
    settings: FeatureSites,
    host: Host,
    report: Report,
    *,
    fields: Sequence[str] = (),
    earlier: Mapping[str, str] | None = None,
) -> list[FeatureSite]:
    """Read a layer's sites in its order, with their values in `fields`.

    `earlier` has the keys of the last run's sites by name, so that those keep their names.
    """
    name_field = settings.name_field
    with error_subject("sites"):
        all_fields = list(dict.fromkeys(filter(None, [name_field, *fields])))
        features = read_features(settings.ref, all_fields, host)
        rows, shapes, source_crs = _usable_shapes(features, settings, report)
    given = [_as_text(features.columns[name_field][row]) if name_field else "" for row in rows]
    keys = [
        hashlib.sha256(text.encode(errors="replace") + wkb).hexdigest()[:KEY_LENGTH]
        for text, wkb in zip(given, to_wkb(shapes), strict=True)
    ]
    ids = (row + 1 if features.ids[row] is None else features.ids[row] for row in rows)
    texts = [text or f"site_{number}" for text, number in zip(given, ids, strict=True)]
    names = unique_names(texts, keys, earlier or {})
    sites = []
    for name, key, shape, row in zip(names, keys, shapes, rows, strict=True):
        size = settings.size if isinstance(shape, shapely.Point) else None
        values = {field: features.columns[field][row] for field in fields}
        sites.append(FeatureSite(name, key, shape, source_crs, size, values))
    return sites


def _as_text(value: Any) -> str:
    """Return a field's value as text. pyogrio reads integers as floats if some are missing."""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None else str(value).strip()


def _usable_shapes(
    features: Features, settings: FeatureSites, report: Report
) -> tuple[list[int], Array, str]:
    """Return the rows that hold a polygon or one point, their shapes, and the CRS."""
    shapes = geometry.parse_wkb(geometry.object_array(features.wkb))
    if shapely.is_missing(shapes).all():
        raise InputError(f"{features.name} holds no polygon or point to make a site from.")
    source_crs = geometry.layer_crs(features, settings.crs, "sites")
    if not geometry.has_valid_coordinates(shapes, source_crs).all():
        raise geometry.wrong_crs_error(features.name, shapes, source_crs, "sites")
    is_point = shapely.get_num_coordinates(shapes) == 1  # GIS files often hold it as a multipoint
    if is_point.any() and not settings.size:
        raise InputError(
            f"{features.name} holds points. Give the side of the square around each, in metres, "
            "as " + SIZE_SETTING + "."
        )
    if settings.size and settings.size < MIN_SIZE:
        raise InputError(
            SIZE_SETTING + f" is in metres, whatever the layer's CRS, so {settings.size:g} is too "
            "small for a site."
        )
    is_polygon = shapely.get_dimensions(shapes) == geometry.POLYGON
    shapes[is_point] = shapely.centroid(shapes[is_point])
    shapes[is_polygon] = geometry.repair(geometry.keep_polygons(shapes[is_polygon]))
    is_usable = (is_point | is_polygon) & ~shapely.is_empty(shapes)
    if not is_usable.any():
        raise InputError(f"{features.name} holds neither polygons nor single points.")
    unusable = np.flatnonzero(~is_usable)
    report.add(Reason.SITES_WITHOUT_SHAPE, len(unusable), map(features.describe, unusable))
    return np.flatnonzero(is_usable).tolist(), shapes[is_usable], source_crs
