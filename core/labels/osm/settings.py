"""The recipe's `labels.osm` block.

`patchmill_only=True` marks a key that Patchmill adds to the recipe format of mapcv.
"""

from __future__ import annotations

import datetime as dt
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ...errors import RecipeError, did_you_mean
from ...host import Features
from ...net.urls import VARIABLE, expand_variables
from ...settings.blocks import Block, required, setting
from ...settings.kinds import POSITIVE, Boolean, KeyPath, Kind, ListOf, Number, Text, integer
from ...settings.secrets import Secret, secret_as_variable
from ..classes import MAX_CLASSES, normalise

NAME, CREDIT = "OpenStreetMap", "© OpenStreetMap contributors (ODbL)"
PUBLIC_SERVER, SERVER_VARIABLE = "https://overpass-api.de/api/interpreter", "PATCHMILL_OVERPASS_URL"
CLASS_FIELD, ID_FIELD, WIDTH_FIELD = "class", "osm_id", "width"
ANY = "*"
FIRST_DATE = dt.date(2012, 9, 13)  # Overpass has no older data

TagValues = str | list[str]


class TagsKind(Kind):
    def parse(self, value: Any, key_path: KeyPath) -> dict[str, TagValues]:
        if not isinstance(value, dict) or not value:
            raise self.invalid(value, key_path)
        return {
            self._text(key, key_path): self._values(tag_values, key_path.child(str(key)))
            for key, tag_values in value.items()
        }

    def describe(self) -> str:
        return 'a mapping from key to "*", a value or a list of values'

    def _values(self, value: Any, key_path: KeyPath) -> TagValues:
        if not isinstance(value, list):
            return self._text(value, key_path)
        if not value:
            raise key_path.error("the list is empty.")
        return [self._text(item, key_path) for item in value]

    def _text(self, value: Any, key_path: KeyPath) -> str:
        if isinstance(value, bool):  # YAML reads an unquoted yes or no as a boolean
            return "yes" if value else "no"
        text = Text().parse(value, key_path)
        if min(text) < " ":
            raise key_path.error("a tag cannot hold a line break or another control character.")
        return text


class ClassNameKind(Text):
    def parse(self, value: Any, key_path: KeyPath) -> str:
        return str(normalise(super().parse(value, key_path)))


class DateKind(Kind):
    def parse(self, value: Any, key_path: KeyPath) -> str:
        try:
            day = dt.date.fromisoformat(str(value))
        except ValueError:
            raise self.invalid(value, key_path) from None
        if day < FIRST_DATE:
            raise key_path.error(f"Overpass has no data before {FIRST_DATE}.")
        return day.isoformat()

    def describe(self) -> str:
        return "a day, as YYYY-MM-DD"


class ServerUrlKind(Secret):
    """A server URL, which is saved as an environment variable if it may contain an API key."""

    def dump(self, value: Any, folder: Path) -> Any:
        return value if is_keyless(value) else secret_as_variable(value, "overpass_url")


@dataclass(frozen=True, kw_only=True)
class OsmClass:
    """A class, defined by the tags that its features must have."""

    name: str = required(ClassNameKind(), "The class's name.")
    tags: dict[str, TagValues] = required(
        TagsKind(), 'The required tags, such as `{building: "*"}`.'
    )
    without: dict[str, TagValues] | None = setting(
        TagsKind(), "Features with any of these tags are excluded.", patchmill_only=True
    )

    def matches(self, tags: Mapping[str, str]) -> bool:
        if not all(_has_tag(tags, *pair) for pair in self.tags.items()):
            return False
        return not any(_has_tag(tags, *pair) for pair in (self.without or {}).items())


