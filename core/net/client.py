"""The HTTP client, with retries, size limits and cancellation. Its errors contain no secrets."""

from __future__ import annotations

import gzip
import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any
from urllib.parse import urljoin, urlsplit

import requests

from ..errors import CancelledError, ServiceError
from ..host import CANCELLED, Host
from ..parallel.threads import DaemonPool, is_daemon_thread
from .failures import status_error, translate_errors
from .retry import Retrier
from .session import Session

TIMEOUTS = (30, 120)  # the connect and read timeouts, in seconds
CHUNK_BYTES = 1 << 18
MAX_BODY_BYTES = 100_000_000
HEAD_BYTES = 16_384  # how much of an error body, or of a body saved to a file, stays in memory
QUERY = re.compile(r"(?<=\S)\?[^\s'\"]*[=<][^\s'\"]*")
USER_IN_URL = re.compile(r"(?<=://)[^/\s]*@")
LEADING_USER = re.compile(r"^(\w+://)[^/?#]*@")


@dataclass(frozen=True, repr=False)  # its fields can hold secrets
class HttpRequest:
    url: str
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    json: Any = None
    form: Mapping[str, str] | None = None
    byte_range: tuple[int, int] | None = None  # offset and size
    # Given a redirect's target on another host, returns whether the headers may be sent there.
    may_forward_headers: Callable[[str], bool] = lambda _: False
    display_name: str | None = None  # shown in messages if the URL's path may hold an API key
    read_timeout: float | None = None  # for a server that computes before it responds
    rate_limit_wait: float = 0  # the least wait after a 429, in seconds

    def __str__(self) -> str:
        return self.display_name or redact_urls(self.url)


@dataclass(frozen=True)
class HttpResponse:
    url: str
    status: int
    headers: Mapping[str, str]
    body: bytes  # only the start of it, if it was written to a file

    def json(self) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(self.body), dict):
                return document
        content = "a web page" if is_web_page(self.body) else "something else"
        raise ServiceError(f"{redact_urls(self.url)} sent {content} in place of JSON", self.status)


class ResponseTooLargeError(ServiceError):
    """A response is too large to hold in memory."""


class Auth(ABC):
    """Signs requests, and renews its login when a server rejects a request.

    Its methods run on a thread that holds a connection, so they may send requests under a lock.
    """

    max_renewals = 2  # per attempt

    @abstractmethod
    def sign(self, request: HttpRequest) -> HttpRequest:
        """Return the request with credentials. Called before each attempt, since they expire."""

    @abstractmethod
    def renew(self, signed: HttpRequest, response: HttpResponse) -> bool:
        """Renew the login if `response` is a denial, and return whether to send again."""


