"""Reading the area of interest of a scene request, and its sites."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import shapely
from shapely import Geometry

from .. import crs
from ..catalog import ard_tiles, lonlat
from ..errors import InputError, error_subject
from ..host import Host
from ..report import Report
from ..vector import geometry
from ..vector.polygons import read_polygons
from ..vector.sites import FeatureSite, read_sites
from .nearby import scattered_parts
from .settings import AoiSettings, RequestSites
from .site_dates import site_days
from .sites import ArchiveSite

PRECISION = 1e-7  # degrees; about a centimetre
SAME_PLACE_DEGREES, SAME_AREA_TOLERANCE = 5 * PRECISION, 0.01


@dataclass(frozen=True, eq=False)
class SceneArea:
    """The area of interest of a request, or one site of it."""

    shape: Geometry  # in longitude and latitude
    is_from_file: bool  # false if the request gave a box or ARD tiles
    sites: tuple[ArchiveSite, ...] = ()
    other_sites: tuple[ArchiveSite, ...] = ()  # those that the archive has from earlier requests
    site: ArchiveSite | None = None  # set if this is one of another area's `parts`

    @cached_property
    def parts(self) -> list[SceneArea]:
        """The areas that each get their own grids and dates: the sites, or else the whole."""
        parts = [SceneArea(site.outline, is_from_file=True, site=site) for site in self.sites]
        return parts or [self]

    @property
    def all_sites(self) -> tuple[ArchiveSite, ...]:
        return *self.other_sites, *self.sites

    @property
    def digest(self) -> str:
        """A hash of the vertices, for detecting that a request's area has changed."""
        points = np.unique(shapely.get_coordinates(self.shape).round(6), axis=0)
        points += 0.0  # turns -0.0 into 0.0
        return hashlib.sha256(points.astype("<f8").tobytes()).hexdigest()[:16]

    def geojson(self) -> str:
        feature = {"type": "Feature", "properties": {}, "geometry": self.shape.__geo_interface__}
        return json.dumps({"type": "FeatureCollection", "features": [feature]})


def read_aoi(aoi: AoiSettings, host: Host, report: Report) -> SceneArea:
    if aoi.upper_left and aoi.lower_right:
        (west, north), (east, south) = aoi.upper_left, aoi.lower_right
        box = shapely.box(west, south, east + 360 if east < west else east, north)
        return SceneArea(lonlat.clip(box, (-180, -90, 180, 90)), is_from_file=False)
    if aoi.path is None:
        outlines = [ard_tiles.from_name(name).outline for name in aoi.tiles]
        return SceneArea(shapely.union_all(outlines), is_from_file=False)
    polygons = read_polygons(aoi.path, host, report, crs_override=aoi.crs, key="aoi")
    shape = shapely.set_precision(lonlat.from_polygons(polygons.shapes, polygons.crs), PRECISION)
    if shape.is_empty:
        raise InputError(f"The area {polygons.name} has no polygon with valid coordinates.")
    return SceneArea(shapely.set_precision(shape, 0), is_from_file=True)


def with_scattered_sites(area: SceneArea) -> SceneArea:
    """Make each group of nearby polygons a site, if one grid and one date would not serve all."""
    parts = scattered_parts(area.shape) if area.is_from_file else []
    names = (f"site_{number}" for number in range(1, len(parts) + 1))
    sites = (
        ArchiveSite(n, n, shapely.simplify(p, PRECISION)) for n, p in zip(names, parts, strict=True)
    )
    return replace(area, sites=tuple(sites))


def read_site_area(
    settings: RequestSites, recorded: Mapping[str, ArchiveSite], host: Host, report: Report
) -> SceneArea:
    """Read a request's sites. `recorded` has those of the archive, which stay unless replaced."""
    earlier = {name: site.key for name, site in recorded.items()}
    features = read_sites(settings, host, report, fields=settings.date_fields, earlier=earlier)
    by_name = {name.casefold(): site for name, site in recorded.items()}
    sites = []
    with error_subject("sites"):
        for feature in features:
            site = ArchiveSite(feature.name, feature.key, _in_degrees(feature), feature.size)
            if old := by_name.pop(site.name.casefold(), None):
                site = old if _is_same_place(old, site) else replace(site, name=old.name)
            days = site_days(feature, settings) if settings.date_field else None
            sites.append(
                replace(site, days=days, lacks_date=bool(settings.date_field and not days))
            )
        if all(site.lacks_date for site in sites):
            raise InputError(f"No site has a date in {settings.date_field}.")
    places = {(site.digest, site.days) for site in sites}  # to tell which were only renamed
    others = tuple(site for site in by_name.values() if (site.digest, site.days) not in places)
    shape = shapely.union_all([site.outline for site in sites])
    return SceneArea(shape, is_from_file=True, sites=tuple(sites), other_sites=others)


def _in_degrees(feature: FeatureSite) -> Geometry:
    shapes = geometry.object_array([feature.shape])
    if feature.size:
        return geometry.reproject(shapes, feature.crs, crs.WGS84)[0][0]
    shape = shapely.simplify(lonlat.from_polygons(shapes, feature.crs), PRECISION)
    if shape.is_empty:
        raise InputError(f"The site {feature.name} has no valid coordinates.")
    return shape


def _is_same_place(first: ArchiveSite, second: ArchiveSite) -> bool:
    """Compare loosely, so that saving the layer in another CRS or format moves no site."""
    shapes = first.shape, second.shape
    if np.ptp(shapely.bounds(shapes), axis=0).max() > SAME_PLACE_DEGREES:
        return False
    return bool(shapely.symmetric_difference(*shapes).area <= SAME_AREA_TOLERANCE * shapes[0].area)
