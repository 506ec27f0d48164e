"""Find the provider that signs the files of a catalogue that a recipe gives by its URL."""

from ..host import Host
from ..net.client import Client, same_host
from ..net.urls import expand_variables
from .providers.base import FetchScope, Provider
from .providers.options import ProviderOptions
from .registry import provider_classes


def signing_provider(catalog: str, client: Client, host: Host) -> Provider | None:
    """Return the provider that hosts a catalogue, if it signs assets without an account.

    A recipe does not name a provider, so the user's login and quota must not be used implicitly.
    """
    for cls in provider_classes().values():
        hosts_catalog = cls.stac_url and same_host(expand_variables(catalog), cls.stac_url)
        if hosts_catalog and not cls.login_variables:
            return cls(client, host, ProviderOptions(), FetchScope())
    return None
