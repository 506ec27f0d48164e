"""Secret settings, and the `${PATCHMILL_...}` variables that replace them in files."""

import re
from typing import Any

from ..net.urls import VARIABLE, is_url, split_url
from .kinds import KeyPath, Kind


class Secret(Kind):
    """Text that is never repeated in an error message."""

    def parse(self, value: Any, key_path: KeyPath) -> str:
        if not isinstance(value, str | int) or not str(value).strip():
            raise key_path.error("expected text. Put it in quotes.")
        return str(value).strip()

    def describe(self) -> str:
        return "text, which may hold `${PATCHMILL_...}` variables"


def secret_as_variable(text: str, *names: str | None) -> str:
    """Return a `${PATCHMILL_<NAMES>}` placeholder for a secret, unless it already has one."""
    name = re.sub("[^A-Z0-9]+", "_", "_".join(filter(None, names)).upper())
    return text if VARIABLE.search(text) else f"${{PATCHMILL_{name}}}"


def url_without_secrets(path: str, *names: str | None) -> str:
    """Replace a URL's login and query string with variables. A local path is unchanged."""
    if not is_url(path):
        return path
    scheme, login, location, query = split_url(path)
    login = login and f"{secret_as_variable(login, *names, 'login')}@"
    query = query and f"?{secret_as_variable(query, *names, 'query')}"
    return scheme + login + location + query
