"""Connections, by way of the proxy and the certificates that apply to an address."""

from __future__ import annotations

import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import certifi
import urllib3

from .host import NetworkSettings

BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
NO_RETRIES = urllib3.Retry(False, redirect=False)


class Routes:
    """requests judges proxies, but sends nothing: it takes longer than decoding a tile."""

    def __init__(self, settings: NetworkSettings, connections: int) -> None:
        self._settings, self._connections = settings, connections
        self._routes: dict[tuple[str, ...], Any] = {}  # a server's pool, or a proxy's manager
        weakref.finalize(self, _close, self._routes)  # urllib3 1.26 would leave them open

    def __reduce__(self) -> Any:
        return Routes, (self._settings, self._connections)

    def open(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, timeouts: Any
    ) -> Any:
        """Return urllib3's response, with its body still to be read."""
        scheme, place, path, query, _ = urlsplit(url)
        proxies = self._settings.proxies_for(url)
        key = scheme, place, *proxies.values()
        route = self._routes.get(key) or self._routes.setdefault(key, self._route(url, proxies))
        target = (path or "/") + "?" * bool(query) + query
        if isinstance(route, urllib3.PoolManager):  # the proxy is not shown the login
            target = f"{scheme}://{place.rpartition('@')[2]}{target}"
            headers = {name.title(): text for name, text in headers.items()}  # to replace its own
        return route.urlopen(
            method,
            target,
            redirect=False,
            body=body,
            headers=headers,
            retries=NO_RETRIES,
            timeout=urllib3.Timeout(connect=timeouts[0], read=timeouts[1]),
            preload_content=False,
        )

    def close(self) -> None:
        _close(self._routes)

    def _route(self, url: str, proxies: dict[str, str]) -> Any:
        trusted = self._trusted()
        options: Any = {"ca_cert_dir" if Path(trusted).is_dir() else "ca_certs": trusted}
        if proxies or getproxies():
            import requests  # slow to import

            with requests.Session() as session:
                found = session.merge_environment_settings(url, proxies, True, True, None)
            if proxy := requests.utils.select_proxy(url, found["proxies"]):
                adapter = requests.adapters.HTTPAdapter(pool_maxsize=self._connections)
                return adapter.proxy_manager_for(
                    proxy if "://" in proxy else f"http://{proxy}", **options
                )
        return urllib3.PoolManager(maxsize=self._connections, **options).connection_from_url(url)

    def _trusted(self) -> str:
        chosen = self._settings.ca_file, *map(os.environ.get, BUNDLE_VARIABLES)
        return next(filter(None, chosen), None) or certifi.where()


def _close(routes: dict[tuple[str, ...], Any]) -> None:
    while routes:
        route = routes.popitem()[1]
        (route.clear if isinstance(route, urllib3.PoolManager) else route.close)()
