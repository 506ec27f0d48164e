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
KEY_SECONDS = 90 * 60  # a key lapses after about two hours
RETRIEVE_SECONDS, MAX_RETRIEVALS = 30.0, 40
TRANSIENT_CODES = ("RATE_LIMIT", "SERVER_ERROR", "AUTH_KEY_INVALID")


class M2mClient:
    """For one thread at a time."""

    def __init__(self, provider: Provider, root: str) -> None:
        self._provider, self._client, self._root = provider, provider.client, root
        self._key, self._renew_at = "", 0.0

    def file_urls(self, entity: str, names: Sequence[str]) -> dict[str, str]:
        """Return a signed address for each of these files of one tile's product."""
        try:
            products = self._ask(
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
        label = f"patchmill-{uuid.uuid4().hex}"
        order = self._ask("download-request", {"downloads": downloads, "label": label})
        ready = list(order["availableDownloads"])
        for turn in range(MAX_RETRIEVALS):
            urls = {
                name: file["url"]
                for name in (download["entityId"] for download in downloads)
                for file in ready
                if file.get("url") and (file.get("entityId") == name or name in file["url"])
            }
            if len(urls) == len(downloads) or not order.get("preparingDownloads"):
                return urls
            self._client.sleep(RETRIEVE_SECONDS * bool(turn))
            ready += self._ask("download-retrieve", {"label": label})["available"]
        raise ServiceError("the USGS is still preparing the files")

    def _ask(self, endpoint: str, body: dict[str, Any]) -> Any:
        return retry(lambda: self._once(endpoint, body), self._client, RetryPolicy(rounds=2))

    def _once(self, endpoint: str, body: dict[str, Any]) -> Any:
        if time.monotonic() >= self._renew_at:
            name, token = self._provider.login()
            self._key = str(self._post("login-token", {"username": name, "token": token}, {}))
            self._renew_at = time.monotonic() + KEY_SECONDS
        return self._post(endpoint, body, {"X-Auth-Token": self._key})

    def _post(self, endpoint: str, body: dict[str, Any], headers: dict[str, str]) -> Any:
        with self._account_lock():
            call = HttpRequest(f"{self._root}/{endpoint}", "POST", headers, body)
            reply = self._client.send(call, accept=(400, 401, 403, 404, 500))
        if is_web_page(reply.body):
            raise TransientError(
                f"{call.url} sent a web page; the service may be under maintenance"
            )
        answer = reply.json()
        code = answer.get("errorCode")
        if not code:
            return answer["data"]
        if code == "AUTH_KEY_INVALID":
            self._renew_at = 0
        elif str(code).startswith("AUTH_"):
            raise self._provider.login_error(code)
        elif code == "RATE_LIMIT_USER_DL":
            raise StoppedError("The USGS download quota is used up. Wait 15 minutes.")
        kind = TransientError if code in TRANSIENT_CODES else ServiceError
        raise kind(f"{call.url} answered {code}")

    @contextmanager
    def _account_lock(self) -> Iterator[None]:
        """Wait for this user's other runs on the account, and for a cluster's other workers."""
        account = hashlib.sha256(self._provider.login().name.encode()).hexdigest()[:8]
        (cache := cache_folder().parent).mkdir(parents=True, exist_ok=True)
        with ExitStack() as held:
            for folder in filter(None, (self._provider.shared_folder, cache)):
                held.enter_context(self._wait_for_lock(folder / f"m2m-{account}.lock"))
            yield

    @contextmanager
    def _wait_for_lock(self, path: Path) -> Iterator[None]:
        while True:
            with files.try_lock(path) as is_held:
                if is_held:
                    yield
                    return
            self._client.sleep(POLL_SECONDS)
