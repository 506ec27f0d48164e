"""The sites that a recipe takes from its imagery, such as an archive that was fetched for sites."""

from collections.abc import Iterator
from dataclasses import replace

import shapely

from .. import crs
from ..catalog import lonlat
from ..errors import InputError, error_subject
from ..host import Host
from ..recipe import Recipe
from ..report import Report
from ..sources.area import read_area
from ..sources.settings import Region
from ..vector import geometry
from ..vector.sites import FeatureSite
from ..vector.transform_context import TransformContext

TOLERANCE = 1e-6  # degrees; about 10 cm


def imagery_sites(recipe: Recipe, host: Host) -> list[FeatureSite]:
    """Return the sites of the first source that has some, limited to the recipe's region."""
    sites = next(block for block in recipe.imagery if block.has_sites).own_sites()
    if recipe.region is None:
        return sites
    with error_subject("region"):
        if not (inside := list(_within(sites, recipe.region, host))):
            raise InputError("The area misses all the sites of the imagery.")
    return inside


def _within(sites: list[FeatureSite], region: Region, host: Host) -> Iterator[FeatureSite]:
    area = read_area(region, host, Report(), TransformContext())
    if area.polygons:
        shape = lonlat.from_polygons(area.polygons.shapes, area.polygons.crs)
    else:
        shape = lonlat.from_bounds(area.box, area.box_crs)
    widened, narrowed = shape.buffer(TOLERANCE), shape.buffer(-TOLERANCE)
    shapely.prepare([widened, narrowed])
    for site in sites:
        outline = lonlat.from_polygons(geometry.object_array([site.outline(crs.WGS84)]))
        if widened.covers(outline):
            yield site
        elif narrowed.intersects(outline):
            (part,) = geometry.keep_polygons(geometry.object_array([outline & shape]))
            yield replace(site, shape=part, size=None)
