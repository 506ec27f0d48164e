"""The kinds of value that a setting can take: how each is parsed, written and described."""

from __future__ import annotations

import math
import os
import re
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ..errors import RecipeError, did_you_mean, has_password, join_names
from ..host import VectorRef
from ..net.urls import REMOTE, is_url, parse_url
from ..remedies import remedy

LAYER_SEPARATOR = "|layername="  # as QGIS writes a layer's source
INVALID_CHARACTER = re.compile(r"[\0\ud800-\udfff]")  # only a bad YAML escape produces these
DATABASE = re.compile(r"(PG|MySQL|MSSQL|OCI|ODBC|HANA|postgres(ql)?):|dbname=", re.IGNORECASE)
DATABASE_MESSAGE = (
    "a database connection cannot be used as a file, and its password would be saved with the "
    "recipe. Export the table to a file"
    + remedy(cli=".", recipe_algorithm=".", algorithm=", or choose its layer.")
)
WINDOWS_PATH_HINT = " Put a Windows path in single quotes, or write it with forward slashes."
CONTROL_CHARACTER = re.compile(r"[\a-\r\x1b]")
# U+DC80 to U+DCFF are allowed, since they stand for undecodable bytes in a file name.
INVALID_PATH = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]|[^/\\]{256}")
# GDAL's names for a raster inside a file, such as NETCDF:"rain.nc":pr or /vsizip/a.zip/b.tif.
GDAL_NAME = re.compile(r"/vsi|[A-Z][A-Z0-9_]+:")
# rasterio writes these in lower case, and without quotes.
RASTERIO_NAME = re.compile(r'(netcdf|hdf5|zarr):"?((?:[a-z]:[\\/])?[^:"]+)"?(:.+)', re.IGNORECASE)
# These find the local file inside such a name.
FILE_PATTERNS = (
    re.compile(r'[A-Z][^"]*:"(?P<file>(?!/vsi)[^"]+)"'),
    re.compile(r"(?:GPKG|NETCDF):(?P<file>(?!/vsi)(?:[A-Za-z]:[\\/])?[^:]+)"),
    re.compile(r"SENTINEL2_L\w\w:(?P<file>(?!/vsi).+):\w+:EPSG_"),
    re.compile(r"SENTINEL2_L\w\w:/vsizip/(?P<file>(?!/vsi|\{).+?\.(?i:zip))/"),
    re.compile(r"/vsi(?:zip|tar|7z|rar)/\{(?P<file>(?!/vsi)[^{}]+)\}"),
    re.compile(
        r"/vsi(?:zip|tar|7z|rar)/(?P<file>(?!/vsi).+?\.(?i:zip|tar|tgz|tar\.gz|7z|rar))(/|$)"
    ),
    re.compile(r"/vsigzip/(?P<file>(?!/vsi).+)"),
)


@dataclass(frozen=True)
class KeyPath:
    """A value's dotted key in its document, and the folder that relative paths start from."""

    key: str
    folder: Path

    def child(self, key: str) -> KeyPath:
        return KeyPath(f"{self.key}.{key}" if self.key else key, self.folder)

    def item(self, index: int) -> KeyPath:
        return KeyPath(f"{self.key}[{index}]", self.folder)

    def error(self, problem: str) -> RecipeError:
        error = RecipeError(f"{self.key}: " + problem if self.key else problem)
        error.subject = re.split(r"[.\[]", self.key)[0] or None
        return error


class Kind(ABC):
    """The type of a setting's value."""

    @abstractmethod
    def parse(self, value: Any, key_path: KeyPath) -> Any:
        """Convert a YAML value to the setting's value, or raise a RecipeError."""

    @abstractmethod
    def describe(self) -> str:
        """Describe the accepted values, for error messages and the reference docs."""

    def dump(self, value: Any, folder: Path) -> Any:
        """Convert the setting's value to YAML, for a file in `folder`."""
        return value

    def invalid(self, value: Any, key_path: KeyPath, hint: str = "") -> RecipeError:
        """Return the error for a value that is not of this kind."""
        actual = "nothing" if value is None else reprlib.repr(value)
        if has_password(str(value)):  # a shortened password would escape later redaction
            actual = "a connection with a password"
        return key_path.error(f"expected {self.describe()}, but got {actual}.{hint}")


