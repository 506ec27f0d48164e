"""The USGS machine-to-machine API, which allows an account one call at a time."""

import hashlib
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ... import files
from ...errors import ServiceError, StoppedError
from ...net.cache import cache_folder
from ...net.client import HttpRequest, is_web_page
from ...net.retry import RetryPolicy, TransientError, retry
from ...parallel.threads import POLL_SECONDS
from ..stac import PARSE_ERRORS
from .base import Provider

DATASET, SINGLE_FILES = "landsat_ard_tile_c2", "D771"
KEY_SECONDS = 90 * 60  # an API key expires after about two hours
RETRIEVE_SECONDS, MAX_RETRIEVALS = 30.0, 40
TRANSIENT_CODES = ("RATE_LIMIT", "SERVER_ERROR", "AUTH_KEY_INVALID")


class M2mClient:
    """Orders download URLs. It is not thread-safe."""

    def __init__(self, provider: Provider, root: str) -> None:
        self._provider, self._client, self._root = provider, provider.client, root
        self._key, self._renew_at = "", 0.0

    def file_urls(self, entity: str, names: Sequence[str]) -> dict[str, str]:
        """Return a signed address for each of these files of one tile's product."""
        try:
            products = self._call(
                "download-options", {"datasetName": DATASET, "entityIds": [entity]}
            )
            downloads = {
                file["entityId"]: {"entityId": file["entityId"], "productId": file["id"]}
                for product in products or ()
                if product["productCode"] == SINGLE_FILES
                for file in product["secondaryDownloads"]
                if file["entityId"] in names
            }
            if not downloads:
                raise ServiceError(f"the USGS lists {entity} but no longer offers its files")
            return self._order(list(downloads.values()))
        except PARSE_ERRORS:
            raise ServiceError(f"{self._root} sent a reply of an unknown form") from None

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
            self._client.sleep(RETRIEVE_SECONDS * bool(attempt))
            ready += self._call("download-retrieve", {"label": label})["available"]
        raise ServiceError("the USGS is still preparing the files")

    def _call(self, endpoint: str, body: dict[str, Any]) -> Any:
        return retry(lambda: self._call_once(endpoint, body), self._client, RetryPolicy(rounds=2))

    def _call_once(self, endpoint: str, body: dict[str, Any]) -> Any:
        if time.monotonic() >= self._renew_at:
            name, token = self._provider.login()
            self._key = str(self._post("login-token", {"username": name, "token": token}, {}))
            self._renew_at = time.monotonic() + KEY_SECONDS
        return self._post(endpoint, body, {"X-Auth-Token": self._key})

    def _post(self, endpoint: str, body: dict[str, Any], headers: dict[str, str]) -> Any:
        with self._account_lock():
            request = HttpRequest(f"{self._root}/{endpoint}", "POST", headers, body)
            response = self._client.send(request, accept=(400, 401, 403, 404, 500))
        if is_web_page(response.body):
            raise TransientError(
                f"{request.url} sent a web page; the service may be under maintenance"
            )
        answer = response.json()
        code = answer.get("errorCode")
        if not code:
            return answer["data"]
        if code == "AUTH_KEY_INVALID":
            self._renew_at = 0
        elif str(code).startswith("AUTH_"):
            raise self._provider.login_error(code)
        elif code == "RATE_LIMIT_USER_DL":
            raise StoppedError("The USGS download quota is used up. Wait 15 minutes.")
        error_class = TransientError if code in TRANSIENT_CODES else ServiceError
        raise error_class(f"{request.url} answered {code}")

    @contextmanager
    def _account_lock(self) -> Iterator[None]:
        """Hold a lock that this user's other runs, and a cluster's other workers, also take."""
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
