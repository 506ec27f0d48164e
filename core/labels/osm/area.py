"""The boxes to query for an area or for sites. The ground between distant places is left out."""

import shapely

from ... import crs
from ...archive.nearby import scattered_parts
from ...catalog import lonlat
from ...errors import InputError
from ...grid import Array, Bounds
from ...host import Host, VectorRef
from ...report import Report
from ...vector.geometry import object_array
from ...vector.polygons import read_polygons
from ...vector.site_settings import FeatureSites
from ...vector.sites import read_sites


def area_boxes(area: VectorRef | FeatureSites, host: Host, report: Report) -> list[Bounds]:
    """Return `boxes_around` for a layer's polygons or sites."""
    if isinstance(area, FeatureSites):
        sites = read_sites(area, host, report)
        outlines = [site.outline(site.crs) for site in sites]
        return boxes_around(object_array(outlines), sites[0].crs, str(area.ref))
    polygons = read_polygons(area, host, report, key=None)
    return boxes_around(polygons.shapes, polygons.crs, polygons.name)


def boxes_around(shapes: Array, source: str, name: str) -> list[Bounds]:
    """Return the box around polygons in degrees or, if they are scattered, one for each place."""
    bounds = tuple(shapely.total_bounds(shapes).tolist()) if len(shapes) else None
    whole = bounds and crs.project_bounds(bounds, source, crs.WGS84)
    if not whole:
        raise InputError(f"The area {name} holds no polygon with valid coordinates.")
    places = scattered_parts(lonlat.from_polygons(shapes, source))
    return [box for place in places for box in lonlat.search_boxes(place)] or [whole]
