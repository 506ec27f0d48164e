"""The recipe's `labels.osm` block."""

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
FIRST_DAY = dt.date(2012, 9, 13)  # where Overpass's history begins

TagValues = str | list[str]


class Tags(Kind):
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


class ClassName(Text):
    def parse(self, value: Any, key_path: KeyPath) -> str:
        return str(normalise(super().parse(value, key_path)))


class Day(Kind):
    def parse(self, value: Any, key_path: KeyPath) -> str:
        try:
            day = dt.date.fromisoformat(str(value))
        except ValueError:
            raise self.invalid(value, key_path) from None
        if day < FIRST_DAY:
            raise key_path.error(f"Overpass has no data before {FIRST_DAY}.")
        return day.isoformat()

    def describe(self) -> str:
        return "a day, as YYYY-MM-DD"


class Address(Secret):
    """A server URL, which is saved as an environment variable if it may contain a key."""

    def dump(self, value: Any, folder: Path) -> Any:
        return value if is_keyless(value) else secret_as_variable(value, "overpass_url")


@dataclass(frozen=True, kw_only=True)
class OsmClass:
    """The features that have all of these tags."""

    name: str = required(ClassName(), "The class's name.")
    tags: dict[str, TagValues] = required(Tags(), 'Such as `{building: "*"}`.')
    without: dict[str, TagValues] | None = setting(
        Tags(), "Any one of these tags rules a feature out.", extension=True
    )

    def matches(self, tags: Mapping[str, str]) -> bool:
        if not all(_has_tag(tags, *pair) for pair in self.tags.items()):
            return False
        return not any(_has_tag(tags, *pair) for pair in (self.without or {}).items())


@dataclass(frozen=True, kw_only=True, repr=False)  # the URL can contain a key
class OsmSettings:
    """Features from [OpenStreetMap](osm.md)."""

    classes: tuple[OsmClass, ...] = required(
        ListOf(Block(OsmClass), unique=False),
        "Each has a name and tags. A feature takes the first that fits.",
    )
    overpass_url: str | None = setting(
        Address(),
        f"The Overpass server. Default: `{SERVER_VARIABLE}`, or else {PUBLIC_SERVER}.",
        title="Another server",
    )
    timeout: int = setting(
        integer(1, 3600), "The seconds that the server may take.", 180, title="Timeout (s)"
    )
    bbox: tuple[float, ...] | None = setting(
        ListOf(Number(-180, 180), unique=False),
        "West, south, east and north, in degrees. Default: all that is cut.",
    )
    date: str | None = setting(
        Day(),
        "Take the map as it was when this day began.",
        extension=True,
        title="The map as of (YYYY-MM-DD)",
    )
    value_tag: str | None = setting(
        Text(), "For regression: the tag with the number.", extension=True
    )
    refresh: bool = setting(
        Boolean(),
        "Ask again, even if the last week's answer is in the cache.",
        False,
        extension=True,
        title="Do not use the cache",
    )
    max_area_km2: float = setting(
        POSITIVE, "A larger box is refused.", 100_000, extension=True, title="Largest area (km²)"
    )

    def __post_init__(self) -> None:
        if len(self.names) > MAX_CLASSES:
            raise RecipeError(f"at most {MAX_CLASSES} classes are possible.")
        if self.overpass_url and not VARIABLE.search(self.overpass_url):
            _check_url(self.overpass_url)
        box = self.bbox
        if box and not (len(box) == 4 and box[0] < box[2] and -90 <= box[1] < box[3] <= 90):
            raise RecipeError("bbox takes [west, south, east, north], in degrees.")

    def check_compatible(self, mapped_names: Iterable[str], width_field: str | None) -> None:
        """Raise if these settings conflict with `labels.classes` or `labels.buffer.field`."""
        if len(self.names) < len(self.classes):
            raise RecipeError("osm.classes has a name twice. labels.classes can merge classes.")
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
        configured = self.overpass_url or os.environ.get(SERVER_VARIABLE, "").strip()
        return _check_url(expand_variables(configured or PUBLIC_SERVER))


def credit_for(layers: Iterable[Features], explicit: str | None) -> str | None:
    """Return the credit, with OpenStreetMap's added if a layer has its ID field.

    The field identifies OpenStreetMap data even after the layer is edited or exported.
    """
    if any(ID_FIELD in layer.fields for layer in layers) and CREDIT not in (explicit or ""):
        return f"{explicit}; {CREDIT}" if explicit else CREDIT
    return explicit or None


def allowed_values(tag_values: TagValues) -> list[str]:
    """Return the values that a tag may have. An empty list allows any value."""
    values = [tag_values] if isinstance(tag_values, str) else tag_values
    return [] if ANY in values else values


def is_keyless(url: str) -> bool:
    """Return whether a URL cannot contain a key. Providers put keys in the path or the query."""
    *_, rest = url.partition("://")
    authority, _, path = rest.partition("/")
    return path in ("", "api/interpreter") and not {*authority} & {*"@?#"}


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
