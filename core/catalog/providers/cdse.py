"""Copernicus Data Space Ecosystem: ESA's own JPEG 2000 files, behind a ten-minute token."""

import time
from typing import Any, ClassVar
from urllib.parse import urlsplit

from ...errors import ServiceError
from ...net.client import HttpRequest, same_host
from ..scene import Scene
from .base import Provider

TOKEN_URL = (
    "https://identity.dataspace.copernicus.eu/auth/realms/CDSE/protocol/openid-connect/token"  # nosec B105
)
DOMAIN = ".dataspace.copernicus.eu"
RENEW_AFTER_FRACTION = 0.8  # of a token's life


class Cdse(Provider):
    name, title = "cdse", "Copernicus Data Space"
    stac_url = "https://stac.dataspace.copernicus.eu/v1"
    collections: ClassVar = {"sentinel2": "sentinel-2-l2a"}
    extra_options = ("auth_id", "token_url")
    login_variables = ("CDSE_USERNAME", "CDSE_PASSWORD")
    connections = 4  # the free quota
    supports_ranges = False

    _bearer = ""
    _refresh_token = ""  # nosec B105
    _renew_at = 0.0

    def check_login(self) -> None:
        super().check_login()
        self.require_trust("token_url", "files_url")

    def call_for(self, scene: Scene, band: str, refused: HttpRequest | None) -> HttpRequest:
        asset = scene.assets[band]
        url = self.file_url(asset.https_href or asset.href)
        if not self._is_cdse_url(url):
            return HttpRequest(url)
        with self._lock:
            is_refused = refused and refused.headers.get("Authorization") == self._bearer
            if is_refused or time.monotonic() >= self._renew_at:
                self._renew()
            return HttpRequest(
                url, headers={"Authorization": self._bearer}, may_forward_headers=self._is_cdse_url
            )

    def _is_cdse_url(self, url: str) -> bool:
        if self.options.files_url:
            return same_host(url, self.options.files_url)
        return url.startswith("https://") and (urlsplit(url).hostname or "").endswith(DOMAIN)

    def _renew(self) -> None:
        """An account may have only so many logins open, so refresh before logging in again."""
        reply = self._refresh_token and self._grant(
            "refresh_token", refresh_token=self._refresh_token
        )
        name, password = self.login()
        reply = reply or self._grant("password", username=name, password=password)
        if not reply:
            raise self.login_error("a wrong name or password, or two-factor login")
        try:
            self._bearer = f"Bearer {reply['access_token']}"
            self._renew_at = time.monotonic() + RENEW_AFTER_FRACTION * float(
                reply.get("expires_in", 600)
            )
        except (KeyError, TypeError, ValueError):
            raise ServiceError(f"{self.title} sent no token") from None
        self._refresh_token = reply.get("refresh_token", "")

    def _grant(self, kind: str, **fields: str) -> dict[str, Any] | None:
        form = {"client_id": "cdse-public", "grant_type": kind, **fields}
        call = HttpRequest(self.options.token_url or TOKEN_URL, "POST", form=form)
        reply = self.client.send(call, accept=(400, 401))
        return reply.json() if reply.status < 300 else None
