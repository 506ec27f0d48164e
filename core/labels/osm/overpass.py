"""Querying an Overpass server. Only complete responses are used or cached."""

import hashlib
import json
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any
from urllib.parse import urlsplit

from ... import crs
from ...errors import InputError, ServiceError
from ...grid import Bounds
from ...host import Host
from ...net.cache import DEFAULT_LIFETIME, OSM, DiskCache
from ...net.client import Client, HttpRequest, HttpResponse, ResponseTooLargeError, is_web_page
from ...net.retry import TransientError
from ...net.urls import basic_auth_header
from .settings import OsmSettings, TagValues, allowed_values, is_keyless

Element = dict[str, Any]  # Overpass JSON, with each geometry point as a (lon, lat) pair

BOXES_PER_QUERY = 25
QUEUE_SECONDS = 30  # the server may queue a query before its timeout starts
RATE_LIMIT_WAIT = 30.0  # seconds; the public server blocks clients that ask again sooner
REGEX_SPECIALS = re.compile(r"[\\.^$*+?()[{|]")
# By tag key: how far north and south to search for a polygon that encloses the box.
SEARCH_DEGREES = dict.fromkeys(("natural", "water", "boundary", "place"), 2.0)
SEARCH_DEGREES |= dict.fromkeys(("building", "highway", "railway", "barrier"), 0.02)
DEFAULT_SEARCH_DEGREES = 0.5
STRIP_WIDTH = 1e-6  # degrees
REDUCE_QUERY = "Choose a smaller area or fewer classes"
BUSY_ADVICE = "The server is busy. Try again later, or use another."
ADVICE_BY_STATUS = {
    400: "It did not accept the query.",
    401: "Check the API key or login in the URL.",
    403: "Check the API key or login in the URL.",
    404: "Check the address, which usually ends in /api/interpreter.",
    406: "The server refuses this client. Use another server.",
    429: BUSY_ADVICE,
    504: f"{BUSY_ADVICE} A query with a lower timeout is accepted sooner.",
}


def fetch_elements(settings: OsmSettings, boxes: Sequence[Bounds], host: Host) -> Iterator[Element]:
    """Yield the elements of all classes in some boxes, from the cache or the server.

    A box is in degrees, with west > east if it crosses the antimeridian. An element can come twice,
    or lie north or south of a box (see `_query`).
    """
    _check_area_size(boxes, settings.max_area_km2)
    for start in range(0, len(boxes), BOXES_PER_QUERY):
        query = _query(settings, boxes[start : start + BOXES_PER_QUERY])
        yield from _run_query(settings, query, host)


def _run_query(settings: OsmSettings, query: str, host: Host) -> list[Element]:
    url = settings.url
    cache, key = DiskCache("answers", OSM), hashlib.sha256(f"{url} {query}".encode()).hexdigest()
    if not settings.refresh and (cached_body := cache.get(key)):
        with suppress(zlib.error, ServiceError):  # a damaged cache entry is fetched again
            return _parse_elements(zlib.decompress(cached_body), url)
    request = HttpRequest(
        url,
        "POST",
        basic_auth_header(url),
        form={"data": f"[out:json][timeout:{settings.timeout}]{query}"},
        display_name=_server_name(url),
        read_timeout=settings.timeout + QUEUE_SECONDS,
        rate_limit_wait=RATE_LIMIT_WAIT,
    )
    elements: list[Element] = []

    def parse(response: HttpResponse) -> None:
        elements.extend(_parse_elements(response.body, url))

    try:
        with closing(Client(host, 1)) as client:
            body = client.send(request, check=parse).body
    except ServiceError as error:
        is_too_large = isinstance(error, ResponseTooLargeError)
        advice = f"{REDUCE_QUERY}." if is_too_large else ADVICE_BY_STATUS.get(error.status or 0)
        message = f"No labels came from OpenStreetMap: {error}. {advice or ''}"
        raise ServiceError(message.strip(), error.status) from None
    cache.put(key, zlib.compress(body, 1), DEFAULT_LIFETIME)
    return elements


def split_at_antimeridian(box: Bounds) -> list[Bounds]:
    """Return the box, or its two parts if it crosses 180 degrees."""
    west, south, east, north = box
    return [box] if west <= east else [(west, south, 180, north), (-180, south, east, north)]


def pad_bounds(box: Bounds, metres: float) -> Bounds:
    west, south, east, north = box
    metres_per_lon, metres_per_lat = crs.metres_per_unit(crs.WGS84, (south + north) / 2)
    x, y = metres / metres_per_lon, metres / metres_per_lat
    return max(west - x, -180), max(south - y, -90), min(east + x, 180), min(north + y, 90)


