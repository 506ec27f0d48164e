"""STAC items, and searching a STAC API for them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urljoin

import numpy as np
import shapely
from shapely import Geometry
from shapely.errors import ShapelyError

from ..errors import ServiceError
from ..formats.times import parse_utc
from ..net.client import Client, HttpRequest, HttpResponse, redact_urls, same_host
from ..net.remote_file import reject_web_page
from ..net.urls import basic_auth_header, split_url
from . import lonlat
from .saved_pages import SavedPages

MAX_ITEMS = 500_000
MAX_STALE_PAGES = 5  # consecutive pages without a new item
DEFAULT_PAGE_SIZE, MIN_PAGE_SIZE = 100, 20
# The exceptions that reading malformed JSON can raise.
PARSE_ERRORS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, ShapelyError)


class Asset(NamedTuple):
    """One file of an item."""

    item_id: str
    name: str  # the asset's key or, in a Scene, the band's name
    href: str
    https_href: str | None  # the alternate link of an s3:// asset
    checksum: str | None
    media_type: str
    scale: float | None
    offset: float | None
    nodata: float | None = None
    metres: float | None = None  # the pixel size that it states


@dataclass(frozen=True)
class Item:
    """A lazily parsed STAC item. If it is malformed, its properties raise `PARSE_ERRORS`."""

    record: dict[str, Any]
    page_url: str = ""  # where it was found, for resolving relative links

    @property
    def id(self) -> str:
        return str(self.record["id"])

    @property
    def properties(self) -> Any:
        return self.record["properties"]

    @property
    def timestamp(self) -> str:
        """The acquisition time, as the catalogue writes it."""
        return str(self.properties.get("datetime") or self.properties["start_datetime"])

    @property
    def datetime(self) -> datetime:
        return parse_utc(self.timestamp)

    @property
    def cloud(self) -> float | None:
        """The cloud cover in percent, or None if it is missing or out of range."""
        cloud = self.properties.get("eo:cloud_cover")
        return float(cloud) if cloud is not None and 0 <= float(cloud) <= 100 else None

    @property
    def is_deprecated(self) -> bool:
        """Whether the catalogue has withdrawn the item, usually for a later version."""
        return self.properties.get("deprecated") is True

    @cached_property
    def footprint(self) -> Geometry | None:
        if not self.record.get("geometry"):
            return None
        polygon = shapely.force_2d(shapely.geometry.shape(self.record["geometry"]))
        footprint = lonlat.from_polygons(np.array([polygon]))
        return None if footprint.is_empty else footprint

    def asset(self, key: str, band: int = 1) -> Asset:
        """Return a file, with what the item declares of one of its bands."""
        asset = self.record["assets"][key]
        # STAC 1.0 describes a band in raster:bands; 1.1 in bands, or for all bands on the asset.
        bands = asset.get("raster:bands") or asset.get("bands") or ()
        fields = asset | (bands[band - 1] if band <= len(bands) else {})

        def number(name: str) -> float | None:
            value = fields.get(f"raster:{name}", fields.get(name))
            return None if value is None else float(value)

        checksum = asset.get("file:checksum")
        return Asset(
            item_id=self.id,
            name=key,
            href=urljoin(self._base_url, asset["href"]),
            https_href=asset.get("alternate", {}).get("https", {}).get("href"),
            checksum=str(checksum) if checksum else None,
            media_type=str(asset.get("type")),
            scale=number("scale"),
            offset=number("offset"),
            nodata=number("nodata"),
            metres=number("spatial_resolution") or number("gsd") or self.properties.get("gsd"),
        )

    @property
    def _base_url(self) -> str:
        links = self.record.get("links") or ()
        self_url = next((link["href"] for link in links if link.get("rel") == "self"), "")
        return self_url if self_url.startswith("http") else self.page_url


def search(
    client: Client,
    catalog_url: str,
    collection: str,
    interval: str,
    area: Geometry,
    *,
    page_size: int = DEFAULT_PAGE_SIZE,
    where: dict[str, str] | None = None,
    saved: SavedPages | None = None,
) -> Iterator[Item]:
    """Yield the items of a collection that touch the bounding box of a lon/lat area.

    `interval` is a STAC `start/end`. `where` gives property values that an item must have, and
    needs a server with the query extension. Pages are kept in `saved`, and taken from it.
    """
    query = {"collections": [collection], "datetime": interval, "limit": page_size}
    if where:
        query["query"] = {name: {"eq": value} for name, value in where.items()}
    for box in lonlat.search_boxes(area):
        yield from _follow_pages(client, catalog_url, query | {"bbox": list(box)}, saved)


def _follow_pages(
    client: Client, catalog_url: str, query: dict[str, Any], saved: SavedPages | None
) -> Iterator[Item]:
    """Follow the pages of a search, and yield each item once."""
    scheme, _, path, parameters = split_url(catalog_url)
    url = f"{scheme}{path.rstrip('/').removesuffix('/search')}/search"
    if parameters:
        url += f"?{parameters}"
    request: HttpRequest | None = HttpRequest(url, "POST", json=query)
    seen_items: set[str] = set()
    seen_pages: set[str] = set()
    stale_pages = 0
    while request:
        page_key = json.dumps([request.url, request.json, dict(request.headers)], sort_keys=True)
        if page_key in seen_pages or stale_pages == MAX_STALE_PAGES:
            raise ServiceError(f"the pages of {redact_urls(request.url)} repeat in a loop")
        seen_pages.add(page_key)
        if same_host(request.url, url):
            headers = basic_auth_header(catalog_url) | dict(request.headers)
            request = replace(request, headers=headers)
        old_page = saved.get(page_key) if saved else None
        sent, response = (request, old_page) if old_page else _fetch_page(client, request)
        page = response.json()
        records = page.get("features")
        if not isinstance(records, list) or not all(isinstance(r, dict) for r in records):
            raise ServiceError(f"{redact_urls(request.url)} sent no list of STAC items")
        # A page of a reduced size is not kept: followed by full ones, it could leave a gap.
        if saved and not old_page and sent is request:
            saved.put(page_key, response)
        stale_pages += 1
        for record in records:
            if str(record.get("id")) not in seen_items:
                seen_items.add(str(record.get("id")))
                stale_pages = 0
                yield Item(record, response.url)
        if len(seen_items) > MAX_ITEMS:
            raise ServiceError(
                f"over {MAX_ITEMS:,} scenes match. Use a smaller area or fewer dates"
            )
        request = _next_request(page, sent)


def _fetch_page(client: Client, request: HttpRequest) -> tuple[HttpRequest, HttpResponse]:
    """Fetch one page, and return the request that worked with its response.

    Some servers answer 5xx when a page is too large, so the page size is reduced until one fits.
    """

    def check(response: HttpResponse) -> None:
        if response.status < 300:
            reject_web_page(response.body, str(request))

    while isinstance(limit := (request.json or {}).get("limit"), int) and limit > MIN_PAGE_SIZE:
        response = client.send(request, accept=(500, 502), check=check)
        if response.status < 500:
            return request, response
        request = replace(request, json=request.json | {"limit": max(limit // 3, MIN_PAGE_SIZE)})
    return request, client.send(request, check=check)


def _next_request(page: dict[str, Any], request: HttpRequest) -> HttpRequest | None:
    """Return the request for the page's `next` link, or None on the last page."""
    try:
        link = next((x for x in page.get("links") or () if x.get("rel") == "next"), None)
        if link is None:
            return None
        headers = {str(key): str(value) for key, value in (link.get("headers") or {}).items()}
        body = dict(link.get("body") or {})
        if link.get("merge"):
            body, headers = (request.json or {}) | body, dict(request.headers) | headers
        url = urljoin(request.url, link["href"])
        is_post = link.get("method", "GET").upper() == "POST"
    except PARSE_ERRORS:
        server = redact_urls(request.url)
        raise ServiceError(f"{server} sent a malformed link to its next page") from None
    if is_post:
        return HttpRequest(url, "POST", headers, body or request.json)
    return HttpRequest(url, headers=headers)
