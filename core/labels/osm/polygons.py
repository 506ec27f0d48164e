"""OpenStreetMap features as one polygon layer that the user can edit."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import shapely

from ... import crs
from ...grid import batches
from ...host import Host
from ...report import Reason, Report
from ...vector import geometry
from ...vector.buffers import buffer_in_utm
from .features import OsmFeature
from .presets import PRESETS
from .widths import width_of

BUFFER_BATCH = 1000
# Classes of greater depth are drawn first, and so lie below. Custom classes have depth 0.
DEPTHS = {item.name: depth for depth, preset in enumerate(PRESETS.values(), 1) for item in preset}


class BufferSizes(NamedTuple):
    """Widths and diameters, in metres."""

    road: float | None  # for all roads, whatever their tags say
    line: float  # for lines of custom (not preset) classes, if their tags give no width
    point: float  # for points of custom classes


def as_polygons(
    features: list[OsmFeature],
    custom_classes: Collection[str],
    sizes: BufferSizes,
    host: Host,
    report: Report,
) -> list[OsmFeature]:
    """Buffer features into polygons, in drawing order. Within a preset, smaller areas go on top."""
    shapes = np.array([feature.shape for feature in features], object)
    dimensions = shapely.get_dimensions(shapes)
    widths, depths = np.zeros(len(features)), np.zeros(len(features), int)
    for index, feature in enumerate(features):
        is_custom = feature.class_name in custom_classes
        widths[index] = _width(feature.tags, dimensions[index], sizes, is_custom=is_custom)
        depths[index] = 0 if is_custom else DEPTHS[feature.class_name]
    for batch in batches(np.flatnonzero(widths), BUFFER_BATCH):
        host.stop_if_cancelled()
        shapes[batch] = buffer_in_utm(shapes[batch], widths[batch], crs.WGS84, crs.WGS84)
    has_area = shapely.area(shapes) > 0
    names = (features[index].name for index in np.flatnonzero(~has_area))
    report.add(Reason.FEATURES_WITHOUT_OUTLINE, int((~has_area).sum()), names)
    order = np.lexsort((shapely.area(shapes), depths))[::-1]
    return [features[index]._replace(shape=shapes[index]) for index in order[has_area[order]]]


def _width(
    tags: Mapping[str, str], dimension: int, sizes: BufferSizes, *, is_custom: bool
) -> float:
    """Return a feature's buffer width in metres, or 0 if it is not buffered."""
    if dimension == geometry.LINE and (is_custom or tags.keys() & {"highway", "waterway"}):
        return (sizes.road if "highway" in tags else None) or width_of(tags) or sizes.line
    return sizes.point if dimension == geometry.POINT and is_custom else 0.0
