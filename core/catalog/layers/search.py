"""Find the items of a STAC layer, and the class names and colours that they list."""

import re
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely import Geometry

from ...errors import ServiceError
from ...formats.times import parse_utc
from ...net.client import Client
from .. import lonlat, stac
from ..registry import provider_class
from .settings import LayerSettings

ANY_TIME = "1970-01-01T00:00:00Z/.."
MARGIN_DEGREES = 0.1  # so that the patches that reach past an area seldom need a second search
COLOUR = re.compile("[0-9a-fA-F]{6}")


class LayerClass(NamedTuple):
    name: str
    colour: str | None  # as #rrggbb


class LayerItem(NamedTuple):
    """One tile of a layer."""

    id: str
    year: int | None  # None in an undated layer
    footprint: Geometry  # in lon/lat
    asset: stac.Asset
    classes: dict[int, LayerClass]  # by raster value


class LayerSearch:
    """Searches all years of a layer at once, so that a message can say which ones exist."""

    def __init__(self, settings: LayerSettings, client: Client) -> None:
        self.catalog = settings.catalog or provider_class("planetary_computer").stac_url
        self._collection, self._layer = settings.collection or "", settings.stac_layer
        self._client = client
        self._searched: Geometry = shapely.Polygon()
        self._items: list[LayerItem] = []

    def items_in(self, area: Geometry) -> list[LayerItem]:
        """Return the items that overlap a lon/lat area, in descending order of their IDs.

        A tile that was issued again has a later date in its ID, so it comes first.
        """
        if not self._searched.covers(area):
            boxes = [shapely.box(*box) for box in lonlat.search_boxes(area)]
            padded = shapely.envelope(shapely.buffer(boxes, MARGIN_DEGREES))
            searched = lonlat.from_polygons(np.asarray(padded))
            self._items, self._searched = self._search(searched), searched
        return [item for item in self._items if item.footprint.intersects(area)]

    def _search(self, area: Geometry) -> list[LayerItem]:
        try:
            found = stac.search(self._client, self.catalog, self._collection, ANY_TIME, area)
            by_id = {item.id: item for item in map(self._parse, found) if item}
        except ServiceError as error:
            message = f"The search for {self._layer.title} failed: " + str(error) + "."
            raise ServiceError(message, error.status) from None
        return [by_id[name] for name in sorted(by_id, reverse=True)]

    def _parse(self, item: stac.Item) -> LayerItem | None:
        """Return None for an item of another product. Raise for a malformed one: it is a hole."""
        layer = self._layer
        try:
            if not layer.required_properties.items() <= item.properties.items():
                return None
            return LayerItem(
                item.id,
                self._year(item) if layer.years else None,
                item.footprint or shapely.box(*item.record["bbox"]),
                item.asset(layer.asset),
                _classes(item.record["assets"][layer.asset]),
            )
        except stac.PARSE_ERRORS:
            raise ServiceError(
                f"the item {item.record.get('id')} is malformed, or has no asset '{layer.asset}'"
            ) from None

    def _year(self, item: stac.Item) -> int:
        """Return an item's year. Its end does not count, since that can be the next 1 January."""
        if stated := item.properties.get(self._layer.year_property):
            return int(stated)
        return parse_utc(item.properties.get("start_datetime") or item.timestamp).year


def _classes(asset: dict[str, Any]) -> dict[int, LayerClass]:
    """Read an asset's classes, from the classification extension or the older file extension."""
    classes = {
        int(value): LayerClass(entry["summary"].strip(), None)
        for entry in asset.get("file:values", ())
        for value in entry["values"]
    }
    for entry in asset.get("classification:classes", ()):
        name = entry.get("title") or entry.get("description") or entry["name"]
        hint = entry.get("color_hint") or entry.get("color-hint") or ""
        colour = f"#{hint.lower()}" if COLOUR.fullmatch(hint) else None
        classes[int(entry["value"])] = LayerClass(name.strip(), colour)
    return classes
