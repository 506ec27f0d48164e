"""Redact URLs and paths in an export's metadata, since exports are meant to be shared."""

import re
from typing import Any
from urllib.parse import parse_qs

from ..net.urls import split_url

URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://.*", re.DOTALL)
PATH_START = re.compile(r"[/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]|\w+:\"")
PATH_KEYS = ("path", "annotated_area", "staging_dir")
# These keys hold descriptive text. A URL in them, such as in an attribution, is kept.
UNREDACTED_KEYS = ("class", "classes", "class_map", "names", "priority", "credit", "credits", "crs")


def redact_locations(value: Any, key: str = "") -> Any:
    """Return a copy of a JSON value with every URL and path redacted."""
    if key in UNREDACTED_KEYS:
        return value
    if isinstance(value, dict):
        return {name: redact_locations(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_locations(item, key) for item in value]
    return redact_location(value, is_path=key in PATH_KEYS) if isinstance(value, str) else value


def redact_location(text: str, *, is_path: bool = False) -> str:
    """Reduce a URL to its host and file name, and a path to its file name.

    Credentials, a query string or a folder name can hold an API key, or name a person or a client.
    """
    if text.startswith("/vsicurl?"):
        text = parse_qs(text.partition("?")[2]).get("url", [""])[0]
    if match := URL.search(text):
        scheme, _, location, _ = split_url(match[0])
        host, _, rest = location.partition("/")
        name = _file_name(rest).partition(";")[0]
        return f"{scheme}{host}/{name}".removesuffix("/")
    return _file_name(text) if is_path or PATH_START.match(text) else text


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]
