"""A recipe or request may come from a stranger, so it cannot by itself send a login elsewhere."""

import os
from urllib.parse import urlsplit

from ..errors import RecipeError

TRUSTED_HOSTS_VARIABLE = "PATCHMILL_TRUSTED_HOSTS"
LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")


def require_trusted(address: str, key: str, service: str) -> None:
    """`key` is the setting that holds the address."""
    trusted = (*LOCAL_HOSTS, *os.environ.get(TRUSTED_HOSTS_VARIABLE, "").replace(",", " ").split())
    if (host := urlsplit(address).hostname) not in trusted:
        raise RecipeError(
            f"{key} would send your login for {service} to {host}. "
            f"If you mean that, set the environment variable {TRUSTED_HOSTS_VARIABLE}={host}."
        )
