"""Landsat Analysis Ready Data from the USGS: a public catalogue, and the M2M API for files."""

from __future__ import annotations

import hashlib
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

from shapely import Geometry

from ... import files
from ...errors import PassingError, RecipeError, ServiceError, StoppedError
from ...net.cache import cache_folder
from ...net.client import HttpRequest
from ...net.retry import TransientError, UnavailableError
from ...parallel.threads import POLL_SECONDS
from .. import ard_tiles, stac
from ..quality import QA_PIXEL
from ..sensors import OLI_BAND_NUMBERS, TM_BAND_NUMBERS
from .base import FetchScope, Provider
from .options import ProviderOptions

M2M_URL = "https://m2m.cr.usgs.gov/api/api/json/stable"
DATASET, BAND_FILES_PRODUCT = "landsat_ard_tile_c2", "D771"
KEY_RENEWAL_SECONDS = 90 * 60  # an API key expires after about two hours
RETRIEVE_SECONDS, MAX_RETRIEVALS = 30.0, 40
BUSY_CODES, LAPSED_KEY_CODES = ("RATE_LIMIT", "SERVER_ERROR"), ("AUTH_KEY_INVALID", "AUTH_EXPIRED")
ACCESS_NOTE = (
    "The USGS must approve M2M access for your account: request it at "
    "https://ers.cr.usgs.gov/profile/access. Log in with an application token, not your password."
)


class UsgsArd(Provider):
    title = "USGS"
    stac_url = "https://landsatlook.usgs.gov/stac-server"
    collections: ClassVar = {"landsat": "landsat-c2ard-sr"}
    product_families: ClassVar = {"landsat": "usgs_ard_sr"}
    extra_options = ("auth_id", "m2m_url")
    login_variables = ("USGS_M2M_USERNAME", "USGS_M2M_TOKEN")
    login_note = ACCESS_NOTE
    page_size = 250
    has_ard_tiles = True

    @cached_property
    def _m2m(self) -> M2mClient:
        return M2mClient(self, self.options.m2m_url or M2M_URL)

    @cached_property
    def _urls(self) -> dict[str, dict[str, str]]:
        """The signed URLs, by product and file name."""
        return {}

    @classmethod
    def check(cls, name: str, options: ProviderOptions, scope: FetchScope) -> None:
        super().check(name, options, scope)
        for tile in scope.ard_tiles:
            ard_tiles.from_name(tile)

    def check_login(self) -> None:
        super().check_login()
        self.require_trusted_urls("m2m_url")

    def check_area(self, area: Geometry) -> None:
        if not (self.scope.ard_tiles or ard_tiles.intersecting(area)):
            raise RecipeError(
                "The area lies outside Landsat ARD, which covers the conterminous United States, "
                "Alaska and Hawaii. Use the provider planetary_computer."
            )

    def search(self, sensor: str, interval: str, area: Geometry) -> Iterator[stac.Item]:
        if not self.scope.whole_tiles:
            yield from super().search(sensor, interval, area)
            return
        tiles = list(map(ard_tiles.from_name, self.scope.ard_tiles))
        for tile in tiles or ard_tiles.intersecting(area):
            yield from self._search_tile(sensor, interval, tile)

    def _search_tile(self, sensor: str, interval: str, tile: ard_tiles.Tile) -> list[stac.Item]:
        # An item's geometry outlines only its data, so the search must span the whole tile.
        arguments = self.catalogue_url, self.collection(sensor), interval, tile.outline
        search = partial(
            stac.search, self.client, *arguments, page_size=self.page_size, saved=self.saved_pages
        )
        this_tile = {
            "landsat:grid_region": tile.region.code,
            "landsat:grid_horizontal": f"{tile.h:02}",
            "landsat:grid_vertical": f"{tile.v:02}",
        }
        # A mirror without the query extension matches nothing. Other tiles are dropped later.
        return list(search(where=this_tile)) or list(search())

    def sign(self, asset: stac.Asset, rejected: HttpRequest | None) -> HttpRequest:
        product = asset.item_id.removesuffix("_SR")
        name = _file_name(product, asset.name)
        with self._lock:
            url = self._urls.get(product, {}).get(name)
            if url is None or (rejected and rejected.url == self.file_url(url)):
                bands = {asset.name, QA_PIXEL.name, *self.scope.bands}  # order all bands at once
                names = sorted({_file_name(product, band) for band in bands})
                self._urls[product] = self._m2m.file_urls(product, names)
                url = self._urls[product].get(name)
        if url is None:
            raise ServiceError(f"the USGS offers no file {name}")
        return HttpRequest(self.file_url(url))


