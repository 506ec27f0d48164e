"""Sanitise class names for formats that forbid some characters."""

import re
from collections.abc import Mapping
from typing import TypeVar

from .job import Export

Key = TypeVar("Key")

MAX_NAME_LENGTH = 60  # characters of up to 4 bytes each; a file name may have 255 bytes
# Windows forbids most of these; loaders skip a folder that starts with "." or "__".
NOT_IN_FOLDER_NAMES = (
    r'(?i)[<>:"/\\|?*\x00-\x1f]|^[. ]|(?<=^_)_+|[. ]$'
    r"|(?:(?<=^con|^prn|^aux|^nul)|(?<=^com[\d¹²³]|^lpt[\d¹²³]))(?= *(?:\.|$))"  # devices
)


def safe_class_names(
    export: Export, names: Mapping[Key, str], forbidden: str, replacement: str
) -> dict[Key, str]:
    """Return `safe_names`, and warn of each name that changes."""
    results = safe_names(names, forbidden, replacement)
    for key, name in names.items():
        if results[key] != name:
            export.warn(f"The class {name!r} is written {results[key]!r}.")
    return results


def safe_names(names: Mapping[Key, str], forbidden: str, replacement: str) -> dict[Key, str]:
    """Replace whatever the regex `forbidden` matches.

    The results are unique even on a case-insensitive file system.
    """
    results = {
        key: re.sub(forbidden, replacement, name[:MAX_NAME_LENGTH]) or replacement
        for key, name in names.items()
    }
    used_names: set[str] = set()
    for key in sorted(names, key=lambda key: results[key] != names[key]):  # unchanged names first
        base, number = results[key], 1
        while results[key].casefold() in used_names:
            number += 1
            results[key] = f"{base}{replacement}{number}"
        used_names.add(results[key].casefold())
    return results
