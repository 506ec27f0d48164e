"""One file of a scene: read in parts where the server allows it, or downloaded and checked."""

import uuid
from dataclasses import replace
from pathlib import Path
from typing import IO

from .. import files
from ..catalog.providers.base import Provider
from ..catalog.scene import Scene
from ..errors import ServiceError
from ..net.client import HttpRequest, HttpResponse, is_web_page, redact_urls
from ..net.ranges import CONTENT_RANGE

HEAD_BYTES = 32_768  # holds the directories of a COG
DENIED = (401, 403, 409)
RENEWALS = 2
# The prefixes of a multihash, which is how STAC states a checksum.
HASHES = {
    "1220": "sha256",
    "1340": "sha512",
    "1620": "sha3_256",
    "1440": "sha3_512",
    "d50110": "md5",
}


class BandFile:
    def __init__(self, provider: Provider, scene: Scene, band: str, scratch: Path) -> None:
        self._provider, self._scene, self._band = provider, scene, band
        self._asset = scene.assets[band]
        self.path = scratch / f"{uuid.uuid4().hex}_{band}"
        self.is_downloaded = False
        self.checked_by: str | None = None  # the hash that it has passed
        self._head = b""
        self._identity: tuple[str, str | None] | None = None

    @property
    def can_be_checked(self) -> bool:
        return self._expected_hash() is not None

    def open(self) -> None:
        """Fetch the start of the file or, if it cannot be read in parts, all of it."""
        if self._provider.supports_ranges and "jp2" not in self._asset.media_type:
            reply = self._get((0, HEAD_BYTES))
            if reply.status == 206:
                self._head = self._checked_part(reply, 0, HEAD_BYTES)
                return
        self.download()

    def read(self, start: int, size: int) -> bytes:
        if self.is_downloaded:
            with self.path.open("rb") as file:
                file.seek(start)
                data = file.read(size)
        elif start + size <= len(self._head):
            data = self._head[start : start + size]
        else:
            data = self._checked_part(self._get((start, size)), start, size)
        if len(data) < size:
            raise ServiceError("the file is cut short")
        return data

    def download(self) -> None:
        if self.is_downloaded:
            return
        with self.path.open("w+b") as sink:
            self._get(None, sink)
        if expected := self._expected_hash():
            if files.file_hash(self.path, expected[0]) != expected[1]:
                raise ServiceError("the file does not have the checksum that the catalogue states")
            self.checked_by = expected[0]
        self.is_downloaded = True

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)

    def _expected_hash(self) -> tuple[str, str] | None:
        stated = (self._asset.checksum or "").lower()
        found = ((name, stated[len(p) :]) for p, name in HASHES.items() if stated.startswith(p))
        return next(found, None)

    def _get(self, span: tuple[int, int] | None, sink: IO[bytes] | None = None) -> HttpResponse:
        """Sign just before each try, and anew when access is denied."""
        calls: list[HttpRequest] = []
        refused: HttpRequest | None = None

        def signed() -> HttpRequest:
            calls.append(self._provider.sign(self._asset, refused))
            return replace(calls[-1], byte_range=span)

        for _ in range(RENEWALS + 1):
            reply = self._provider.client.send(signed, sink=sink, accept=DENIED)
            if reply.status in DENIED:
                problem = f"denied access (HTTP {reply.status})"
            elif (reply.status == 200 or span == (0, HEAD_BYTES)) and is_web_page(
                _start(reply, sink)
            ):
                problem = "sent a web page, perhaps a login, in place of the file"
            else:
                return reply
            if calls[-1] == refused:  # there is nothing to renew
                break
            refused = calls[-1]
        raise ServiceError(f"{redact_urls(calls[-1].url)} {problem}")

    def _checked_part(self, reply: HttpResponse, start: int, size: int) -> bytes:
        stated = CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", ""))
        if not stated or int(stated[1]) != start or int(stated[2]) >= start + size:
            raise ServiceError(f"{redact_urls(reply.url)} sent other bytes than those asked for")
        identity = stated[3], reply.headers.get("ETag")
        if identity != (self._identity or identity):
            raise ServiceError("the file was replaced while it was being read")
        self._identity = identity
        return reply.body


def _start(reply: HttpResponse, sink: IO[bytes] | None) -> bytes:
    if sink is None:
        return reply.body
    sink.seek(0)
    return sink.read(HEAD_BYTES)
