"""HTTP with bounded retries. It can be cancelled at any moment, and its errors hold no secret."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from http.client import HTTPException, IncompleteRead, InvalidURL
from ssl import SSLCertVerificationError
from typing import IO, Any
from urllib.parse import urlencode, urljoin, urlsplit

from ..errors import CancelledError, ServiceError
from ..host import CANCELLED, Host
from ..parallel.threads import DaemonPool, Waiter, is_daemon_thread
from ..version import version
from .connections import Answer, ProxyError, Question
from .routes import Routes

RETRY_WAITS = (1.0, 2.0, 4.0)
MAX_RETRY_AFTER = 300.0
TIMEOUTS = (30, 120)  # to connect, and between two pieces of a reply
MOST_REDIRECTS, REDIRECTS = 5, (301, 302, 303, 307, 308)
USUAL_HEADERS = {"accept": "*/*", "accept-encoding": "gzip"}
FORM_TYPE = "application/x-www-form-urlencoded"
MAX_BODY_BYTES = 100_000_000
ERROR_BYTES = 16_384
FAULTS = (OSError, HTTPException, ValueError)
QUERY = re.compile(r"(?<=\S)\?[^\s'\"]*[=<][^\s'\"]*")
USER_IN_URL = re.compile(r"(?<=://)[^/\s]*@")


@dataclass(frozen=True, repr=False)  # its fields can hold secrets
class HttpRequest:
    url: str
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    json: Any = None
    form: Mapping[str, str] | None = None
    byte_range: tuple[int, int] | None = None  # the first byte wanted, and how many
    may_forward_headers: Callable[[str], bool] = lambda _: (
        False
    )  # other hosts that may see the headers
    display_name: str | None = None  # for messages, where even the address's path can hold a key
    read_timeout: float | None = None  # seconds of silence to allow, for a server that thinks first

    def __str__(self) -> str:
        return self.display_name or redact_urls(self.url)


@dataclass(frozen=True)
class HttpResponse:
    url: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(document := json.loads(self.body), dict):
                return document
        sent = "a web page" if is_web_page(self.body) else "something else"
        raise ServiceError(f"{redact_urls(self.url)} sent {sent} in place of JSON", self.status)


class Client(Waiter):
    """Shared by the threads of one job. Setting `stop` ends every call and wait."""

    def __init__(self, host: Host, connections: int) -> None:
        super().__init__(host)
        self._errands, self._routes = DaemonPool(connections), Routes(host.network(), connections)
        self._headers = {"user-agent": f"Patchmill/{version()}", **USUAL_HEADERS}

    def close(self) -> None:
        self.stop.set()
        self._routes.close()

    def send(
        self,
        request: HttpRequest | Callable[[], HttpRequest],
        *,
        sink: IO[bytes] | None = None,
        accept: Collection[int] = (),
        check: Callable[[HttpResponse], None] = lambda _: None,
    ) -> HttpResponse:
        """Return a good reply, or one with a status in `accept`. A body can go to `sink` instead.

        A function as `call` is asked before each try, so that its signature is fresh. `check`
        may raise a PassingError, to have the call tried again.
        """
        waits = iter(RETRY_WAITS)
        while True:
            current = request() if callable(request) else request
            try:
                reply = self._in_background(current, sink)
                if reply.status < 300 or reply.status in accept:
                    check(reply)
                    return reply
                raise _refusal(current, reply)
            except TransientError as error:
                seconds = next(waits, None)
                if seconds is None or error.wait > MAX_RETRY_AFTER:
                    raise ServiceError(str(error), error.status) from None
                self.sleep(max(seconds, error.wait))

    def _in_background(self, call: HttpRequest, sink: IO[bytes] | None) -> HttpResponse:
        self.stop_if_cancelled()
        follow = partial(self._follow, call, sink)
        return follow() if is_daemon_thread() else self.wait_for(self._errands.submit(follow))

    def _follow(self, call: HttpRequest, sink: IO[bytes] | None) -> HttpResponse:
        for _ in range(MOST_REDIRECTS):
            try:
                answer = self._routes.answer(self._question(call))
            except FAULTS as error:
                raise _unreachable(call, error) from None
            with closing(answer):
                reply = self._read(call, answer, sink)
            if reply.status not in REDIRECTS or "Location" not in reply.headers:
                return reply
            call = _redirected(call, urljoin(call.url, reply.headers["Location"]))
        raise ServiceError(f"{call} redirects in a loop")

    def _question(self, call: HttpRequest) -> Question:
        if self.stop.is_set():
            raise CancelledError(CANCELLED)
        headers, body = dict(self._headers), None
        if call.json is not None:
            headers["content-type"], body = "application/json", json.dumps(call.json).encode()
        elif call.form:
            headers["content-type"], body = FORM_TYPE, urlencode(call.form).encode()
        if call.byte_range:
            start, size = call.byte_range
            headers |= {"range": f"bytes={start}-{start + size - 1}", "accept-encoding": "identity"}
        headers |= {name.lower(): value for name, value in call.headers.items()}
        timeouts = TIMEOUTS[0], call.read_timeout or TIMEOUTS[1]
        return Question(call.method, urlsplit(call.url), headers, body, timeouts)

    def _read(self, call: HttpRequest, answer: Answer, sink: IO[bytes] | None) -> HttpResponse:
        memory, is_good = io.BytesIO(), answer.status < 300
        out = sink if sink and is_good else memory
        out.seek(0)
        out.truncate()
        # A server that knows no ranges would send all of its file.
        ignores_span = call.byte_range and answer.status == 200
        enough = (
            call.byte_range[1]
            if call.byte_range and ignores_span
            else None
            if is_good
            else ERROR_BYTES
        )
        for chunk in _chunks(call, answer):
            if self.stop.is_set():
                raise CancelledError(CANCELLED)
            out.write(chunk)
            if enough and out.tell() > enough:
                break
            if memory.tell() > MAX_BODY_BYTES:
                raise ServiceError(f"{call} sent over {MAX_BODY_BYTES:,} bytes")
        return HttpResponse(call.url, answer.status, answer.headers, memory.getvalue())


class TransientError(ServiceError):
    """A fault that another try may not meet."""

    wait = 0.0


def redact_urls(text: str) -> str:
    """Take out of the addresses in `text` the parts that can hold a secret."""
    return USER_IN_URL.sub("", QUERY.sub("?<redacted>", text))


def is_web_page(start: bytes) -> bool:
    return start[:200].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<")


def same_host(first: str, second: str) -> bool:
    return urlsplit(first)[:2] == urlsplit(second)[:2]


def _chunks(call: HttpRequest, answer: Answer) -> Iterator[bytes]:
    """Apart from their writing, so that a full disk is not taken for a fault of the network."""
    try:
        yield from answer.chunks
    except FAULTS as error:
        raise _unreachable(call, error) from None


def _redirected(call: HttpRequest, url: str) -> HttpRequest:
    if same_host(call.url, url) or call.may_forward_headers(url):
        return replace(call, url=url)
    if call.method != "GET":  # its body may be a login
        place = urljoin(url, "/") if call.display_name else url
        raise ServiceError(f"{call} has moved to {redact_urls(place)}")
    return replace(call, url=url, headers={})


def _refusal(call: HttpRequest, reply: HttpResponse) -> ServiceError:
    from urllib3 import Retry, exceptions  # slow to import

    # The body is left out: services repeat the signature that they refuse.
    text = f"{call} answered HTTP {reply.status}"
    if reply.status not in (408, 429) and reply.status < 500:
        return ServiceError(text, reply.status)
    error = TransientError(text, reply.status)
    with suppress(exceptions.InvalidHeader):
        error.wait = Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    if error.wait > MAX_RETRY_AFTER:
        error.args = (f"{text}, and asks for a wait of {error.wait / 60:.0f} minutes",)
    return error


def _unreachable(call: HttpRequest, error: Exception) -> ServiceError:
    if "SOCKS support" in str(error):
        return ServiceError("a SOCKS proxy needs the Python package PySocks")
    if isinstance(error, SSLCertVerificationError):
        return ServiceError(f"the certificate of {call} is not trusted")
    if isinstance(error, ValueError | InvalidURL):
        return ServiceError(f"{call} is not an http or https address")
    if isinstance(error, IncompleteRead):
        return TransientError(f"the reply of {call} was cut short")
    if isinstance(error, ProxyError):
        return TransientError(f"the proxy gave no way to {call}")
    return TransientError(f"{call} did not answer")
