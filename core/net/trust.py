"""The hosts that a login may be sent to.

A recipe or request may come from a stranger, so it cannot by itself redirect a login.
"""

import os
from urllib.parse import urlsplit

from ..errors import RecipeError

TRUSTED_HOSTS_VARIABLE = "PATCHMILL_TRUSTED_HOSTS"
LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")


def require_trusted(url: str, key: str, service: str) -> None:
    """Raise unless the URL in the setting `key` is on this machine or a trusted host."""
    trusted = (*LOCAL_HOSTS, *os.environ.get(TRUSTED_HOSTS_VARIABLE, "").replace(",", " ").split())
    if (host := urlsplit(url).hostname) not in trusted:
        raise RecipeError(
            f"{key} would send your login for {service} to {host}. "
            f"If you mean that, set the environment variable {TRUSTED_HOSTS_VARIABLE}={host}."
        )
