"""Searching a STAC API, page after page."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import urljoin

from ..errors import ServiceError
from ..net.client import Client, HttpRequest, HttpResponse, redact_urls, same_host
from ..net.urls import basic_auth_header, split_url

MAX_ITEMS = 500_000
MAX_IDLE_PAGES = 5  # in a row, without a new item
MIN_PAGE_SIZE = 20


def search(client: Client, root: str, query: dict[str, Any]) -> Iterator[tuple[Any, str]]:
    """Yield each item once, with the address of its page."""
    scheme, _, place, key = split_url(root)
    url = f"{scheme}{place.rstrip('/').removesuffix('/search')}/search{key and '?'}{key}"
    call: HttpRequest | None = HttpRequest(url, "POST", json=query)
    seen_items: set[str] = set()
    seen_pages: set[str] = set()
    idle = 0
    while call:
        page_key = json.dumps([call.url, call.json, dict(call.headers)], sort_keys=True)
        if page_key in seen_pages or idle == MAX_IDLE_PAGES:
            raise ServiceError(f"the pages of {redact_urls(call.url)} go round in a loop")
        seen_pages.add(page_key)
        if same_host(call.url, url):
            call = replace(call, headers=basic_auth_header(root) | dict(call.headers))
        call, reply = _fetch(client, call)
        page = reply.json()
        items = page.get("features")
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise ServiceError(f"{redact_urls(call.url)} sent no list of STAC items")
        idle += 1
        for item in items:
            if str(item.get("id")) not in seen_items:
                seen_items.add(str(item.get("id")))
                idle = 0
                yield item, reply.url
        if len(seen_items) > MAX_ITEMS:
            raise ServiceError(f"over {MAX_ITEMS:,} scenes match. Ask for less at once")
        call = _next_call(page, call)


def _fetch(client: Client, call: HttpRequest) -> tuple[HttpRequest, HttpResponse]:
    """Some servers answer 5xx when a page comes out too large, so ask for smaller ones."""
    while isinstance(limit := (call.json or {}).get("limit"), int) and limit > MIN_PAGE_SIZE:
        reply = client.send(call, accept=(500, 502))
        if reply.status < 500:
            return call, reply
        call = replace(call, json=call.json | {"limit": max(limit // 3, MIN_PAGE_SIZE)})
    return call, client.send(call)


def _next_call(page: dict[str, Any], call: HttpRequest) -> HttpRequest | None:
    try:
        link = next((x for x in page.get("links") or () if x.get("rel") == "next"), None)
        if link is None:
            return None
        headers = {str(key): str(value) for key, value in (link.get("headers") or {}).items()}
        body = dict(link.get("body") or {})
        if link.get("merge"):
            body, headers = (call.json or {}) | body, dict(call.headers) | headers
        url, is_post = urljoin(call.url, link["href"]), link.get("method", "GET").upper() == "POST"
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ServiceError(
            f"{redact_urls(call.url)} sent a malformed link to its next page"
        ) from None
    return (
        HttpRequest(url, "POST", headers, body or call.json)
        if is_post
        else HttpRequest(url, headers=headers)
    )
