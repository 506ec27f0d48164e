"""Settings that can hold a key, and the `${PATCHMILL_...}` variables that stand in for them."""

import re
from typing import Any

from ..net.urls import VARIABLE, is_url, split_url
from .kinds import KeyPath, Kind


class Secret(Kind):
    """Text that no message repeats."""

    def parse(self, value: Any, place: KeyPath) -> str:
        if not isinstance(value, str | int) or not str(value).strip():
            raise place.error("expected text. Put it in quotes.")
        return str(value).strip()

    def describe(self) -> str:
        return "text, which may hold `${PATCHMILL_...}` variables"


def secret_as_variable(text: str, *names: str | None) -> str:
    """Return a variable called after `names`, unless the text keeps its secret in one already."""
    name = re.sub("[^A-Z0-9]+", "_", "_".join(filter(None, names)).upper())
    return text if VARIABLE.search(text) else f"${{PATCHMILL_{name}}}"


def url_without_secrets(path: str, *names: str | None) -> str:
    """Return an address with variables for its login and its query. A local path stays as it is."""
    if not is_url(path):
        return path
    scheme, login, place, query = split_url(path)
    login = login and f"{secret_as_variable(login, *names, 'login')}@"
    return scheme + login + place + (query and f"?{secret_as_variable(query, *names, 'query')}")