@dataclass(frozen=True, kw_only=True, repr=False)  # the URL can contain an API key
class OsmSettings:
    """Features from [OpenStreetMap](osm.md)."""

    classes: tuple[OsmClass, ...] = required(
        ListOf(Block(OsmClass), unique=False),
        "The classes, each with a name and tags. A feature gets the first class that matches.",
    )
    overpass_url: str | None = setting(
        ServerUrlKind(),
        f"The Overpass server. Default: `{SERVER_VARIABLE}` if set, or else {PUBLIC_SERVER}.",
        title="Another server",
    )
    timeout: int = setting(
        integer(1, 3600), "The query's time limit, in seconds.", 180, title="Timeout (s)"
    )
    bbox: tuple[float, ...] | None = setting(
        ListOf(Number(-180, 180), unique=False),
        "The box to query: west, south, east and north, in degrees. Default: the area to cut.",
    )
    date: str | None = setting(
        DateKind(),
        "Use the map as it was at the start of this day (UTC).",
        patchmill_only=True,
        title="The map as of (YYYY-MM-DD)",
    )
    value_tag: str | None = setting(
        Text(), "The tag that holds the target value, for regression.", patchmill_only=True
    )
    refresh: bool = setting(
        Boolean(),
        "Query the server even if a response from the last week is cached.",
        False,
        patchmill_only=True,
        title="Do not use the cache",
    )
    max_area_km2: float = setting(
        POSITIVE,
        "The largest area that may be queried.",
        100_000,
        patchmill_only=True,
        title="Largest area (km²)",
    )

    def __post_init__(self) -> None:
        if len(self.names) > MAX_CLASSES:
            raise RecipeError(f"at most {MAX_CLASSES} classes are possible.")
        if self.overpass_url and not VARIABLE.search(self.overpass_url):
            _check_url(self.overpass_url)
        if self.bbox and not _is_valid_bbox(self.bbox):
            raise RecipeError("bbox takes [west, south, east, north], in degrees.")

    def check_compatible(self, mapped_names: Iterable[str], width_field: str | None) -> None:
        """Raise if these settings conflict with `labels.classes` or `labels.buffer.field`."""
        if len(self.names) < len(self.classes):
            raise RecipeError("osm.classes has a name twice. To merge classes, use labels.classes.")
        if name := next((name for name in mapped_names if name not in self.names), None):
            raise RecipeError(
                f"classes has '{name}', which osm.classes lacks.{did_you_mean(name, self.names)}"
            )
        if width_field not in (None, WIDTH_FIELD):
            raise RecipeError(f"with osm, the only buffer.field is {WIDTH_FIELD}.")

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(item.name for item in self.classes))

    @property
    def url(self) -> str:
        return server_url(self.overpass_url)


def attribution_for(layers: Iterable[Features], explicit: str | None) -> str | None:
    """Return the `explicit` attribution, plus OpenStreetMap's if a layer has an `osm_id` field.

    The field identifies OpenStreetMap data even after the layer is edited or exported.
    """
    if any(ID_FIELD in layer.fields for layer in layers) and CREDIT not in (explicit or ""):
        return f"{explicit}; {CREDIT}" if explicit else CREDIT
    return explicit or None


def allowed_values(tag_values: TagValues) -> list[str]:
    """Return the values that a tag may have. An empty list allows any value."""
    values = [tag_values] if isinstance(tag_values, str) else tag_values
    return [] if ANY in values else values


def server_url(configured: str | None = None) -> str:
    """Return the Overpass server's URL: the given one, the environment's, or the public one."""
    url = configured or os.environ.get(SERVER_VARIABLE, "").strip() or PUBLIC_SERVER
    return _check_url(expand_variables(url))


def is_keyless(url: str) -> bool:
    """Return whether a URL is free of credentials: no login, query or non-standard path."""
    *_, rest = url.partition("://")
    authority, _, path = rest.partition("/")
    return path in ("", "api/interpreter") and not {*authority} & {*"@?#"}


def _is_valid_bbox(box: tuple[float, ...]) -> bool:
    if len(box) != 4:
        return False
    west, south, east, north = box
    return west < east and -90 <= south < north <= 90


def _has_tag(tags: Mapping[str, str], key: str, tag_values: TagValues) -> bool:
    if key not in tags:
        return False
    values = allowed_values(tag_values)
    return not values or tags[key] in values


def _check_url(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise RecipeError(f"overpass_url must be an address like {PUBLIC_SERVER}.")
