"""An HTTP server on loopback that logs its requests, and can be told to fail."""

import json
import re
import socket
import sys
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit


class Asked(NamedTuple):
    """A request that the server received."""

    method: str
    target: str  # as it was sent
    headers: object
    body: bytes
    time: float

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def json(self):
        return json.loads(self.body)


class Answer(NamedTuple):
    """A response for the server to send."""

    status: int = 200
    body: object = b""  # bytes, or a value for JSON
    headers: tuple = ()
    sent: int | None = None  # the connection ends after this many bytes
    stalls: bool = False  # after `sent` bytes, keep the connection open instead


@dataclass
class _Fault:
    pattern: str
    answer: object
    times_left: int

    def applies_to(self, asked):
        return self.times_left and re.search(self.pattern, asked.target)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.answer(
            Asked(self.command, self.path, self.headers, body, time.monotonic())
        )
        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response(answer.status)
        for name, value in {"Content-Length": len(body), **dict(answer.headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body[: answer.sent])
        if answer.stalls:
            self.server.closing.wait()
        self.close_connection |= answer.sent is not None

    do_POST = do_HEAD = do_CONNECT = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`routes` maps the start of a path to a function from `Asked` to `Answer`."""

    request_queue_size = 256

    def __init__(self, routes=(), *, latency=0.0, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.routes, self.latency = dict(routes), latency
        self.log, self.faults, self.errors = [], [], []
        self.closing, self._lock = threading.Event(), threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def fail(self, pattern, fault, times=1_000_000):
        """Answer matching requests with `fault`: an Answer, or a function of the normal one."""
        self.faults.append(_Fault(pattern, fault, times))

    def asked(self, pattern):
        """Return the logged requests whose target matches a regular expression."""
        return [asked for asked in self.log if re.search(pattern, asked.target)]

    def answer(self, asked):
        with self._lock:
            self.log.append(asked)
            fault = next((fault for fault in self.faults if fault.applies_to(asked)), None)
            if fault:
                fault.times_left -= 1
        time.sleep(self.latency)
        if fault and isinstance(fault.answer, Answer):
            return fault.answer
        route = next((r for start, r in self.routes.items() if asked.path.startswith(start)), None)
        answer = route(asked) if route else Answer(404)
        return fault.answer(answer) if fault else answer

    def handle_error(self, request, client_address):
        if not isinstance(error := sys.exc_info()[1], OSError):  # clients may hang up
            self.errors.append(error)

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
        assert self.errors == []


def file_answer(asked, path, *, ranges=True):
    if not path.is_file():
        return Answer(404)
    size = path.stat().st_size
    headers = {"ETag": f'"{path.stat().st_mtime_ns}"', "Accept-Ranges": "bytes"}
    if asked.method == "HEAD":
        return Answer(200, headers=headers | {"Content-Length": size})
    byte_range = re.fullmatch(r"bytes=(\d+)-(\d+)", asked.headers.get("Range", ""))
    if not (byte_range and ranges):
        return Answer(200, path.read_bytes())
    first, last = int(byte_range[1]), min(int(byte_range[2]), size - 1)
    if first >= size:
        return Answer(416)
    with path.open("rb") as file:
        file.seek(first)
        part = file.read(last - first + 1)
    return Answer(206, part, headers | {"Content-Range": f"bytes {first}-{last}/{size}"})


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
