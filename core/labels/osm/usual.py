"""What a recipe need not say about OpenStreetMap's features: their widths, and which lie on top."""

from collections.abc import Collection, Sequence

import numpy as np
import shapely

from ...grid import Array
from ...report import Reason, Report
from .. import shapes as geometry
from .features import OsmFeature
from .settings import Osm

UNKNOWN_WIDTH = 20.0  # metres; about the size of a building
# Areas with these keys hold buildings, roads and one another.
LAND_KEYS = {"landuse", "natural", "water", "leisure", "amenity", "boundary", "place", "landcover"}


def in_drawing_order(features: Sequence[OsmFeature], osm: Osm) -> list[OsmFeature]:
    """Put areas of land first, the largest lowest. The rest keep the order of their classes."""
    land = {
        item.name
        for item in osm.classes
        if item.tags.keys() & LAND_KEYS and "building" not in item.tags
    }
    areas = np.nan_to_num(shapely.area(_shapes(features)))
    areas[[feature.class_name not in land for feature in features]] = 0
    return [features[index] for index in np.argsort(-areas, kind="stable")]


def without_outline(
    features: Sequence[OsmFeature],
    is_sized: Sequence[bool],
    wanted: Collection[str],
    report: Report,
) -> tuple[set[str], set[str]]:
    """Name the lines and points that have no size, in a class whose other features have one.

    First come those of unknown extent, such as a building mapped as a point. Then come those that
    lie on another feature of their class, such as a crossing on its road.
    """
    shapes, sized = _shapes(features), np.array(is_sized, bool)
    sized |= shapely.get_dimensions(shapes) == geometry.POLYGON
    classes = np.array([feature.class_name for feature in features], object)
    unknown, covered = set(), []
    for name in set(classes[sized]) & set(wanted):
        strays = np.flatnonzero((classes == name) & ~sized & ~shapely.is_missing(shapes))
        tree = shapely.STRtree(shapes[(classes == name) & sized])
        points = strays[shapely.get_dimensions(shapes[strays]) == geometry.POINT]
        on_others = np.unique(points[tree.query(shapes[points], "intersects")[0]])
        covered += [features[index].name for index in on_others]
        unknown |= {features[index].name for index in np.setdiff1d(strays, on_others)}
    report.add(Reason.FEATURES_WITHOUT_OUTLINE, len(covered), sorted(covered))
    return unknown, set(covered)


def _shapes(features: Sequence[OsmFeature]) -> Array:
    return geometry.objects([feature.shape for feature in features])