class Client(Retrier):
    """The client that the threads of one job share. Setting `stop` ends every request and wait."""

    def __init__(self, host: Host, connections: int) -> None:
        super().__init__(host)
        self._pool, self._session = DaemonPool(connections), Session(host.network(), connections)

    def close(self) -> None:
        self.stop.set()
        self._session.close()

    def send(
        self,
        request: HttpRequest,
        *,
        auth: Auth | None = None,
        sink: IO[bytes] | None = None,
        accept: Collection[int] = (),
        check: Callable[[HttpResponse], None] = lambda _: None,
    ) -> HttpResponse:
        """Return a response whose status is 2xx or in `accept`, retrying transient failures.

        With `sink`, a successful body is written to that file. `check` may raise a
        TransientError to have the request retried.
        """

        def attempt() -> HttpResponse:
            self.stop_if_cancelled()
            # Send on a daemon thread, since a thread that waits on a socket cannot be interrupted.
            send = partial(self._sign_and_send, request, auth, sink)
            signed, response = (
                send() if is_daemon_thread() else self.wait_for(self._pool.submit(send))
            )
            if (status := response.status) >= 300 and status not in accept:
                raise status_error(str(signed), status, response.headers, request.rate_limit_wait)
            check(response)
            return response

        return self.retry(attempt)

    def _sign_and_send(
        self, request: HttpRequest, auth: Auth | None, sink: IO[bytes] | None
    ) -> tuple[HttpRequest, HttpResponse]:
        """Send a request, and again if its login is renewed. Return it as signed, and the response.

        Signing waits until a connection is free, since a token can expire in the queue for one.
        """
        renewals = 0
        while True:
            self._raise_if_stopped()
            signed = auth.sign(request) if auth else request
            response = self._send_once(signed, sink)
            if not (auth and renewals < auth.max_renewals and auth.renew(signed, response)):
                return signed, response
            renewals += 1

    def _send_once(self, request: HttpRequest, sink: IO[bytes] | None) -> HttpResponse:
        headers = {}
        if request.byte_range:
            start, size = request.byte_range
            headers = {"Range": f"bytes={start}-{start + size - 1}", "Accept-Encoding": "identity"}
        connect_timeout, read_timeout = TIMEOUTS
        with translate_errors(str(request)):
            response = self._session.request(
                request.method,
                LEADING_USER.sub(r"\1", request.url),  # a login is only ever sent as a header
                headers={**headers, **request.headers},
                json=request.json,
                data=request.form,
                timeout=(connect_timeout, request.read_timeout or read_timeout),
                hooks={"response": partial(self._guard_redirect, request)},
                stream=True,
            )
        with response:
            body = self._read_body(request, response, sink)
        return HttpResponse(response.url, response.status_code, response.headers, body)

    def _guard_redirect(self, request: HttpRequest, response: Any, **_: Any) -> None:
        """Stop a redirect from sending the request's headers or body to another host."""
        if not response.is_redirect:
            return
        with response:  # requests would read a body of any size
            response.raw.read(HEAD_BYTES)
        self._raise_if_stopped()
        target = urljoin(response.url, response.headers["Location"])
        keeps_body = response.request.method != "GET" and response.status_code != 303
        if keeps_body:
            response.status_code = 307  # as a GET, a search would lose its filters
        if same_host(response.url, target) or request.may_forward_headers(target):
            return
        if keeps_body:  # the body may hold credentials
            new_url = urljoin(target, "/") if request.display_name else target
            raise ServiceError(f"{request} has moved to {redact_urls(new_url)}")
        for name in (*request.headers, "Cookie"):
            response.request.headers.pop(name, None)

    def _read_body(
        self, request: HttpRequest, response: requests.Response, sink: IO[bytes] | None
    ) -> bytes:
        """Return the body, or only its start if it is an error page or is written to `sink`."""
        limit = None
        if response.status_code >= 300:
            limit, sink = HEAD_BYTES, None
        elif request.byte_range and response.status_code == 200:
            limit = request.byte_range[1]  # the server ignores ranges, and sends the whole file
        if sink:
            sink.seek(0)
            sink.truncate()
        body = io.BytesIO()
        for chunk in _iter_chunks(request, response):
            self._raise_if_stopped()
            if sink:
                sink.write(chunk)
            body.write(chunk[: HEAD_BYTES - body.tell()] if sink else chunk)
            if limit and body.tell() > limit:
                break
            if body.tell() > MAX_BODY_BYTES:
                raise ResponseTooLargeError(f"{request} sent over {MAX_BODY_BYTES:,} bytes")
        return body.getvalue()

    def _raise_if_stopped(self) -> None:
        if self.stop.is_set():
            raise CancelledError(CANCELLED)


def redact_urls(text: str) -> str:
    """Remove the login and the query, which can hold secrets, from each URL in `text`."""
    return USER_IN_URL.sub("", QUERY.sub("?<redacted>", text))


def is_web_page(start: bytes) -> bool:
    return start[:200].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


def same_host(first: str, second: str) -> bool:
    return urlsplit(first)[:2] == urlsplit(second)[:2]


def _iter_chunks(request: HttpRequest, response: Any) -> Iterator[bytes]:
    """Yield the decoded body in chunks. Only errors in reading it count as network errors."""
    # urllib3's own decoder does not notice a gzip stream that ends early.
    is_gzip = "gzip" in response.headers.get("Content-Encoding", "").lower()
    body = gzip.GzipFile(fileobj=response.raw) if is_gzip else response.raw
    with translate_errors(str(request)):
        yield from iter(partial(body.read, CHUNK_BYTES), b"")
        if response.raw.length_remaining:  # urllib3 checks this itself only from version 2
            raise EOFError
