"""The label set for OpenStreetMap, with its default widths and drawing order."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import shapely

from .. import crs
from ..errors import InputError, RecipeError
from ..grid import Array, Bounds
from ..host import Features
from ..report import Reason, Report
from ..vector import geometry
from .classes import ClassTable, table_from_choices
from .label_set import LabelContext, LabelSet
from .layer import ProjectedLayer
from .osm.features import OsmFeature, fetch_features
from .osm.overpass import pad_bounds
from .osm.settings import CLASS_FIELD, ID_FIELD, NAME, WIDTH_FIELD, OsmSettings, is_keyless
from .osm.widths import parse_number, width_of
from .settings import Buffer, VectorLabels
from .vector_labels import VectorLabelSet

FALLBACK_WIDTH = 20.0  # metres to ignore around a feature without a size: about one building
MAX_ROAD_WIDTH = 50  # metres; the query box is padded by half of this
# Polygons with these tag keys can contain other features, so they are drawn first.
LAND_KEYS = {"landuse", "natural", "water", "leisure", "amenity", "boundary", "place", "landcover"}


class _OsmFeatures(Features):
    def describe(self, index: int) -> str:
        return f"{NAME} {self.columns[ID_FIELD][index]}"


class OsmLabelSet(VectorLabelSet):
    def __init__(
        self, key: str, settings: VectorLabels, osm: OsmSettings, context: LabelContext
    ) -> None:
        if context.requirements.is_continuous != bool(osm.value_tag):
            raise RecipeError(
                "labels.osm.value_tag must be set for regression, and only for regression. It "
                "names a numeric tag, such as height or building:levels."
            )
        self._osm, self._box = osm, _query_bounds(osm, settings, context)
        super().__init__(key, settings, context)
        self.values = set(osm.names)  # a class keeps its ID even if it has no features here

    def explain_empty(self) -> str | None:
        if self.layers[0].features.wkb:
            return super().explain_empty()
        extent = crs.format_extent(self._box, crs.WGS84)
        problem = f"{NAME} has no usable feature with the tags of labels.osm.classes at {extent}."
        return "\n  ".join([problem, *self.context.report.lines("features")])

    def _read_layers(self) -> list[ProjectedLayer]:
        context, report = self.context, self.context.report
        features = fetch_features(self._osm, [self._box], context.host, report)
        layer, unknown_names = self.settings.layers[0], set[str]()
        if not (context.requirements.needs_objects or self._osm.value_tag):
            features = _in_drawing_order(features, self._osm)
        if self.settings.without_width != "skip":
            buffer = layer.buffer or Buffer(field=WIDTH_FIELD)
            layer = replace(layer, buffer=replace(buffer, field=WIDTH_FIELD))
            is_sized = [self._has_size(feature) for feature in features]
            unknown_names, redundant_names = _find_unsized(
                features, is_sized, self._foreground_classes(), report
            )
            features = [feature for feature in features if feature.name not in redundant_names]
        as_layer = self._as_layer(features, unknown_names)
        return [ProjectedLayer(layer, context, self.settings.shift, as_layer)]

    def _as_layer(self, features: list[OsmFeature], unknown_names: set[str]) -> Features:
        """Return the features as columns. Those in `unknown_names` get no class."""
        tag = self._osm.value_tag
        values: list[str | float | None] = []
        widths: list[float | None] = []
        for feature in features:
            is_unknown = feature.name in unknown_names
            value = parse_number(feature.tags.get(tag)) if tag else feature.class_name
            values.append(None if is_unknown else value)
            widths.append(FALLBACK_WIDTH if is_unknown else self._width(feature))
        names = [feature.name for feature in features]
        return _OsmFeatures(
            name=NAME,
            crs=crs.WGS84,
            wkb=shapely.to_wkb(_shapes(features)).tolist(),
            ids=[feature.id for feature in features],
            columns={CLASS_FIELD: values, WIDTH_FIELD: widths, ID_FIELD: names},
            from_file=False,
            fields=[CLASS_FIELD, WIDTH_FIELD, ID_FIELD],
        )

    def _width(self, feature: OsmFeature) -> float | None:
        """Return a way's width from its tags, unless the recipe sets one width for all lines."""
        buffer = self.settings.buffer
        has_fixed_width = buffer and buffer.line and not buffer.field
        return None if has_fixed_width or feature.type != "way" else width_of(feature.tags)

    def _has_size(self, feature: OsmFeature) -> bool:
        """Return whether a feature, if it is a line or point, gets a width or a box."""
        buffer = self.settings.buffer
        if feature.type == "node":
            return bool(self.context.requirements.point_box or (buffer and buffer.point))
        return bool(self._width(feature) or (buffer and buffer.line))

    def _foreground_classes(self) -> list[str]:
        """Return the classes that are not background."""
        if self.context.requirements.is_continuous:
            return []
        if not self.settings.classes:
            return self._osm.names
        ids = table_from_choices(self.settings.classes, is_raster=False).ids
        return [name for name, number in ids.items() if number]

    def _auto_class_table(self, values: set[str], peers: Sequence[LabelSet[Any]]) -> ClassTable:
        name_lists = [peer._osm.names for peer in peers if isinstance(peer, OsmLabelSet)]
        if len(name_lists) < len(peers):  # a file's classes have no order to follow
            return super()._auto_class_table(values, peers)
        names = dict.fromkeys(name for peer_names in name_lists for name in peer_names)
        ids = {name: number for number, name in enumerate(names, 1)}
        return ClassTable(ids, ids)

    def _manifest_block(self) -> dict[str, Any]:
        osm, url = self._osm, self._osm.url
        block = {
            "classes": [
                {"name": item.name, "tags": item.tags}
                | ({"without": item.without} if item.without else {})
                for item in osm.classes
            ],
            "overpass_url": url if is_keyless(url) else urlsplit(url).hostname,
            "timeout": osm.timeout,
            "bbox": list(self._box),
        }
        block |= {key: value for key in ("date", "value_tag") if (value := getattr(osm, key))}
        # As in mapcv's manifest, `osm` comes just before `sha256`.
        *items, sha256 = super()._manifest_block().items()
        return dict([*items, ("osm", block), sha256])


