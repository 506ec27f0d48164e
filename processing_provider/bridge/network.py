"""Reads QGIS's proxy, certificates and stored logins as the core's plain values."""

from typing import Any
from urllib.parse import quote

from qgis.core import QgsApplication, QgsAuthMethodConfig, QgsSettings
from qgis.PyQt.QtNetwork import QNetworkRequest

from ...core.errors import RecipeError
from ...core.host import NetworkSettings

PROXY_SCHEMES = {"Socks5Proxy": "socks5h", "HttpProxy": "http", "HttpCachingProxy": "http"}


def network_settings() -> NetworkSettings:
    settings = QgsSettings()
    settings.beginGroup("proxy")
    excluded_urls = settings.value("noProxyUrls") or settings.value("proxyExcludedUrls") or []
    excluded_urls = excluded_urls.split("|") if isinstance(excluded_urls, str) else excluded_urls
    return NetworkSettings(_proxy_url(settings), tuple(filter(None, excluded_urls)), _authorities())


def stored_login(auth_id: str) -> tuple[str, str]:
    """Return the user name and password of a QGIS authentication configuration."""
    config = _load_auth_config(auth_id)
    if not (config.config("username") and config.config("password")):
        raise RecipeError(
            f"The authentication {auth_id} must be Basic, with a name and a password."
        )
    return config.config("username"), config.config("password")


def stored_headers(auth_id: str) -> dict[str, str]:
    """Return the HTTP headers that a QGIS authentication configuration adds to a request."""
    manager: Any = QgsApplication.authManager()
    method = _load_auth_config(auth_id).method()
    _, request = manager.updateNetworkRequest(QNetworkRequest(), auth_id)
    if not (names := request.rawHeaderList()):
        raise RecipeError(
            f"The authentication {auth_id} ({method}) adds no header, so tiles cannot be fetched "
            "with it. Use the layer as shown on the map."
        )
    return {bytes(n).decode(): bytes(request.rawHeader(n)).decode("latin-1") for n in names}


def _load_auth_config(auth_id: str) -> QgsAuthMethodConfig:
    manager: Any = QgsApplication.authManager()
    if auth_id not in manager.configIds():
        raise RecipeError(f"QGIS has no authentication with the id {auth_id}.")
    config = QgsAuthMethodConfig()
    result = manager.loadAuthenticationConfig(auth_id, config, True)
    is_loaded = result[0] if isinstance(result, tuple) else result
    if not is_loaded:
        raise RecipeError(
            f"The authentication {auth_id} cannot be read without the master password. For "
            "qgis_process, save it in a file and set QGIS_AUTH_PASSWORD_FILE to its path."
        )
    return config


def _proxy_url(settings: QgsSettings) -> str | None:
    """Return the proxy's URL, or None for the system's proxy, which `requests` detects."""
    scheme = PROXY_SCHEMES.get(settings.value("proxyType", "HttpProxy"))
    host, port = settings.value("proxyHost", ""), settings.value("proxyPort", "")
    if not (settings.value("proxyEnabled", False, bool) and scheme and host):
        return None
    login = settings.value("proxyUser", ""), settings.value("proxyPassword", "")
    if auth_id := settings.value("authcfg"):
        login = stored_login(auth_id)
    userinfo = ":".join(quote(part or "", safe="") for part in login) + "@" if login[0] else ""
    url = f"{scheme}://{userinfo}{host.rpartition('://')[2]}"
    return f"{url}:{port}" if port else url


def _authorities() -> str:
    """Return, as PEM text, the authorities that QGIS trusts: the system's and the user's own."""
    manager: Any = QgsApplication.authManager()
    return "" if manager.isDisabled() else bytes(manager.trustedCaCertsPemText()).decode()
