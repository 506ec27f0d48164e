"""The boxes to query for an area or for sites. The ground between distant places is left out."""

import shapely

from ... import crs
from ...archive.nearby import scattered_parts
from ...catalog import lonlat
from ...errors import InputError
from ...grid import Bounds
from ...host import Host, VectorRef
from ...report import Report
from ...vector.geometry import object_array
from ...vector.polygons import read_polygons
from ...vector.site_settings import FeatureSites
from ...vector.sites import read_sites


def area_boxes(area: VectorRef | FeatureSites, host: Host, report: Report) -> list[Bounds]:
    """Return the box around an area in degrees or, if it is scattered, one around each place."""
    if isinstance(area, FeatureSites):
        sites = read_sites(area, host, report)
        name, source = str(area.ref), sites[0].crs
        shapes = object_array([site.outline(source) for site in sites])
    else:
        polygons = read_polygons(area, host, report, key=None)
        name, source, shapes = polygons.name, polygons.crs, polygons.shapes
    bounds = tuple(shapely.total_bounds(shapes).tolist()) if len(shapes) else None
    whole = bounds and crs.project_bounds(bounds, source, crs.WGS84)
    if not whole:
        raise InputError(f"The area {name} holds no polygon with valid coordinates.")
    places = scattered_parts(lonlat.from_polygons(shapes, source))
    return [box for place in places for box in lonlat.search_boxes(place)] or [whole]
