"""A recipe's labels from OpenStreetMap.

What a recipe need not say about OpenStreetMap's features: their widths, and which lie on top.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import shapely

from ... import crs
from ...errors import InputError, RecipeError
from ...grid import Array, Bounds
from ...host import Features
from ...report import Reason, Report
from ...vector import geometry
from ..classes import ClassTable, table_from_choices
from ..label_set import LabelContext, LabelSet
from ..layer import ProjectedLayer
from ..settings import Buffer, VectorLabels
from ..vector_labels import VectorLabelSet
from .features import OsmFeature, fetch_features
from .overpass import pad_bounds
from .settings import CLASS_FIELD, ID_FIELD, NAME, WIDTH_FIELD, OsmSettings, is_keyless
from .widths import parse_number, width_of

UNKNOWN_WIDTH = 20.0  # metres; about the size of a building
# Areas with these keys hold buildings, roads and one another.
LAND_KEYS = {"landuse", "natural", "water", "leisure", "amenity", "boundary", "place", "landcover"}


def in_drawing_order(features: Sequence[OsmFeature], osm: OsmSettings) -> list[OsmFeature]:
    """Put areas of land first, the largest lowest. The rest keep the order of their classes."""
    land = {
        item.name
        for item in osm.classes
        if item.tags.keys() & LAND_KEYS and "building" not in item.tags
    }
    areas = np.nan_to_num(shapely.area(_shapes(features)))
    areas[[feature.class_name not in land for feature in features]] = 0
    return [features[index] for index in np.argsort(-areas, kind="stable")]


def find_unsized(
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
    return geometry.object_array([feature.shape for feature in features])


WIDE_ROAD = 50  # metres


class _OsmFeatures(Features):
    def describe(self, index: int) -> str:
        return f"{NAME} {self.columns[ID_FIELD][index]}"


class OsmLabelSet(VectorLabelSet):
    def __init__(
        self, key: str, settings: VectorLabels, osm: OsmSettings, reading: LabelContext
    ) -> None:
        if reading.requirements.is_continuous != bool(osm.value_tag):
            raise RecipeError(
                "Regression, and no other task, needs labels.osm.value_tag: a tag with numbers, "
                "such as height or building:levels."
            )
        self._osm, self._box = osm, _query_bounds(osm, settings, reading)
        super().__init__(key, settings, reading)
        self.values = set(osm.names)  # a class keeps its ID also where the map has none of it

    def explain_empty(self) -> str | None:
        if self._layers[0].features.wkb:
            return super().explain_empty()
        where = crs.format_extent(self._box, crs.WGS84)
        problem = f"{NAME} has no usable feature with the tags of labels.osm.classes at {where}."
        return "\n  ".join([problem, *self.context.report.lines("features")])

    def _read_layers(self) -> list[ProjectedLayer]:
        reading, tag = self.context, self._osm.value_tag
        found = fetch_features(self._osm, self._box, reading.host, reading.report)
        layer, unknown = self.settings.layers[0], set[str]()
        if not (reading.requirements.needs_objects or tag):
            found = in_drawing_order(found, self._osm)
        if self.settings.without_width != "skip":
            stated = layer.buffer or Buffer(field=WIDTH_FIELD)
            layer = replace(layer, buffer=replace(stated, field=WIDTH_FIELD))
            is_sized = [self._has_size(feature) for feature in found]
            unknown, covered = find_unsized(
                found, is_sized, self._foreground_classes(), reading.report
            )
            found = [feature for feature in found if feature.name not in covered]
        values = (parse_number(x.tags.get(tag)) if tag else x.class_name for x in found)
        columns: dict[str, Sequence[Any]] = {
            CLASS_FIELD: [
                None if x.name in unknown else v for x, v in zip(found, values, strict=True)
            ],
            WIDTH_FIELD: [UNKNOWN_WIDTH if x.name in unknown else self._width(x) for x in found],
            ID_FIELD: [x.name for x in found],
        }
        wkb = shapely.to_wkb(np.array([x.shape for x in found], object)).tolist()
        features = _OsmFeatures(
            NAME, crs.WGS84, wkb, [x.id for x in found], columns, False, [*columns]
        )
        return [ProjectedLayer(layer, reading, features)]

    def _width(self, feature: OsmFeature) -> float | None:
        """Return a way's width by its tags, unless the recipe gives all lines one."""
        buffer = self.settings.buffer
        is_stated = buffer and buffer.line and not buffer.field
        return None if is_stated or feature.type != "way" else width_of(feature.tags)

    def _has_size(self, feature: OsmFeature) -> bool:
        buffer = self.settings.buffer
        if feature.type == "node":
            return bool(self.context.requirements.point_box or (buffer and buffer.point))
        return bool(self._width(feature) or (buffer and buffer.line))

    def _foreground_classes(self) -> list[str]:
        """Return the classes that are not background."""
        if self.context.requirements.is_continuous:
            return []
        choices = self.settings.classes
        ids = (
            table_from_choices(choices, is_raster=False).ids
            if choices
            else dict.fromkeys(self._osm.names, 1)
        )
        return [name for name, number in ids.items() if number]

    def _number_classes(self, values: set[str], peers: Sequence[LabelSet[Any]]) -> ClassTable:
        lists = [peer._osm.names for peer in peers if isinstance(peer, OsmLabelSet)]
        if len(lists) < len(peers):  # a file's classes have no order to follow
            return super()._number_classes(values, peers)
        names = dict.fromkeys(name for its in lists for name in its)
        ids = {name: number for number, name in enumerate(names, 1)}
        return ClassTable(ids, ids)

    def _manifest_block(self) -> dict[str, Any]:
        osm, address = self._osm, self._osm.url
        block = {
            "classes": [
                {"name": x.name, "tags": x.tags} | ({"without": x.without} if x.without else {})
                for x in osm.classes
            ],
            "overpass_url": address if is_keyless(address) else urlsplit(address).hostname,
            "timeout": osm.timeout,
            "bbox": list(self._box),
        }
        block |= {key: its for key in ("date", "value_tag") if (its := getattr(osm, key))}
        *keys, sha256 = super()._manifest_block().items()
        return dict([*keys, ("osm", block), sha256])


def _query_bounds(osm: OsmSettings, settings: VectorLabels, reading: LabelContext) -> Bounds:
    """The pixels that are cut reach past the region, and a road's width past its line."""
    grid, buffer = reading.grid, settings.buffer
    cut = crs.is_on_earth(grid.crs) and crs.project_bounds(grid.bounds, grid.crs, crs.WGS84)
    if not cut:
        raise InputError(f"The imagery has no place on Earth, so {NAME} has no labels for it.")
    if osm.bbox is None:
        sizes = [buffer.line, buffer.point, buffer.field and WIDE_ROAD] if buffer else []
        sizes += [WIDE_ROAD] * (settings.without_width != "skip")
        return pad_bounds(cut, max([0, *(float(size) for size in sizes if size)]) / 2)
    west, south, east, north = osm.bbox
    if shapely.box(*cut).difference(shapely.box(*osm.bbox)).area > 0.1 * shapely.box(*cut).area:
        reading.report.warn(
            "labels.osm.bbox leaves out part of what is cut, which then counts as background."
        )
    return west, south, east, north
