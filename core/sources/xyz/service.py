"""XYZ tile services: the built-in ones, and those given by a URL template."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qs, urlsplit

from ...errors import RecipeError
from ...net.urls import basic_auth_header, public_url

ESRI = "https://server.arcgisonline.com/arcgis/rest/services/%s/MapServer/tile/{z}/{y}/{x}"
CARTO = "https://basemaps.cartocdn.com/%s/{z}/{x}/{y}.png"
ESRI_NOTICE, CARTO_NOTICE = "Esri and its data providers", "© OpenStreetMap contributors, © CARTO"
NAMED_SERVICES = {  # the URL template and the attribution of each
    "esri_satellite": (ESRI % "World_Imagery", f"World Imagery: {ESRI_NOTICE}"),
    "esri_topo": (ESRI % "World_Topo_Map", f"World Topographic Map: {ESRI_NOTICE}"),
    "esri_street": (ESRI % "World_Street_Map", f"World Street Map: {ESRI_NOTICE}"),
    "cartodb_positron": (CARTO % "light_all", CARTO_NOTICE),
    "cartodb_dark_matter": (CARTO % "dark_all", CARTO_NOTICE),
}
PLACEHOLDER = re.compile(r"\{[^{}]*\}|[{}]")
PLACEHOLDER_SETS = ({"{z}", "{x}", "{y}"}, {"{z}", "{x}", "{-y}"}, {"{q}"}, {"{q}", "{z}"})
OSM_HOST = re.compile(r"(.+\.)?(tile|vector)\.(openstreetmap|osm)\.org\.?")
CARTO_HOST = re.compile(r"(\w\.)?basemaps\.cartocdn\.com|cartodb-basemaps-\w\..+\.fastly\.net")
SALT, ROUNDS = b"mapcv url_template", 100_000  # must match the mapcv tool's manifests


class Tile(NamedTuple):
    zoom: int
    x: int
    y: int  # counted from the north

    def __str__(self) -> str:
        return f"{self.zoom}/{self.x}/{self.y}"


@dataclass(frozen=True, repr=False)  # its template and headers can hold an API key
class TileService:
    template: str
    product_id: str
    fingerprint: dict[str, Any]  # with `product_id`, it identifies these tiles
    attribution: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def named(cls, name: str) -> TileService:
        template, attribution = NAMED_SERVICES[name]
        reject_unusable_tiles(template)
        return cls(template, name, {}, attribution)

    @classmethod
    def custom(cls, template: str) -> TileService:
        check_template(template)
        fingerprint = {"url_template_pbkdf2": slow_hash(template)}
        product_id = f"custom-xyz:{urlsplit(template).hostname}"
        return cls(template, product_id, fingerprint, headers=basic_auth_header(template))

    def url(self, tile: Tile) -> str:
        zoom, x, y = tile
        values = {"{z}": zoom, "{x}": x, "{y}": y, "{-y}": 2**zoom - 1 - y}
        return PLACEHOLDER.sub(
            lambda match: _quadkey(tile) if match[0] == "{q}" else str(values[match[0]]),
            self.template,
        )


def check_template(template: str) -> None:
    """Raise a RecipeError if a template is invalid. Messages omit it, as it can be secret."""
    try:
        scheme, netloc, *_ = parts = urlsplit(template)
    except ValueError:
        raise RecipeError("url_template is not an address.") from None
    if scheme not in ("http", "https") or not parts.hostname:
        raise RecipeError("url_template must start with https:// or http://.")
    reject_unusable_tiles(template)
    if PLACEHOLDER.search(netloc):
        raise RecipeError("url_template has braces in its host. Replace {s} with a subdomain.")
    if set(PLACEHOLDER.findall(template)) not in PLACEHOLDER_SETS:
        raise RecipeError(
            "url_template needs {z}, {x} and {y}, and no other braces. Write {-y} for rows "
            "counted from the south (TMS), or {q} alone for quadkeys."
        )


def reject_unusable_tiles(url: str) -> None:
    """Raise a RecipeError for a service whose tiles may not be saved, or arrive spoilt."""
    parts = urlsplit(url)
    if CARTO_HOST.fullmatch(parts.hostname or "") and "key" not in parse_qs(parts.query):
        raise RecipeError(
            "CARTO stamps a notice on every tile that is requested without a key, and a model "
            f"would learn it. Get a key from CARTO, and use the address {public_url(url)}?key=KEY."
        )
    if OSM_HOST.fullmatch(parts.hostname or ""):
        raise RecipeError(
            "OpenStreetMap's tile usage policy forbids saving its tiles, so Patchmill does not "
            "fetch them. Use another provider, or a server of your own."
        )


@lru_cache(maxsize=16)
def slow_hash(secret: str) -> str:
    """Hash a secret, slowly enough to make guessing it impractical."""
    return hashlib.pbkdf2_hmac("sha256", secret.encode(), SALT, ROUNDS).hex()


def _quadkey(tile: Tile) -> str:
    bits = reversed(range(tile.zoom))
    return "".join(str((tile.x >> bit & 1) + 2 * (tile.y >> bit & 1)) for bit in bits)
