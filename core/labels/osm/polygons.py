"""OpenStreetMap's features as one layer of polygons, for a person to correct."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import shapely

from ... import crs
from ...host import Host
from ...report import Reason, Report
from ...vector import geometry
from ...vector.buffers import buffer_in_utm
from .features import OsmFeature
from .presets import PRESETS
from .widths import width_of

BUFFER_BATCH = 1000
# Own classes lie on top.
DEPTHS = {item.name: depth for depth, kind in enumerate(PRESETS.values(), 1) for item in kind}


class BufferSizes(NamedTuple):
    """In metres."""

    road: float | None  # for all roads, whatever their tags say
    line: float  # for lines of own classes, where the tags give none
    point: float  # for points of own classes


def as_polygons(
    features: list[OsmFeature], own: Collection[str], sizes: BufferSizes, host: Host, report: Report
) -> list[OsmFeature]:
    """Return them in drawing order. Of one kind, a small area lies over a large one."""
    shapes = np.array([feature.shape for feature in features], object)
    dimensions = shapely.get_dimensions(shapes)
    widths = np.array(
        [
            _width(feature.tags, dimension, sizes, is_own=feature.class_name in own)
            for feature, dimension in zip(features, dimensions.tolist(), strict=True)
        ]
    )
    wide = np.flatnonzero(widths)
    for start in range(0, len(wide), BUFFER_BATCH):
        host.stop_if_cancelled()
        some = wide[start : start + BUFFER_BATCH]
        shapes[some] = buffer_in_utm(shapes[some], widths[some], crs.WGS84, crs.WGS84)
    has_area = shapely.area(shapes) > 0
    names = (features[index].name for index in np.flatnonzero(~has_area))
    report.add(Reason.FEATURES_WITHOUT_OUTLINE, int((~has_area).sum()), names)
    depths = [0 if x.class_name in own else DEPTHS[x.class_name] for x in features]
    order = np.lexsort((shapely.area(shapes), depths))[::-1]
    return [features[index]._replace(shape=shapes[index]) for index in order[has_area[order]]]


def _width(tags: Mapping[str, str], dimension: int, sizes: BufferSizes, *, is_own: bool) -> float:
    if dimension == geometry.LINE and (is_own or tags.keys() & {"highway", "waterway"}):
        return (sizes.road if "highway" in tags else None) or width_of(tags) or sizes.line
    return sizes.point if dimension == geometry.POINT and is_own else 0.0
