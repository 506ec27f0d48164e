"""Kinds of setting with a fixed text format: dates, corners, URLs and patterns."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .kinds import KeyPath, Kind, Number

LEAP_YEAR = 2000  # so that 02-29 is valid
DATE = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)([T ]00:00.*)?")


class Day(Kind):
    def parse(self, value: Any, key_path: KeyPath) -> date:
        if match := DATE.fullmatch(str(value).strip()):
            with suppress(ValueError):
                return date(*map(int, match.groups()[:3]))
        raise self.invalid(value, key_path)

    def dump(self, value: Any, folder: Path) -> Any:
        return value.isoformat()

    def describe(self) -> str:
        return "a date like 2023-08-31"


class MonthDay(Kind):
    def parse(self, value: Any, key_path: KeyPath) -> str:
        if match := re.fullmatch(r"(\d\d?)-(\d\d?)", str(value).strip()):
            with suppress(ValueError):
                return f"{date(LEAP_YEAR, *map(int, match.groups())):%m-%d}"
        raise self.invalid(value, key_path)

    def describe(self) -> str:
        return "a month and day like 06-15"


class Corner(Kind):
    def parse(self, value: Any, key_path: KeyPath) -> tuple[float, float]:
        if not isinstance(value, list) or len(value) != 2:
            raise self.invalid(value, key_path)
        longitude = Number(-180, 180).parse(value[0], key_path.child("longitude"))
        return longitude, Number(-90, 90).parse(value[1], key_path.child("latitude"))

    def dump(self, value: Any, folder: Path) -> Any:
        return list(value)

    def describe(self) -> str:
        return "[longitude, latitude]"


class Address(Kind):
    """The base URL of a service."""

    def parse(self, value: Any, key_path: KeyPath) -> str:
        text = str(value).strip()
        if "?" in text or "@" in text:  # it may be a secret, so it is neither shown nor stored
            raise key_path.error("an address cannot hold a query or a login.")
        with suppress(ValueError):
            if urlsplit(text).scheme in ("http", "https") and urlsplit(text).hostname:
                return text.rstrip("/")
        raise self.invalid(value, key_path)

    def describe(self) -> str:
        return "an http or https address"


@dataclass(frozen=True)
class Pattern(Kind):
    """Text that matches `regex` after `normalize`."""

    regex: str
    description: str
    normalize: Callable[[str], str] = str.lower

    def parse(self, value: Any, key_path: KeyPath) -> str:
        text = self.normalize(str(value).strip())
        if not isinstance(value, str | int) or not re.fullmatch(self.regex, text):
            raise self.invalid(value, key_path)
        return text

    def describe(self) -> str:
        return self.description