def _area_km2(box: Bounds) -> float:
    _, south, _, north = box
    width = sum(east - west for west, _, east, _ in split_at_antimeridian(box))
    height = math.degrees(math.sin(math.radians(north)) - math.sin(math.radians(south)))
    return width * height * (crs.METRES_PER_DEGREE / 1000) ** 2


def _check_area_size(boxes: Sequence[Bounds], max_km2: float) -> None:
    if (km2 := sum(map(_area_km2, boxes))) > max_km2:
        raise InputError(
            f"The box around the area covers {km2:,.0f} km², and at most {max_km2:,.15g} are "
            "requested from Overpass. Choose a smaller area, or take the labels from an extract of "
            "OpenStreetMap. For rare tags or a server of your own, raise max_area_km2."
        )


def _query(settings: OsmSettings, boxes: Sequence[Bounds]) -> str:
    """Return the Overpass QL query, without the output format and timeout settings.

    Overpass finds a polygon only by its outline. The outline of a polygon that encloses the whole
    box crosses a north-south strip through it, so that strip is queried too. (`is_in` supports
    neither unnamed relations nor past dates.)
    """
    halves = [half for box in boxes for half in split_at_antimeridian(box)]
    boxes_by_filter = {}
    for osm_class in settings.classes:
        distances = (SEARCH_DEGREES[key] for key in osm_class.tags if key in SEARCH_DEGREES)
        distance = min(distances, default=DEFAULT_SEARCH_DEGREES)
        tags = "".join(_tag_filter(key, values) for key, values in osm_class.tags.items())
        boxes_by_filter[tags] = [*halves, *(_north_south_strip(box, distance) for box in boxes)]
    statements = "".join(
        f"  nwr{tags}({south:.7f},{west:.7f},{north:.7f},{east:.7f});\n"
        for tags, searched in boxes_by_filter.items()
        for west, south, east, north in searched
    )
    date = f'[date:"{settings.date}T00:00:00Z"]' if settings.date else ""
    return f"{date};\n(\n{statements});\nout geom;\n"


def _north_south_strip(box: Bounds, distance: float) -> Bounds:
    west, south, east, north = split_at_antimeridian(box)[0]
    middle = (west + east) / 2
    return middle - STRIP_WIDTH, max(south - distance, -90), middle, min(north + distance, 90)


def _tag_filter(key: str, tag_values: TagValues) -> str:
    """Return an Overpass QL filter: [key], [key=value] or [key~regex]."""
    values = allowed_values(tag_values)
    if len(values) < 2:
        return f"[{'='.join(map(_quoted, [key, *values]))}]"
    choices = "|".join(REGEX_SPECIALS.sub(r"\\\g<0>", value) for value in values)
    return f"[{_quoted(key)}~{_quoted(f'^({choices})$')}]"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _server_name(url: str) -> str:
    return f"the Overpass server at {urlsplit(url).hostname}"


def _parse_elements(body: bytes, url: str) -> list[Element]:
    name = _server_name(url)
    if is_web_page(body):  # an overloaded Overpass server does this too
        raise TransientError(f"{name} sent a web page in place of data")
    try:
        document = json.loads(body, object_hook=_point_as_tuple)
    except (ValueError, RecursionError):
        raise TransientError(f"the response from {name} was truncated, or is not JSON") from None
    if isinstance(document, dict) and (remark := str(document.get("remark") or "")):
        raise ServiceError(f"{name} {_explain_remark(remark, url)}")
    elements = document.get("elements") if isinstance(document, dict) else None
    if not (isinstance(elements, list) and all(map(_is_complete, elements))):
        raise ServiceError(f"{name} sent something other than features with their geometry")
    return elements


def _point_as_tuple(item: dict[str, Any]) -> Any:
    """Turn a point into a tuple. Points are most of a response, and tuples use far less memory."""
    return (item["lon"], item["lat"]) if item.keys() == {"lon", "lat"} else item


def _is_complete(element: Any) -> bool:
    """Return whether an element has an ID, a known type and the geometry keys of that type."""
    if not (isinstance(element, dict) and isinstance(element.get("id"), int)):
        return False
    keys_by_type = {"node": {"lon", "lat"}, "way": {"geometry"}, "relation": set()}
    required_keys = keys_by_type.get(str(element.get("type")))
    return required_keys is not None and element.keys() >= required_keys


def _explain_remark(remark: str, url: str) -> str:
    """Explain the remark that Overpass adds to a partial result."""
    if "timed out" in remark:
        return f"ran out of time part-way. {REDUCE_QUERY}, or raise the timeout"
    if "memory" in remark:
        return f"ran out of memory part-way. {REDUCE_QUERY}"
    # The remark may quote the request URL, including an API key.
    detail = f": {remark[:300].rstrip('. ')}" if is_keyless(url) else ""
    return f"stopped part-way{detail}"
