"""Settings that can hold a key, and the `${PATCHMILL_...}` variables that stand in for them."""

import os
import re
from typing import Any

from ..errors import RecipeError
from .kinds import KeyPath, Kind
from .urls import is_url, split_url

# A recipe may come from a stranger, so it cannot ask for any other variable.
VARIABLE = re.compile(r"\$\{(PATCHMILL_[A-Z0-9_]+)\}")


class Secret(Kind):
    """Text that no message repeats."""

    def parse(self, value: Any, place: KeyPath) -> str:
        if not isinstance(value, str | int) or not str(value).strip():
            raise place.error("expected text. Put it in quotes.")
        return str(value).strip()

    def describe(self) -> str:
        return "text, which may hold `${PATCHMILL_...}` variables"


def expand_variables(text: str) -> str:
    def value(found: re.Match[str]) -> str:
        if not (its := os.environ.get(found[1], "").strip()):
            raise RecipeError(
                f"The recipe has {found[0]} in place of something secret. Set that environment "
                "variable, or write the value in."
            )
        return its

    return VARIABLE.sub(value, text)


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
