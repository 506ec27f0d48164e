"""Keeping the pages of catalogue searches on disk, so that a stopped run need not repeat them."""

import hashlib
import json
import re

from ..errors import CancelledError, PassingError, StoppedError
from ..net.cache import SEARCHES, DiskCache
from ..net.client import HttpResponse
from ..net.urls import SECRET_PARAMETER, public_url

LIFETIME = 86_400  # seconds; after that, a catalogue may well have changed
INTERRUPTIONS = (CancelledError, KeyboardInterrupt, PassingError, StoppedError)
SIGNED_LINK = re.compile(SECRET_PARAMETER.encode(), re.IGNORECASE)  # a secret, and it expires


class SavedPages:
    """The pages of one run's searches, each under a text that identifies its request.

    As a context, it deletes them unless the run is interrupted, so the next run finds new scenes.
    """

    def __init__(self) -> None:
        self._cache = DiskCache("pages", SEARCHES)
        self._names: set[str] = set()

    def __enter__(self) -> "SavedPages":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not isinstance(error, INTERRUPTIONS):
            for name in self._names:
                self._cache.delete(name)

    def get(self, key: str) -> HttpResponse | None:
        url, _, body = (self._cache.get(self._file_name(key)) or b"").partition(b"\n")
        return HttpResponse(json.loads(url), 200, {}, body) if body else None

    def put(self, key: str, page: HttpResponse) -> None:
        if not SIGNED_LINK.search(page.body):
            url = json.dumps(public_url(page.url)).encode()
            self._cache.put(self._file_name(key), url + b"\n" + page.body, LIFETIME)

    def _file_name(self, key: str) -> str:
        self._names.add(name := hashlib.sha256(key.encode()).hexdigest())
        return name
