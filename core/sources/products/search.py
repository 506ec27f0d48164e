"""Choosing one item from a STAC catalogue."""

from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import urljoin

import shapely
from shapely import Geometry

from ...catalog import lonlat, stac
from ...catalog.scene import PARSE_ERRORS, cloud_of, footprint_of, links_base
from ...errors import InputError, RecipeError, ServiceError, did_you_mean, error_subject, join_names
from ...net.client import Client
from ...net.link import RemoteAddress
from ...net.urls import check_url, expand_variables, public_url
from ..base import OpenContext
from .settings import OPEN_END, Search, parse_datetime, parse_interval

PAGE_SIZE = 100
COPERNICUS = "Contains modified Copernicus Sentinel data"


class Item(NamedTuple):
    id: str
    cloud: float | None
    moment: datetime
    outline: Geometry
    hrefs: dict[str, str]  # by asset
    credit: str | None

    def link(self, asset: str, key: str, client: Client) -> RemoteAddress:
        """`key` is the setting that names the asset."""
        if asset not in self.hrefs:
            hint = did_you_mean(asset, self.hrefs) or f" It has {join_names(self.hrefs)}."
            raise InputError(f"imagery.{key}: the item {self.id} has no asset '{asset}'.{hint}")
        try:
            return RemoteAddress(self.hrefs[asset], client, expand_variables=False)
        except RecipeError as error:
            raise InputError(f"The asset '{asset}' of {self.id}: {error}") from None


def choose_item(
    search: Search, usual_catalogue: str, opening: OpenContext, client: Client
) -> tuple[Item, dict[str, Any]]:
    """Return the item, and what a fingerprint says of it."""
    if opening.area is None:
        with error_subject("region"):
            raise InputError("A search needs an area (in a recipe: region).")
    box = lonlat.from_bounds(opening.area.box, opening.area.box_crs)
    if box.is_empty:
        raise InputError("The area has no place on the Earth. Check its CRS.")
    address = search.catalog or usual_catalogue
    title = public_url(address).rstrip("/")
    items, malformed = _items(search, address, box, client)
    if malformed:
        opening.report.warn(f"Malformed items of {title} are left out: {join_names(malformed, 5)}.")
    covering = [item for item in items if item.outline.covers(box)]
    clear = [item for item in covering if _cloud(item) <= search.max_cloud]
    if not clear:
        raise InputError(
            f"{title} has no fitting item of {search.collection} in {search.datetime}. "
            + _no_item_reason(items, covering)
        )
    best = min(clear, key=lambda i: (i.id != search.prefer, _cloud(i), i.moment, i.id))
    return best, {"stac": {"catalog": title, "collection": search.collection, "item": best.id}}


def _items(
    search: Search, address: str, box: Geometry, client: Client
) -> tuple[list[Item], list[Any]]:
    """Return the items that touch the box, and the IDs of those that cannot be read."""
    check_url(root := expand_variables(address))
    ends = (
        end.isoformat()[:-6] + "Z" if end else OPEN_END for end in parse_interval(search.datetime)
    )
    query = {"collections": [search.collection], "datetime": "/".join(ends), "limit": PAGE_SIZE}
    try:
        records = [
            record
            for bounds in lonlat.search_boxes(box)
            for record in stac.search(client, root, query | {"bbox": list(bounds)})
        ]
    except ServiceError as error:
        problem = str(error).replace(public_url(root), public_url(address))
        raise ServiceError(f"The search failed: {problem}.", error.status) from None
    items, malformed = [], []
    for record, page_url in records:
        try:
            items.append(_item(record, page_url))
        except PARSE_ERRORS:
            malformed.append(record.get("id"))
    return items, malformed


def _item(record: Any, page_url: str) -> Item:
    properties, base = record["properties"], links_base(record, page_url)
    moment = parse_datetime(properties.get("datetime") or properties["start_datetime"])
    makers = ", ".join(maker["name"] for maker in properties.get("providers") or ())
    is_sentinel = "sentinel" in f"{properties.get('platform')} {record.get('collection')}".lower()
    return Item(
        str(record["id"]),
        cloud_of(properties),
        moment,
        footprint_of(record, None) or shapely.box(*record["bbox"]),
        {key: urljoin(base, asset["href"]) for key, asset in record["assets"].items()},
        f"{COPERNICUS} {moment.year}" if is_sentinel else makers or None,
    )


def _cloud(item: Item) -> float:
    return 100 if item.cloud is None else item.cloud


def _no_item_reason(items: list[Item], covering: list[Item]) -> str:
    if not items:
        return "None touches the area. Widen search.datetime, or check search.collection."
    if not covering:
        return f"Of {len(items):,} that touch the area, none covers it all. Use a smaller area."
    least = min(covering, key=_cloud)
    cloud = "states no cloud cover" if least.cloud is None else f"has {least.cloud:g}% cloud"
    return f"The clearest that covers the area {cloud}. Raise search.max_cloud, or widen the dates."
