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


class Request(NamedTuple):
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


class Response(NamedTuple):
    """A response for the server to send."""

    status: int = 200
    body: object = b""  # bytes, or a value for JSON
    headers: tuple = ()
    sent: int | None = None  # the connection ends after this many bytes
    stalls: bool = False  # after `sent` bytes, keep the connection open instead


@dataclass
class _Fault:
    pattern: str
    response: object
    times_left: int

    def applies_to(self, request):
        return self.times_left and re.search(self.pattern, request.target)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response = self.server.respond(
            Request(self.command, self.path, self.headers, body, time.monotonic())
        )
        body = (
            response.body
            if isinstance(response.body, bytes)
            else json.dumps(response.body).encode()
        )
        self.send_response(response.status)
        for name, value in {"Content-Length": len(body), **dict(response.headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body[: response.sent])
        if response.stalls:
            self.server.closing.wait()
        self.close_connection |= response.sent is not None

    do_POST = do_HEAD = do_CONNECT = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`routes` maps the start of a path to a function from `Request` to `Response`."""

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
        """Give matching requests `fault`: a Response, or a function of the normal one."""
        self.faults.append(_Fault(pattern, fault, times))

    def requests(self, pattern):
        """Return the logged requests whose target matches a regular expression."""
        return [request for request in self.log if re.search(pattern, request.target)]

    def respond(self, request):
        with self._lock:
            self.log.append(request)
            fault = next((fault for fault in self.faults if fault.applies_to(request)), None)
            if fault:
                fault.times_left -= 1
        time.sleep(self.latency)
        if fault and isinstance(fault.response, Response):
            return fault.response
        route = next(
            (r for start, r in self.routes.items() if request.path.startswith(start)), None
        )
        response = route(request) if route else Response(404)
        return fault.response(response) if fault else response

    def handle_error(self, request, client_address):
        if not isinstance(error := sys.exc_info()[1], OSError):  # clients may hang up
            self.errors.append(error)

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
        assert self.errors == []


def file_response(request, path, *, ranges=True):
    if not path.is_file():
        return Response(404)
    size = path.stat().st_size
    headers = {"ETag": f'"{path.stat().st_mtime_ns}"', "Accept-Ranges": "bytes"}
    if request.method == "HEAD":
        return Response(200, headers=headers | {"Content-Length": size})
    byte_range = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
    if not (byte_range and ranges):
        return Response(200, path.read_bytes())
    first, last = int(byte_range[1]), min(int(byte_range[2]), size - 1)
    if first >= size:
        return Response(416)
    with path.open("rb") as file:
        file.seek(first)
        part = file.read(last - first + 1)
    return Response(206, part, headers | {"Content-Range": f"bytes {first}-{last}/{size}"})


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
