"""A requests session that uses the proxy and certificates of QGIS and of the system."""

import ssl
import threading
import weakref
from http.cookiejar import DefaultCookiePolicy
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.utils import get_environ_proxies
from urllib3.exceptions import ProtocolError

from ..host import NetworkSettings
from ..version import version
from .certificates import tls_context

MAX_REDIRECTS = 5


class Session(requests.Session):
    """A session that several threads can share."""

    def __init__(self, settings: NetworkSettings, connections: int) -> None:
        super().__init__()
        self._init_arguments = settings, connections
        self.trust_env = False  # otherwise requests would send the logins in ~/.netrc
        self.max_redirects = MAX_REDIRECTS
        self.headers.update({"User-Agent": f"Patchmill/{version()}", "Accept-Encoding": "gzip"})
        # A cookie lasts for one chain of redirects. The session's own jar is not thread-safe.
        self.cookies.set_policy(DefaultCookiePolicy(allowed_domains=()))
        adapter = _Adapter(settings, connections)
        self.mount("http://", adapter)
        self.mount("https://", adapter)
        weakref.finalize(self, adapter.close)  # urllib3 1.26 leaves its sockets open

    def __reduce__(self) -> Any:
        return Session, self._init_arguments

    def rebuild_auth(self, prepared_request: Any, response: Any) -> None:
        """Keep the credentials across a redirect. `Client` strips them for other hosts."""
        if cookie := response.request.headers.get("Cookie"):  # requests drops it on a redirect
            prepared_request.headers.setdefault("Cookie", cookie)


class _Adapter(HTTPAdapter):
    """An adapter that chooses the proxy for each URL, including redirect targets."""

    def __init__(self, settings: NetworkSettings, connections: int) -> None:
        super().__init__(pool_maxsize=connections)
        self._settings = settings
        self._environment_proxies: dict[str, dict[str, str]] = {}  # by server; slow to look up
        self._tls: ssl.SSLContext | None = None  # slow to make, so only once https is used
        self._tls_lock = threading.Lock()

    def cert_verify(self, conn: Any, *_: Any, **__: Any) -> None:
        """Have a connection pool verify with our authorities, in place of certifi's alone."""
        if conn.scheme != "https":
            return
        with self._tls_lock:
            self._tls = self._tls or tls_context(self._settings.authorities)
        conn.cert_reqs, conn.conn_kw["ssl_context"] = "CERT_REQUIRED", self._tls
        if proxy := conn.conn_kw.get("proxy_config"):
            conn.conn_kw["proxy_config"] = proxy._replace(ssl_context=self._tls)

    def send(self, request: Any, *args: Any, **options: Any) -> requests.Response:
        options["proxies"] = self._proxies_for(request.url)
        try:
            return super().send(request, *args, **options)
        except requests.ConnectionError as error:
            if not isinstance(error.args[0], ProtocolError):
                raise
        # The server had closed a kept-alive connection. urllib3's own retry would log the URL.
        return super().send(request, *args, **options)

    def _proxies_for(self, url: str) -> dict[str, str]:
        server = urlsplit(url).netloc
        if server not in self._environment_proxies:
            self._environment_proxies[server] = get_environ_proxies(url)
        return self._environment_proxies[server] | self._settings.proxies_for(url)
