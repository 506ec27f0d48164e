"""Kept-alive connections to one server.

A pool of urllib3's adds a sixth to the time of a run that cuts tiles, so it serves only proxies.
"""

from __future__ import annotations

import gzip
import re
import ssl
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from http.client import BadStatusLine, HTTPConnection, HTTPResponse, HTTPSConnection, IncompleteRead
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote

CHUNK_BYTES = 1 << 18
SAFE_IN_TARGET, LONE_PERCENT = "/?:@!$&'()*+,;=%", re.compile("%(?![0-9a-fA-F]{2})")


class Question(NamedTuple):
    method: str
    address: SplitResult
    headers: Mapping[str, str]
    body: bytes | None
    timeouts: tuple[float, float]  # to connect, and between two pieces of the answer

    @property
    def target(self) -> str:
        path, query = self.address.path or "/", self.address.query
        return quote(LONE_PERCENT.sub("%25", f"{path}?{query}" if query else path), SAFE_IN_TARGET)


class Answer(NamedTuple):
    status: int
    headers: Any
    chunks: Iterator[bytes]  # decoded; it raises IncompleteRead if they are cut short
    close: Callable[[], None]


class ProxyError(OSError):
    pass


class Connections:
    def __init__(self, address: SplitResult, trusted: str) -> None:
        """`trusted` is a file or a folder of certificate authorities."""
        if address.scheme not in ("http", "https") or not address.hostname:
            raise ValueError(address.scheme)
        self._idle: deque[HTTPConnection] = deque()
        self._new: partial[HTTPConnection]
        if address.scheme == "http":
            self._new = partial(HTTPConnection, address.hostname, address.port or 80)
        else:
            where: Any = {"capath" if Path(trusted).is_dir() else "cafile": trusted}
            context = ssl.create_default_context(**where)
            self._new = partial(
                HTTPSConnection, address.hostname, address.port or 443, context=context
            )

    def answer(self, question: Question) -> Answer:
        connection, response = self._asked(question)
        undo = ExitStack()
        undo.callback(connection.close)
        undo.callback(response.close)

        def chunks() -> Iterator[bytes]:
            yield from _decoded(response)
            undo.pop_all()  # only after a whole answer can it take another question
            self._idle.append(connection)

        return Answer(response.status, response.headers, chunks(), undo.close)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _asked(self, question: Question) -> tuple[HTTPConnection, HTTPResponse]:
        # None may be idle, or the server may have hung up on it meanwhile.
        with suppress(IndexError, ConnectionError, BadStatusLine, ssl.SSLError):
            return _ask(self._idle.pop(), question)
        return _ask(self._new(), question)


def _ask(connection: HTTPConnection, question: Question) -> tuple[HTTPConnection, HTTPResponse]:
    try:
        if connection.sock is None:  # it is new, or its last answer closed it
            connection.timeout = question.timeouts[0]
            connection.connect()
        if connection.sock.gettimeout() != question.timeouts[1]:
            connection.sock.settimeout(question.timeouts[1])
        connection.request(question.method, question.target, question.body, question.headers)
        return connection, connection.getresponse()
    except BaseException:
        connection.close()
        raise


def _decoded(response: HTTPResponse) -> Iterator[bytes]:
    is_packed = "gzip" in response.headers.get("Content-Encoding", "").lower()
    body = gzip.GzipFile(fileobj=response) if is_packed else response
    try:
        yield from iter(partial(body.read, CHUNK_BYTES), b"")
    except (EOFError, gzip.BadGzipFile, zlib.error, ConnectionError):
        raise IncompleteRead(b"") from None
    if response.length:
        raise IncompleteRead(b"")