@dataclass(frozen=True)
class Number(Kind):
    minimum: float = -math.inf
    maximum: float = math.inf
    is_integer: bool = False
    exclusive_minimum: bool = False
    nan: bool = False  # whether NaN is accepted

    def parse(self, value: Any, key_path: KeyPath) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float | str):
            raise self.invalid(value, key_path)
        try:
            number = float(value)
        except (ValueError, OverflowError):
            hint = " Write decimals with a point." if "," in str(value) else ""
            raise self.invalid(value, key_path, hint) from None
        if self.nan and math.isnan(number):
            return math.nan
        meets_minimum = number > self.minimum if self.exclusive_minimum else number >= self.minimum
        if not (math.isfinite(number) and meets_minimum and number <= self.maximum):
            raise self.invalid(value, key_path)
        if not self.is_integer:
            return number
        if not number.is_integer():
            raise self.invalid(value, key_path)
        return value if isinstance(value, int) else int(number)

    def describe(self) -> str:
        text = "a whole number" if self.is_integer else "a number"
        if self.minimum > -math.inf:
            text += f" {'above' if self.exclusive_minimum else 'from'} {self.minimum:.15g}"
        if self.maximum < math.inf:
            text += f" {'up to' if self.exclusive_minimum else 'to'} {self.maximum:.15g}"
        return text + (" or .nan" if self.nan else "")


def integer(minimum: float = -math.inf, maximum: float = math.inf) -> Number:
    return Number(minimum, maximum, is_integer=True)


FRACTION = Number(0, 1)
POSITIVE = Number(0, exclusive_minimum=True)


class Boolean(Kind):
    def parse(self, value: Any, key_path: KeyPath) -> bool:
        word = str(value).lower() if isinstance(value, int | str) else ""
        if word in ("true", "yes", "on", "1", "false", "no", "off", "0"):
            return word in ("true", "yes", "on", "1")
        raise self.invalid(value, key_path)

    def describe(self) -> str:
        return "true or false"


class Text(Kind):
    """Non-empty text. Numbers and booleans are converted to text."""

    def parse(self, value: Any, key_path: KeyPath) -> str:
        if not isinstance(value, str | int | float) or not str(value).strip():
            raise self.invalid(value, key_path)
        if INVALID_CHARACTER.search(str(value)):
            raise self.invalid(value, key_path, " It has an invalid escape sequence.")
        return str(value).lower() if isinstance(value, bool) else str(value)

    def describe(self) -> str:
        return "text"


class Choice(Kind):
    """One of several words. `titles` has what forms show for those that need explaining."""

    def __init__(
        self,
        *options: str,
        aliases: dict[str, str] | None = None,
        titles: dict[str, str] | None = None,
    ) -> None:
        self.options, self.aliases, self.titles = options, aliases or {}, titles or {}

    def parse(self, value: Any, key_path: KeyPath) -> str:
        word = value.strip().lower() if isinstance(value, str) else ""
        word = self.aliases.get(word, word)
        if word not in self.options:
            raise self.invalid(value, key_path, did_you_mean(word, self.options))
        return word

    def describe(self) -> str:
        return f"one of {join_names(self.options)}"

    def title(self, option: str) -> str:
        return self.titles.get(option) or option.replace("_", " ").capitalize()


class LocalPath(Kind):
    """A local path, made absolute. Backslashes count as separators on every system."""

    def parse(self, value: Any, key_path: KeyPath) -> Any:
        if not isinstance(value, str | int) or not str(value).strip():
            raise self.invalid(value, key_path)
        text = str(value).strip()
        if text.startswith("file://"):
            _, host, url_path, *_ = urlsplit(text)  # a host is a Windows share's server, or a drive
            start = "" if host in ("", "localhost") else f"//{host}"
            text = re.sub(r"^/+(?=[A-Za-z]:)", "", unquote(start + url_path))
        if DATABASE.match(text) or (has_password(text) and not REMOTE.search(text)):
            raise key_path.error(DATABASE_MESSAGE)
        if REMOTE.search(text):
            raise key_path.error("only local files can be read. Download this one first.")
        if CONTROL_CHARACTER.search(text):  # YAML reads the \t of "data\tiles" as a tab
            raise self.invalid(value, key_path, WINDOWS_PATH_HINT)
        if INVALID_PATH.search(text):
            raise self.invalid(value, key_path, " No file can have this name.")
        if os.name != "nt" and re.match(r"[A-Za-z]:[\\/]", text):
            raise key_path.error(f"{text} is a Windows path. Give the file's path on this machine.")
        path = os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111 (never raises)
        return Path(os.path.normpath(key_path.folder / path))

    def dump(self, value: Any, folder: Path) -> Any:
        try:
            return Path(os.path.relpath(value, folder)).as_posix()
        except ValueError:  # on another Windows drive
            return Path(value).as_posix()

    def describe(self) -> str:
        return "a path"


class PathOrUrl(LocalPath):
    """A local path or a URL, kept as text."""

    def parse(self, value: Any, key_path: KeyPath) -> str:
        try:
            url = parse_url(value) if isinstance(value, str) else None
        except RecipeError as error:
            raise key_path.error(str(error)) from None
        return url or str(super().parse(value, key_path))

    def dump(self, value: Any, folder: Path) -> Any:
        return value if is_url(value) else super().dump(value, folder)

    def describe(self) -> str:
        return "a path or an address"


