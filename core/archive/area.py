"""Reading the area of interest of a scene request, and its sites."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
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


@dataclass(frozen=True, eq=False)
class SceneArea:
    """The area of interest of a request, or one site of it."""

    shape: Geometry  # in longitude and latitude
    is_from_file: bool  # false if the request gave a box or ARD tiles
    sites: tuple[ArchiveSite, ...] = ()
    other_sites: tuple[ArchiveSite, ...] = ()  # those that the archive has from earlier requests
    former_sites: tuple[ArchiveSite, ...] = ()  # the old places of sites that were moved
    renamed: Mapping[str, str] = field(default_factory=dict)  # new names, by the archive's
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
    """Read a request's sites. Those that the archive has `recorded` keep their names."""
    earlier = {name: site.key for name, site in recorded.items()}
    features = read_sites(settings, host, report, fields=settings.date_fields, earlier=earlier)
    sites = []
    with error_subject("sites"):
        for feature in features:
            days = site_days(feature, settings) if settings.date_field else None
            shape, lacks_date = _in_degrees(feature), bool(settings.date_field and not days)
            sites.append(
                ArchiveSite(feature.name, feature.key, shape, feature.size, days, lacks_date)
            )
        if all(site.lacks_date for site in sites):
            raise InputError(f"No site has a date in {settings.date_field}.")
    shape = shapely.union_all([site.outline for site in sites])
    return SceneArea(shape, is_from_file=True, sites=tuple(sites))


def _in_degrees(feature: FeatureSite) -> Geometry:
    shapes = geometry.object_array([feature.shape])
    if feature.size:
        return geometry.reproject(shapes, feature.crs, crs.WGS84)[0][0]
    shape = shapely.simplify(lonlat.from_polygons(shapes, feature.crs), PRECISION)
    if shape.is_empty:
        raise InputError(f"The site {feature.name} has no valid coordinates.")
    return shape
