"""One address: how it is asked for, and how a message names it."""

import re
from collections.abc import Callable, Collection
from typing import IO

from ..errors import ServiceError
from ..raster.gaps import RESUME_HINT
from . import s3
from .client import Client, HttpRequest, HttpResponse
from .urls import basic_auth_header, check_url, public_url, split_url, url_basename
from .urls import expand_variables as expanded

DENIED, MISDIRECTED = (401, 403, 409), (301, 400)
SIGN_IN = "Check its login or signature, which may have run out."
SIGN_IN_TO_S3 = (
    "Check the name, and for a private bucket AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. If its "
    "reader pays, set AWS_REQUEST_PAYER=requester."
)


class RemoteAddress:
    def __init__(self, address: str, client: Client, *, expand_variables: bool = True) -> None:
        """Only the user's own addresses expand variables, and never those of a catalogue."""
        self.title, self.name, self._client = public_url(address), url_basename(address), client
        address = expanded(address) if expand_variables else address
        check_url(address)
        scheme, _, place, self._query = split_url(address)
        self._root, self._login, self._is_s3 = (
            scheme + place,
            basic_auth_header(address),
            scheme == "s3://",
        )
        self._keys, self._region = (
            s3.default_credentials() if self._is_s3 else None,
            s3.default_region(),
        )

    def get(
        self,
        inner: str = "",
        *,
        span: tuple[int, int] | None = None,
        sink: IO[bytes] | None = None,
        accept: Collection[int] = (),
        check: Callable[[HttpResponse], None] = lambda _: None,
    ) -> HttpResponse:
        """Get the file, or the one at the path `inner` below the address."""
        tail = inner and f"/{inner}"
        url = self._root.rstrip("/") + tail if inner else self._root
        title = self.title.rstrip("/") + tail

        def send(keys: s3.Credentials | None) -> HttpResponse:
            return self._client.send(
                lambda: self._call(url, title, span, keys),
                sink=sink,
                accept=(*accept, *DENIED, *MISDIRECTED),
                check=lambda reply: check(reply) if reply.status < 300 else None,
            )

        try:
            reply = send(self._keys)
            region = reply.headers.get("x-amz-bucket-region", "")
            if self._is_s3 and reply.status >= 300 and re.fullmatch("[a-z0-9-]+", region):
                self._region = region
                reply = send(self._keys)
            # Keys that are stale, or meant for another service, should not shut a public bucket.
            if self._keys and reply.status in (400, 403) and (bare := send(None)).status < 300:
                self._keys, reply = None, bare
        except ServiceError as error:
            advice = "Check the address." if error.status == 404 else RESUME_HINT
            raise ServiceError(f"Reading failed: {error}. {advice}", error.status) from None
        if reply.status < 300 or reply.status in accept:
            return reply
        advice = SIGN_IN_TO_S3 if self._is_s3 else SIGN_IN
        raise ServiceError(f"{title} is refused (HTTP {reply.status}). {advice}", reply.status)

    def _call(
        self, url: str, title: str, span: tuple[int, int] | None, keys: s3.Credentials | None
    ) -> HttpRequest:
        if self._is_s3:
            url = s3.object_url(url, self._region)
            headers = (
                s3.signed_headers(url, keys, self._region, s3.default_headers()) if keys else {}
            )
        else:
            url, headers = url + (self._query and f"?{self._query}"), self._login
        return HttpRequest(url, headers=headers, byte_range=span, display_name=title)