def _file_name(product: str, band: str) -> str:
    if band == QA_PIXEL.name:
        return f"{product}_QA_PIXEL.TIF"
    numbers = OLI_BAND_NUMBERS if product.startswith(("LC08", "LC09")) else TM_BAND_NUMBERS
    return f"{product}_SR_B{numbers[band]}.TIF"


class M2mClient:
    """Orders download URLs from the machine-to-machine API. It is not thread-safe."""

    def __init__(self, provider: Provider, root: str) -> None:
        self._provider, self._client, self._root = provider, provider.client, root
        self._key, self._renew_at = "", 0.0

    def file_urls(self, product_id: str, names: Sequence[str]) -> dict[str, str]:
        """Return the signed URLs of the named files of one ARD product."""
        query = {"datasetName": DATASET, "entityIds": [product_id]}
        try:
            downloads = {
                file["entityId"]: {"entityId": file["entityId"], "productId": file["id"]}
                for product in self._call("download-options", query) or ()
                if product["productCode"] == BAND_FILES_PRODUCT
                for file in product["secondaryDownloads"]
                if file["entityId"] in names
            }
            if not downloads:
                raise ServiceError(f"the USGS lists {product_id} but no longer offers its files")
            return self._order(list(downloads.values()))
        except stac.PARSE_ERRORS:
            raise ServiceError(f"{self._root} sent a response of an unknown form") from None

    def _order(self, downloads: list[dict[str, str]]) -> dict[str, str]:
        """Request the downloads, wait until they are prepared, and return their URLs by name."""
        label = f"patchmill-{uuid.uuid4().hex}"
        order = self._call("download-request", {"downloads": downloads, "label": label})
        ready = list(order["availableDownloads"])
        for attempt in range(MAX_RETRIEVALS):
            urls = {
                name: file["url"]
                for name in (download["entityId"] for download in downloads)
                for file in ready
                if file.get("url") and (file.get("entityId") == name or name in file["url"])
            }
            if len(urls) == len(downloads) or not order.get("preparingDownloads"):
                return urls
            self._client.sleep(RETRIEVE_SECONDS if attempt else 0)
            ready += self._call("download-retrieve", {"label": label})["available"]
        raise PassingError("the USGS is still preparing the files")

    def _call(self, endpoint: str, body: dict[str, Any]) -> Any:
        def attempt() -> Any:
            if time.monotonic() >= self._renew_at:
                name, token = self._provider.login()
                self._key = str(self._post("login-token", {"username": name, "token": token}, {}))
                self._renew_at = time.monotonic() + KEY_RENEWAL_SECONDS
            return self._post(endpoint, body, {"X-Auth-Token": self._key})

        return self._client.retry(attempt)

    def _post(self, endpoint: str, body: dict[str, Any], headers: dict[str, str]) -> Any:
        url = f"{self._root}/{endpoint}"
        with self._account_lock():
            request = HttpRequest(url, "POST", headers, body)
            response = self._client.send(request, accept=(400, 401, 403, 404, 500))
        try:
            reply = response.json()
        except ServiceError:
            reply = {}
        code = reply.get("errorCode")
        if code in LAPSED_KEY_CODES and headers:
            self._renew_at = 0
            raise TransientError(f"{url} answered {code}")
        # An account without M2M access can log in, and is refused only when it asks for files.
        if str(code).startswith("AUTH_") or response.status == 403:
            raise self._provider.login_error(code or "HTTP 403")
        if code == "RATE_LIMIT_USER_DL":
            raise StoppedError("The USGS download quota is used up. Wait 15 minutes.")
        if code:
            error_class = UnavailableError if code in BUSY_CODES else ServiceError
            raise error_class(f"{url} answered {code}")
        if "data" in reply:
            return reply["data"]
        if response.status in (200, 500):
            raise UnavailableError(f"{url} sent a web page; the service may be under maintenance")
        raise ServiceError(f"{url} answered HTTP {response.status}", response.status)

    @contextmanager
    def _account_lock(self) -> Iterator[None]:
        """Lock out other runs and Dask workers, since an account may make one call at a time."""
        account = hashlib.sha256(self._provider.login().name.encode()).hexdigest()[:8]
        (cache := cache_folder().parent).mkdir(parents=True, exist_ok=True)
        with ExitStack() as locks:
            for folder in filter(None, (self._provider.shared_folder, cache)):
                locks.enter_context(self._wait_for_lock(folder / f"m2m-{account}.lock"))
            yield

    @contextmanager
    def _wait_for_lock(self, path: Path) -> Iterator[None]:
        while True:
            with files.try_lock(path) as is_held:
                if is_held:
                    yield
                    return
            self._client.sleep(POLL_SECONDS)
