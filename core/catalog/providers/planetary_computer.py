"""Microsoft Planetary Computer: no account, but a short-lived SAS token for each container."""

import os
import re
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import ClassVar, NamedTuple
from urllib.parse import urlsplit

from ...errors import ServiceError
from ...formats.times import parse_utc
from ...net.client import HttpRequest
from ..stac import Asset
from .base import Provider

TOKEN_URL = "https://planetarycomputer.microsoft.com/api/sas/v1"  # nosec B105
KEY_VARIABLE = "PC_SDK_SUBSCRIPTION_KEY"
BLOB_DOMAIN = ".blob.core.windows.net"
EXPIRY_MARGIN = timedelta(seconds=60)


class Token(NamedTuple):
    query: str
    renew_at: datetime


class PlanetaryComputer(Provider):
    title = "Planetary Computer"
    stac_url = "https://planetarycomputer.microsoft.com/api/stac/v1"
    collections: ClassVar = {
        "sentinel2": "sentinel-2-l2a",
        "landsat": "landsat-c2-l2",
        "hls": "hls2-s30, hls2-l30",
        "sentinel1": "sentinel-1-rtc",
        "custom": "",
    }
    extra_options = ("token_url",)
    page_size = 250

    @cached_property
    def _tokens(self) -> dict[str, Token]:
        """The SAS tokens, by container."""
        return {}

    def check_login(self) -> None:
        if os.environ.get(KEY_VARIABLE):
            self.require_trusted_urls("token_url")

    def sign(self, asset: Asset, rejected: HttpRequest | None) -> HttpRequest:
        parts, url = urlsplit(asset.href), self.file_url(asset.href)
        host = parts.hostname or ""
        is_signed = re.search(r"(^|&)s[tep]=", parts.query)
        if is_signed or not host.endswith(BLOB_DOMAIN):
            return HttpRequest(url)
        container = f"{host.partition('.')[0]}/{parts.path[1:].partition('/')[0]}"
        with self._lock:
            token = self._tokens.get(container)
            is_rejected = token and rejected and rejected.url.endswith(token.query)
            if not token or is_rejected or token.renew_at <= datetime.now(timezone.utc):
                token = self._tokens[container] = self._new_token(container)
        return HttpRequest(f"{url}{'&' if parts.query else '?'}{token.query}")

    def _new_token(self, container: str) -> Token:
        key = os.environ.get(KEY_VARIABLE)
        url = f"{self.options.token_url or TOKEN_URL}/token/{container}"
        headers = {"Ocp-Apim-Subscription-Key": key} if key else {}
        grant = self.client.send(HttpRequest(url, headers=headers)).json()
        try:
            expiry = parse_utc(str(grant["msft:expiry"]))
            now = datetime.now(timezone.utc)
            # If our clock runs ahead, every token looks expired. Use it until it is rejected.
            lifetime = expiry - now if expiry > now else EXPIRY_MARGIN * 10
            return Token(str(grant["token"]), now + max(lifetime - EXPIRY_MARGIN, lifetime / 2))
        except (KeyError, TypeError, ValueError):
            raise ServiceError(f"{url} sent no token") from None
