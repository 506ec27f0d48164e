"""Servers for a folder's files, over HTTP and S3, and faults to give them."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from urllib.parse import unquote

import botocore.session

from .server import Response, Server, file_response, free_port, is_listening

KEY = "k3yK3Yk3y"
FAULTS = {
    "429": (Response(429), "HTTP 429"),
    "500": (Response(500), "HTTP 500"),
    "html": (Response(200, b"<!DOCTYPE html><p>Log in"), "web page"),
    "cut off": (lambda response: response._replace(sent=9), "truncated"),
    "stall": (lambda response: response._replace(sent=9, stalls=True), "did not answer"),
}


class FileServer(Server):
    def __init__(self, folder, **options):
        super().__init__({"/": self._file}, **options)
        self.folder, self.ranges = folder, True

    def _file(self, request):
        return file_response(request, self.folder / unquote(request.path[1:]), ranges=self.ranges)


def requested_ranges(server, pattern=""):
    """Return the first and last byte of each range that was requested."""
    ranges = filter(None, (request.headers["Range"] for request in server.requests(pattern)))
    return [tuple(map(int, text[6:].split("-"))) for text in ranges]


def after(count, fault):
    """Return a fault that lets the first `count` requests pass."""
    passed = []

    def apply(response):
        passed.append(response)
        return response if len(passed) <= count else fault(response) if callable(fault) else fault

    return apply


def cap_range(max_bytes):
    """Return a fault that sends only the first `max_bytes` of each range, as some servers do."""

    def apply(response):
        if response.status != 206:
            return response
        first, _, size = re.findall(r"\d+", response.headers["Content-Range"])
        body = response.body[:max_bytes]
        content_range = f"bytes {first}-{int(first) + len(body) - 1}/{size}"
        return Response(206, body, response.headers | {"Content-Range": content_range})

    return apply


@contextmanager
def moto():
    """Yield the address of a real S3 API, and a client for it."""
    port, session = free_port(), botocore.session.Session()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    environment = os.environ | {"AWS_EC2_METADATA_DISABLED": "true"}
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, env=environment, **quiet) as process:
        try:
            while not is_listening(port):
                assert process.poll() is None, "moto did not start"
                time.sleep(0.05)
            url, login = f"http://127.0.0.1:{port}", "testing"
            session.set_credentials(login, login)
            yield url, session.create_client("s3", "us-east-1", endpoint_url=url)
        finally:
            process.kill()
