"""Noticing that a web layer has failed. It draws nothing then, and mostly raises nothing."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from qgis.core import Qgis, QgsApplication, QgsNetworkAccessManager, QgsNetworkReplyContent
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtNetwork import QNetworkReply, QNetworkRequest

from ...core.errors import ServiceError


@contextmanager
def failed_requests() -> Iterator[dict[str, ServiceError]]:
    """Collect the requests for pictures that fail on this thread."""
    failures: dict[str, ServiceError] = {}

    def note(reply: Any) -> None:
        address = reply.request().url().toString()
        status = reply.attribute(QNetworkRequest.Attribute.HttpStatusCodeAttribute) or 0
        headers = {bytes(name).lower(): reply.rawHeader(name) for name in reply.rawHeaderList()}
        failures.pop(address, None)  # QGIS tries tiles again
        if status >= 400:
            failures[address] = ServiceError(f"got HTTP {status}", status)
        elif reply.error() != QNetworkReply.NetworkError.NoError:
            failures[address] = ServiceError("got no whole answer")
        elif status == 200 and re.search(b"html|xml", bytes(headers.get(b"content-type", b""))):
            failures[address] = ServiceError("got a message in place of a picture")

    manager: Any = QgsNetworkAccessManager.instance()
    with _connected(manager.finished[QgsNetworkReplyContent], note):
        yield failures


@contextmanager
def logged_warnings() -> Iterator[list[str]]:
    """Newer versions of QGIS fetch tiles on a thread of their own, and only log what fails."""
    found, own_thread = list[str](), threading.get_ident()

    def note(text: str, _tag: str, level: Any) -> None:
        if threading.get_ident() == own_thread and level == Qgis.MessageLevel.Warning:
            found.append(text)

    log: Any = QgsApplication.messageLog()
    with _connected(log.messageReceived, note):
        yield found


@contextmanager
def _connected(signal: Any, slot: Callable[..., None]) -> Iterator[None]:
    signal.connect(slot, Qt.ConnectionType.DirectConnection)
    try:
        yield
    finally:
        signal.disconnect(slot)
