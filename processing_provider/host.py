"""The core's Host for QGIS: it reads features from layers and reports to QGIS's feedback.

The core never imports QGIS, and gets all that it needs from it through a Host. The "dock" is
Patchmill's panel in the QGIS window.
"""

import html
import math
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from qgis.core import QgsGeometry, QgsProcessingContext, QgsProcessingFeedback, QgsRectangle
from qgis.PyQt.QtCore import QCoreApplication, QEventLoop, pyqtSignal

from ..core.errors import PatchmillError
from ..core.host import (
    Features,
    Host,
    LayerRenderer,
    NetworkSettings,
    ProjectTransforms,
    VectorRef,
    format_progress,
)
from ..core.net.urls import expand_variables
from ..core.remedies import FrontEnd, text_for
from .bridge.features import CapturedLayer
from .bridge.network import network_settings, stored_headers, stored_login
from .bridge.project import FOLLOW_PROJECT, read_project_transforms
from .bridge.vector_files import read_vector_file

EXTENT_FILE_NAME = "qgis-extent"
PROGRESS_TEXT_SECONDS = 3.0  # the minimum interval, since each text also adds a log line


class DockFeedback(QgsProcessingFeedback):
    """Collects a run's messages for the dock to show."""

    waiting = pyqtSignal(str)  # why the run waits for a service

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.warnings: list[str] = []
        self.status = ""
        self.update_summary = ""
        self.error: PatchmillError | None = None

    def pushInfo(self, info: str | None) -> None:
        self.lines.append(info or "")

    def pushWarning(self, warning: str | None) -> None:
        self.warnings.append(warning or "")

    def setProgressText(self, text: str | None) -> None:
        self.status = text or ""


class QgisHost(Host):
    """A Host that worker threads can use. Call `capture_*` first, on the main thread."""

    def __init__(
        self, feedback: QgsProcessingFeedback, front_end: FrontEnd = FrontEnd.ALGORITHM
    ) -> None:
        self._feedback = feedback
        self.front_end = FrontEnd.DOCK if isinstance(feedback, DockFeedback) else front_end
        self._last_text_time = -math.inf
        self._text_lock = threading.Lock()  # a feedback's log is not thread-safe
        self.layers: dict[VectorRef, CapturedLayer] = {}
        self._transforms = ProjectTransforms()
        self._extent: Features | None = None
        self._network: NetworkSettings | PatchmillError = NetworkSettings()
        self._logins: dict[str, tuple[str, str]] = {}
        self._headers: dict[str, dict[str, str]] = {}
        self._renderers: dict[str, LayerRenderer] = {}

    def capture_network(self, auth_id: str | None) -> None:
        """Read QGIS's network settings and a stored login.

        Call this on the main thread, since QGIS may ask for the master password.
        """
        try:
            self._network = network_settings()
        except PatchmillError as error:
            self._network = error  # raised only if the job uses the network
        if auth_id:
            self._logins[auth_id] = stored_login(auth_id)

    def capture_imagery(self, blocks: Iterable[Any], context: QgsProcessingContext) -> None:
        """Read the logins and layers that imagery blocks refer to. Call this on the main thread."""
        self.capture_network(None)
        for keys in (block for block in blocks if isinstance(block, dict)):
            if auth_id := keys.get("auth_id"):
                self._headers[str(auth_id)] = stored_headers(str(auth_id))
            if layer := str(keys.get("layer") or "").strip():
                from .rendering.renderer import renderer_for

                self._renderers[layer] = renderer_for(expand_variables(layer), context)

    def capture_project(self, context: QgsProcessingContext, mode: str = FOLLOW_PROJECT) -> None:
        """Read the project's coordinate operations. Call this on the main thread."""
        self._transforms = read_project_transforms(context, mode)

    def project_transforms(self) -> ProjectTransforms:
        return self._transforms

    def register_extent(self, edges: tuple[float, float, float, float], crs: str | None) -> str:
        """Return a placeholder path for which `read_features` gives this rectangle."""
        wkb = bytes(QgsGeometry.fromRect(QgsRectangle(*edges)).asWkb())
        self._extent = Features("EXTENT", crs, [wkb], [None], {}, from_file=False)
        return f"/qgis/{EXTENT_FILE_NAME}"

    def network(self) -> NetworkSettings:
        if isinstance(self._network, PatchmillError):
            raise self._network
        return self._network

    def stored_headers(self, auth_id: str) -> dict[str, str]:
        is_captured = auth_id in self._headers
        return self._headers[auth_id] if is_captured else super().stored_headers(auth_id)

    def layer_renderer(self, layer: str) -> LayerRenderer:
        return self._renderers.get(layer) or super().layer_renderer(layer)

    def stored_login(self, auth_id: str) -> tuple[str, str] | None:
        return self._logins.get(auth_id)

    def read_features(self, ref: VectorRef, fields: Sequence[str]) -> Features:
        if self._extent and ref.path.name == EXTENT_FILE_NAME:
            return self._extent
        captured = self.layers.get(replace(ref, encoding=None))
        if captured is None or (ref.encoding and captured.file):
            return read_vector_file(ref, fields, self)
        return captured.read(fields, self)

    def progress(
        self, done: int, total: int, seconds_left: float | None, unit: str = "patches"
    ) -> None:
        self._feedback.setProgress(100 * done / max(total, 1))
        if seconds_left and time.monotonic() - self._last_text_time > PROGRESS_TEXT_SECONDS:
            self._last_text_time = time.monotonic()
            with self._text_lock:
                self._feedback.setProgressText(format_progress(done, total, seconds_left, unit))

    def show_wait(self, reason: str) -> None:
        if isinstance(self._feedback, DockFeedback):
            self._feedback.waiting.emit(reason)
        else:
            with self._text_lock:
                self._feedback.setProgressText(reason)

    def is_cancelled(self) -> bool:
        if self._renderers and threading.current_thread() is threading.main_thread():
            # A layer whose login fails blocks until the main thread handles its credentials prompt.
            QCoreApplication.processEvents(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)
        return self._feedback.isCanceled()

    def note_update(self, summary: str) -> None:
        """Tell the dock what an update changed. Other front ends show only the run's log."""
        if isinstance(self._feedback, DockFeedback):
            self._feedback.update_summary = summary

    def show_code(self, code: str) -> None:
        """Log a script with its indentation. The dock has a box of its own for it."""
        if isinstance(self._feedback, DockFeedback):
            return
        if hasattr(self._feedback, "pushFormattedMessage"):  # since QGIS 3.36
            self._feedback.pushFormattedMessage(f"<pre>{html.escape(code)}</pre>", code)
        else:
            self._feedback.pushConsoleInfo(code)

    def warn(self, warning: str) -> None:
        self._feedback.pushWarning(text_for(warning, self.front_end))

    def show(self, lines: Iterable[str], warnings: Iterable[str] = ()) -> None:
        for line in lines:
            self._feedback.pushInfo(text_for(line, self.front_end))
        for warning in warnings:
            self.warn(warning)
