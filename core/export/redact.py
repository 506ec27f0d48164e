"""Shortening addresses and paths, since an export is made to be passed on."""

import re
from typing import Any
from urllib.parse import parse_qs

from ..net.urls import split_url

URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://.*", re.DOTALL)
PATH_START = re.compile(r"[/\\~]|\.\.?[/\\]|[A-Za-z]:[/\\]|\w+:\"")
PATH_KEYS = ("path", "annotated_area", "staging_dir")
# Text that is meant to be read, and in which an address is no source.
PROSE_KEYS = ("class", "classes", "class_map", "names", "priority", "credit", "credits", "crs")


def redact_locations(value: Any, key: str = "") -> Any:
    """Return settings or a manifest's head with every address and path shortened."""
    if key in PROSE_KEYS:
        return value
    if isinstance(value, dict):
        return {name: redact_locations(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_locations(item, key) for item in value]
    return redact_location(value, is_path=key in PATH_KEYS) if isinstance(value, str) else value


def redact_location(text: str, *, is_path: bool = False) -> str:
    """Return an address as its host and file name, and a path as its file name.

    A login, a query and any folder can hold a key, or the name of a person or a client.
    """
    if text.startswith("/vsicurl?"):
        text = parse_qs(text.partition("?")[2]).get("url", [""])[0]
    if found := URL.search(text):
        scheme, _, place, _ = split_url(found[0])
        host, _, rest = place.partition("/")
        name = _file_name(rest).partition(";")[0]
        return f"{scheme}{host}/{name}".removesuffix("/")
    return _file_name(text) if is_path or PATH_START.match(text) else text


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]
