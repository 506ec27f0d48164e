"""Detects a web layer's failed requests. QGIS usually draws nothing and reports no error."""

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
    """Collect the image requests that fail on this thread."""
    failures: dict[str, ServiceError] = {}

    def record(reply: Any) -> None:
        url = reply.request().url().toString()
        status = reply.attribute(QNetworkRequest.Attribute.HttpStatusCodeAttribute) or 0
        headers = {bytes(name).lower(): reply.rawHeader(name) for name in reply.rawHeaderList()}
        failures.pop(url, None)  # QGIS retries tiles, so only the last reply counts
        if status >= 400:
            failures[url] = ServiceError(f"got HTTP {status}", status)
        elif reply.error() != QNetworkReply.NetworkError.NoError:
            failures[url] = ServiceError("got an incomplete response")
        elif status == 200 and re.search(b"html|xml", bytes(headers.get(b"content-type", b""))):
            failures[url] = ServiceError("got a message instead of an image")

    manager: Any = QgsNetworkAccessManager.instance()
    with _connected(manager.finished[QgsNetworkReplyContent], record):
        yield failures


@contextmanager
def logged_warnings() -> Iterator[list[str]]:
    """Collect the warnings that QGIS logs on this thread.

    Newer versions of QGIS fetch tiles on a thread of their own, and only log the failures.
    """
    warnings, own_thread = list[str](), threading.get_ident()

    def record(text: str, _tag: str, level: Any) -> None:
        if threading.get_ident() == own_thread and level == Qgis.MessageLevel.Warning:
            warnings.append(text)

    log: Any = QgsApplication.messageLog()
    with _connected(log.messageReceived, record):
        yield warnings


@contextmanager
def _connected(signal: Any, slot: Callable[..., None]) -> Iterator[None]:
    signal.connect(slot, Qt.ConnectionType.DirectConnection)
    try:
        yield
    finally:
        signal.disconnect(slot)