def _query_bounds(osm: OsmSettings, settings: VectorLabels, context: LabelContext) -> Bounds:
    """Return the box to query: the whole grid, padded so that nearby roads are included."""
    grid, buffer = context.grid, settings.buffer
    extent = crs.is_on_earth(grid.crs) and crs.project_bounds(grid.bounds, grid.crs, crs.WGS84)
    if not extent:
        raise InputError(f"The imagery is not georeferenced, so {NAME} has no labels for it.")
    if osm.bbox is None:
        sizes = [buffer.line or 0, buffer.point or 0] if buffer else []
        if (buffer and buffer.field) or settings.without_width != "skip":  # widths come from tags
            sizes.append(MAX_ROAD_WIDTH)
        return pad_bounds(extent, max(sizes, default=0) / 2 + settings.shift_distance)
    west, south, east, north = osm.bbox
    imagery = shapely.box(*extent)
    if imagery.difference(shapely.box(*osm.bbox)).area > 0.1 * imagery.area:
        context.report.warn(
            "labels.osm.bbox leaves out part of the area, which then counts as background."
        )
    return west, south, east, north


def _in_drawing_order(features: Sequence[OsmFeature], osm: OsmSettings) -> list[OsmFeature]:
    """Sort land areas first, from large to small. Other features keep their class order."""
    land_classes = {
        c.name for c in osm.classes if c.tags.keys() & LAND_KEYS and "building" not in c.tags
    }
    areas = np.nan_to_num(shapely.area(_shapes(features)))
    areas[[feature.class_name not in land_classes for feature in features]] = 0
    return [features[index] for index in np.argsort(-areas, kind="stable")]


def _find_unsized(
    features: Sequence[OsmFeature],
    is_sized: Sequence[bool],
    class_names: Collection[str],
    report: Report,
) -> tuple[set[str], set[str]]:
    """Return the names of unsized lines and points in classes that also have sized features.

    Unsized means without a width or a box. A name is a type and an ID, such as way/42. The first
    set has those of unknown extent, such as a building mapped as a point. The second has those that
    lie on another feature of their class, such as a crossing on its road.
    """
    shapes, has_size = _shapes(features), np.array(is_sized, bool)
    has_size |= shapely.get_dimensions(shapes) == geometry.POLYGON
    classes = np.array([feature.class_name for feature in features], object)
    unknown_names, redundant_names = set(), []
    for name in set(classes[has_size]) & set(class_names):
        unsized = np.flatnonzero((classes == name) & ~has_size & ~shapely.is_missing(shapes))
        tree = shapely.STRtree(shapes[(classes == name) & has_size])
        points = unsized[shapely.get_dimensions(shapes[unsized]) == geometry.POINT]
        covered_points = np.unique(points[tree.query(shapes[points], "intersects")[0]])
        redundant_names += [features[index].name for index in covered_points]
        unknown_names |= {features[index].name for index in np.setdiff1d(unsized, covered_points)}
    report.add(Reason.FEATURES_WITHOUT_OUTLINE, len(redundant_names), sorted(redundant_names))
    return unknown_names, set(redundant_names)


def _shapes(features: Sequence[OsmFeature]) -> Array:
    return geometry.object_array([feature.shape for feature in features])