class RasterPath(PathOrUrl):
    """A local path, a URL or a GDAL dataset name."""

    def parse(self, value: Any, key_path: KeyPath) -> str:
        value = _to_gdal_name(value) if isinstance(value, str) else value
        if isinstance(value, str) and GDAL_NAME.match(value) and not REMOTE.search(value):
            if has_password(value):
                raise key_path.error(
                    "the connection holds a password, which would be saved with the dataset. "
                    "Leave it out; for PostgreSQL, put it in the .pgpass file or in PGPASSWORD."
                )
            return _replace_file_path(value, lambda f: LocalPath().parse(f, key_path).as_posix())
        return super().parse(value, key_path)

    def dump(self, value: Any, folder: Path) -> Any:
        if GDAL_NAME.match(value):
            return _replace_file_path(value, lambda file: LocalPath().dump(file, folder))
        return super().dump(value, folder)


class VectorPath(LocalPath):
    """A vector file, optionally followed by `|layername=NAME`."""

    def parse(self, value: Any, key_path: KeyPath) -> VectorRef:
        if not isinstance(value, str):
            return VectorRef(super().parse(value, key_path))
        path, _, layer = value.partition(LAYER_SEPARATOR)
        return VectorRef(super().parse(path, key_path), layer or None)

    def dump(self, value: Any, folder: Path) -> Any:
        path = super().dump(value.path, folder)
        return path + LAYER_SEPARATOR + value.layer if value.layer else path

    def describe(self) -> str:
        return "a vector file"


@dataclass(frozen=True)
class ListOf(Kind):
    """A list, parsed to a tuple. A single value counts as a list of one."""

    item: Kind
    allow_empty: bool = False
    unique: bool = True

    def parse(self, value: Any, key_path: KeyPath) -> tuple[Any, ...]:
        if isinstance(value, str) and "," in value and isinstance(self.item, Choice | Number):
            raise key_path.error(f"put a list in brackets: [{value[:200]}].")
        if not isinstance(value, list):
            return (self.item.parse(value, key_path),)
        if not value and not self.allow_empty:
            raise key_path.error("the list is empty.")
        items = tuple(self.item.parse(item, key_path.item(i)) for i, item in enumerate(value))
        if self.unique and len(set(items)) < len(items):
            raise key_path.error("the list names one item twice.")
        return items

    def dump(self, value: Any, folder: Path) -> Any:
        return [self.item.dump(item, folder) for item in value]

    def describe(self) -> str:
        return f"a list, each {self.item.describe()}"


class OneOrMore(ListOf):
    """A list that is written as a plain value when it has one item."""

    def dump(self, value: Any, folder: Path) -> Any:
        items = super().dump(value, folder)
        return items[0] if len(items) == 1 else items

    def describe(self) -> str:
        return f"{self.item.describe()}, or a list of them"


@dataclass(frozen=True)
class MapOf(Kind):
    """A mapping whose keys are converted by `normalise`, which returns None for an invalid key."""

    value: Kind
    normalise: Callable[[Any], str | None]
    key_meaning: str = "a value of the field"

    def parse(self, value: Any, key_path: KeyPath) -> dict[str, Any]:
        if not isinstance(value, dict) or not value:
            raise self.invalid(value, key_path)
        parsed: dict[str, Any] = {}
        for raw_key, item in value.items():
            key = self.normalise(raw_key)
            if key is None:
                raise key_path.error(f"the key '{raw_key}' is not {self.key_meaning}.")
            if key in parsed:
                raise key_path.error(f"the key '{raw_key}' is given twice.")
            parsed[key] = self.value.parse(item, key_path.child(key))
        return parsed

    def dump(self, value: Any, folder: Path) -> Any:
        return {key: self.value.dump(item, folder) for key, item in value.items()}

    def describe(self) -> str:
        return f"a mapping from value to {self.value.describe()}"


def _to_gdal_name(name: str) -> str:
    """Convert rasterio's spelling of a subdataset name to GDAL's. Other names are unchanged."""
    match = RASTERIO_NAME.fullmatch(name.strip())
    if match is None or match[2].endswith(("http", "https", "s3")):
        return name
    return f'{match[1].upper()}:"{match[2]}"{match[3]}'


def _replace_file_path(name: str, convert: Callable[[str], str]) -> str:
    """Apply `convert` to the file path inside a dataset name. Other names are unchanged."""
    match = next(filter(None, (pattern.match(name) for pattern in FILE_PATTERNS)), None)
    if match is None:
        return name
    return name[: match.start("file")] + convert(match["file"]) + name[match.end("file") :]
