"""Find the STAC items that a recipe's `search` block describes."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import shapely
from shapely import Geometry

from ...catalog import lonlat, stac
from ...catalog.providers.base import Provider
from ...catalog.signing import signing_provider
from ...errors import InputError, RecipeError, ServiceError, did_you_mean, error_subject, join_names
from ...net.client import Client
from ...net.location import RemoteAddress
from ...net.urls import check_url, expand_variables, public_url
from ..base import OpenContext
from .settings import OPEN_END, Search, parse_interval

COPERNICUS_NOTICE = "Contains modified Copernicus Sentinel data"


@dataclass(frozen=True)
class SearchResult:
    """A suitable item, and what is needed to read its assets."""

    item: stac.Item
    others: list[stac.Item]  # all that the search found
    fingerprint: dict[str, Any]
    client: Client
    provider: Provider | None  # signs the assets

    def address(self, asset_key: str, setting: str, item: stac.Item | None = None) -> RemoteAddress:
        """Return where to read an asset of the item, or another. `setting` is its recipe key."""
        item = item or self.item
        keys = item.record["assets"]
        if asset_key not in keys:
            hint = did_you_mean(asset_key, keys) or f" It has {join_names(keys)}."
            raise InputError(
                f"imagery.{setting}: the item {item.id} has no asset '{asset_key}'.{hint}"
            )
        asset = item.asset(asset_key)
        signer = partial(self.provider.sign, asset) if self.provider else None
        try:
            return RemoteAddress(asset.href, self.client, from_user=False, signer=signer)
        except RecipeError as error:
            raise InputError(f"The asset '{asset_key}' of {item.id}: " + str(error)) from None


def suitable_items(
    search: Search, default_catalog: str, context: OpenContext, client: Client
) -> list[SearchResult]:
    """Return the items that cover the area and are clear enough. Raise if none is.

    `search.prefer` comes first, and then the least cloudy by the catalogue's value.
    """
    if context.area is None:
        with error_subject("region"):
            raise InputError("A search needs an area (in a recipe: region).")
    box = lonlat.from_bounds(context.area.box, context.area.box_crs)
    if box.is_empty:
        raise InputError("The area does not lie on the Earth. Check its CRS.")
    catalog = search.catalog or default_catalog
    title = public_url(catalog).rstrip("/")
    items, malformed, deprecated = [], [], []
    for item in _search(search, catalog, box, client):
        if not _is_well_formed(item):
            malformed.append(item.record.get("id"))
        elif item.is_deprecated and item.id != search.prefer:
            deprecated.append(item.id)
        else:
            items.append(item)
    if malformed:
        context.report.warn(f"Malformed items of {title} are left out: {join_names(malformed, 5)}.")
    covering = [item for item in items if _footprint(item).covers(box)]
    clear = [item for item in covering if _cloud_percent(item) <= search.max_cloud]
    if not clear:
        raise InputError(
            f"{title} has no suitable item of {search.collection} in {search.datetime}. "
            + _no_item_reason(items, covering)
            + (f" Left out as deprecated: {join_names(deprecated, 5)}." if deprecated else "")
        )
    clear.sort(key=lambda i: (i.id != search.prefer, _cloud_percent(i), i.datetime, i.id))
    provider = signing_provider(catalog, client, context.host)
    origin = {"catalog": title, "collection": search.collection}
    return [
        SearchResult(item, items, {"stac": origin | {"item": item.id}}, client, provider)
        for item in clear
    ]


def item_attribution(item: stac.Item) -> str | None:
    """Return the attribution that an item's imagery needs."""
    if "sentinel" in f"{item.properties.get('platform')} {item.record.get('collection')}".lower():
        return f"{COPERNICUS_NOTICE} {item.datetime.year}"
    return ", ".join(entry["name"] for entry in item.properties.get("providers") or ()) or None


def _search(search: Search, catalog: str, box: Geometry, client: Client) -> list[stac.Item]:
    check_url(url := expand_variables(catalog))
    interval = "/".join(
        end.isoformat().replace("+00:00", "Z") if end else OPEN_END
        for end in parse_interval(search.datetime)
    )
    try:
        return list(stac.search(client, url, search.collection, interval, box))
    except ServiceError as error:
        problem = str(error).replace(public_url(url), public_url(catalog))  # hides the variables
        raise ServiceError(f"The search failed: {problem}.", error.status) from None


def _is_well_formed(item: stac.Item) -> bool:
    try:
        _ = item.id, item.cloud, item.datetime, _footprint(item), item_attribution(item)
        for key in item.record["assets"]:
            item.asset(key)
    except stac.PARSE_ERRORS:
        return False
    return True


def _footprint(item: stac.Item) -> Geometry:
    return item.footprint or shapely.box(*item.record["bbox"])


def _cloud_percent(item: stac.Item) -> float:
    return 100 if item.cloud is None else item.cloud


def _no_item_reason(items: list[stac.Item], covering: list[stac.Item]) -> str:
    if not items:
        return "None touches the area. Widen search.datetime, or check search.collection."
    if not covering:
        return f"Of {len(items):,} that touch the area, none covers it all. Use a smaller area."
    clearest = min(covering, key=_cloud_percent)
    cloud = "has no cloud value" if clearest.cloud is None else f"has {clearest.cloud:g}% cloud"
    return f"The clearest that covers the area {cloud}. Raise search.max_cloud, or widen the dates."
