"""A recipe's labels from OpenStreetMap."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import shapely

from ... import crs
from ...errors import InputError, RecipeError
from ...grid import Bounds
from ...vectors import Features
from ..classes import ClassTable, chosen
from ..label_set import LabelSet, Reading
from ..placing import PlacedLayer
from ..settings import Buffer, VectorLabels
from ..vector import VectorLabelSet
from .features import OsmFeature, fetch_features
from .measures import number_in, width_of
from .overpass import widened
from .settings import CLASS_FIELD, ID_FIELD, NAME, WIDTH_FIELD, Osm, is_keyless
from .usual import UNKNOWN_WIDTH, in_drawing_order, without_outline

WIDE_ROAD = 50  # metres


class _Fetched(Features):
    def describe(self, index: int) -> str:
        return f"{NAME} {self.columns[ID_FIELD][index]}"


class OsmLabelSet(VectorLabelSet):
    def __init__(self, key: str, settings: VectorLabels, osm: Osm, reading: Reading) -> None:
        if reading.use.numbers != bool(osm.value_tag):
            raise RecipeError(
                "Regression, and no other task, needs labels.osm.value_tag: a tag with numbers, "
                "such as height or building:levels."
            )
        self._osm, self._box = osm, _box_for(osm, settings, reading)
        super().__init__(key, settings, reading)
        self.values = set(osm.names)  # a class keeps its ID also where the map has none of it

    def why_empty(self) -> str | None:
        if self._layers[0].features.wkb:
            return super().why_empty()
        where = crs.extent_text(self._box, crs.WGS84)
        problem = f"{NAME} has no usable feature with the tags of labels.osm.classes at {where}."
        return "\n  ".join([problem, *self.reading.report.lines("features")])

    def _read_layers(self) -> list[PlacedLayer]:
        reading, tag = self.reading, self._osm.value_tag
        found = fetch_features(self._osm, self._box, reading.host, reading.report)
        layer, unknown = self.settings.layers[0], set[str]()
        if not (reading.use.objects or tag):
            found = in_drawing_order(found, self._osm)
        if self.settings.without_width != "skip":
            stated = layer.buffer or Buffer(field=WIDTH_FIELD)
            layer = replace(layer, buffer=replace(stated, field=WIDTH_FIELD))
            is_sized = [self._has_size(feature) for feature in found]
            unknown, covered = without_outline(found, is_sized, self._wanted(), reading.report)
            found = [feature for feature in found if feature.name not in covered]
        values = (number_in(x.tags.get(tag)) if tag else x.class_name for x in found)
        columns: dict[str, Sequence[Any]] = {
            CLASS_FIELD: [
                None if x.name in unknown else v for x, v in zip(found, values, strict=True)
            ],
            WIDTH_FIELD: [UNKNOWN_WIDTH if x.name in unknown else self._width(x) for x in found],
            ID_FIELD: [x.name for x in found],
        }
        wkb = shapely.to_wkb(np.array([x.shape for x in found], object)).tolist()
        features = _Fetched(NAME, crs.WGS84, wkb, [x.id for x in found], columns, False, [*columns])
        return [PlacedLayer(layer, reading, features)]

    def _width(self, feature: OsmFeature) -> float | None:
        """Return a way's width by its tags, unless the recipe gives all lines one."""
        buffer = self.settings.buffer
        is_stated = buffer and buffer.line and not buffer.field
        return None if is_stated or feature.type != "way" else width_of(feature.tags)

    def _has_size(self, feature: OsmFeature) -> bool:
        buffer = self.settings.buffer
        if feature.type == "node":
            return bool(self.reading.use.point_box or (buffer and buffer.point))
        return bool(self._width(feature) or (buffer and buffer.line))

    def _wanted(self) -> list[str]:
        """Return the classes that are not background."""
        if self.reading.use.numbers:
            return []
        choices = self.settings.classes
        ids = chosen(choices, is_raster=False).ids if choices else dict.fromkeys(self._osm.names, 1)
        return [name for name, number in ids.items() if number]

    def _numbered(self, values: set[str], peers: Sequence[LabelSet[Any]]) -> ClassTable:
        lists = [peer._osm.names for peer in peers if isinstance(peer, OsmLabelSet)]
        if len(lists) < len(peers):  # a file's classes have no order to follow
            return super()._numbered(values, peers)
        names = dict.fromkeys(name for its in lists for name in its)
        ids = {name: number for number, name in enumerate(names, 1)}
        return ClassTable(ids, ids)

    def _manifest_block(self) -> dict[str, Any]:
        osm, address = self._osm, self._osm.address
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


def _box_for(osm: Osm, settings: VectorLabels, reading: Reading) -> Bounds:
    """The pixels that are cut reach past the region, and a road's width past its line."""
    grid, buffer = reading.grid, settings.buffer
    cut = crs.is_on_earth(grid.crs) and crs.project_bounds(grid.bounds, grid.crs, crs.WGS84)
    if not cut:
        raise InputError(f"The imagery has no place on Earth, so {NAME} has no labels for it.")
    if osm.bbox is None:
        sizes = [buffer.line, buffer.point, buffer.field and WIDE_ROAD] if buffer else []
        sizes += [WIDE_ROAD] * (settings.without_width != "skip")
        return widened(cut, max([0, *(float(size) for size in sizes if size)]) / 2)
    west, south, east, north = osm.bbox
    if shapely.box(*cut).difference(shapely.box(*osm.bbox)).area > 0.1 * shapely.box(*cut).area:
        reading.report.warn(
            "labels.osm.bbox leaves out part of what is cut, which then counts as background."
        )
    return west, south, east, north
