"""Copernicus Data Space Ecosystem: ESA's JPEG 2000 files, with a ten-minute OAuth token."""

import time
from typing import Any, ClassVar
from urllib.parse import urlsplit

from ...errors import ServiceError
from ...net.client import HttpRequest, same_host
from ..stac import Asset
from .base import Provider

TOKEN_URL = (
    "https://identity.dataspace.copernicus.eu/auth/realms/CDSE/protocol/openid-connect/token"  # nosec B105
)
DOMAIN = ".dataspace.copernicus.eu"
RENEW_AFTER_FRACTION = 0.8  # of a token's lifetime


class Cdse(Provider):
    title = "Copernicus Data Space"
    stac_url = "https://stac.dataspace.copernicus.eu/v1"
    collections: ClassVar = {"sentinel2": "sentinel-2-l2a"}
    extra_options = ("auth_id", "token_url")
    login_variables = ("CDSE_USERNAME", "CDSE_PASSWORD")
    connections = 4  # the limit for a free account
    supports_ranges = False

    _bearer = ""
    _refresh_token = ""  # nosec B105
    _renew_at = 0.0

    def check_login(self) -> None:
        super().check_login()
        self.require_trusted_urls("token_url", "files_url")

    def sign(self, asset: Asset, rejected: HttpRequest | None) -> HttpRequest:
        url = self.file_url(asset.https_href or asset.href)
        if not self._is_cdse_url(url):
            return HttpRequest(url)
        with self._lock:
            is_rejected = rejected and rejected.headers.get("Authorization") == self._bearer
            if is_rejected or time.monotonic() >= self._renew_at:
                self._renew_token()
            return HttpRequest(
                url, headers={"Authorization": self._bearer}, may_forward_headers=self._is_cdse_url
            )

    def _is_cdse_url(self, url: str) -> bool:
        if self.options.files_url:
            return same_host(url, self.options.files_url)
        return url.startswith("https://") and (urlsplit(url).hostname or "").endswith(DOMAIN)

    def _renew_token(self) -> None:
        """Refresh the token, and log in only if that fails: an account allows few sessions."""
        tokens = None
        if self._refresh_token:
            tokens = self._request_token("refresh_token", refresh_token=self._refresh_token)
        name, password = self.login()
        tokens = tokens or self._request_token("password", username=name, password=password)
        if not tokens:
            raise self.login_error("a wrong name or password, or two-factor login")
        try:
            self._bearer = f"Bearer {tokens['access_token']}"
            lifetime = float(tokens.get("expires_in", 600))
            self._renew_at = time.monotonic() + RENEW_AFTER_FRACTION * lifetime
        except (KeyError, TypeError, ValueError):
            raise ServiceError(f"{self.title} sent no token") from None
        self._refresh_token = tokens.get("refresh_token", "")

    def _request_token(self, grant_type: str, **fields: str) -> dict[str, Any] | None:
        """Return the token service's response, or None if it refuses the grant."""
        form = {"client_id": "cdse-public", "grant_type": grant_type, **fields}
        request = HttpRequest(self.options.token_url or TOKEN_URL, "POST", form=form)
        response = self.client.send(request, accept=(400, 401))
        return response.json() if response.status < 300 else None
