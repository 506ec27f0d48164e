"""The way to each server, with the proxy and the certificates that apply to it."""

from __future__ import annotations

import os
import weakref
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult
from urllib.request import getproxies

import certifi

from ..host import NetworkSettings
from .connections import Answer, Connections, Question

if TYPE_CHECKING:
    from .proxies import Proxied

BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class Routes:
    def __init__(self, settings: NetworkSettings, connections: int) -> None:
        self._settings, self._connections = settings, connections
        self._routes: dict[tuple[str, ...], Connections | Proxied] = {}
        weakref.finalize(self, _close, self._routes)

    def __reduce__(self) -> Any:
        return Routes, (self._settings, self._connections)

    def answer(self, question: Question) -> Answer:
        address = question.address
        proxies = self._settings.proxies_for(address.geturl())
        if (key := (address.scheme, address.netloc, *proxies.values())) not in self._routes:
            self._routes.setdefault(key, self._route(address, proxies))
        return self._routes[key].answer(question)

    def close(self) -> None:
        _close(self._routes)

    def _route(self, address: SplitResult, proxies: dict[str, str]) -> Connections | Proxied:
        bundles = self._settings.ca_file, *map(os.environ.get, BUNDLE_VARIABLES)
        trusted = next(filter(None, bundles), None) or certifi.where()
        if proxies or getproxies():
            from .proxies import Proxied, proxy_for  # slow to import

            if proxy := proxy_for(address.geturl(), proxies):
                return Proxied(proxy, trusted, self._connections)
        return Connections(address, trusted)


def _close(routes: dict[tuple[str, ...], Connections | Proxied]) -> None:
    for route in list(routes.values()):
        route.close()
