"""A worker thread whose results are delivered on the main thread."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from qgis.PyQt.QtCore import QObject, Qt, pyqtSignal

from ..core.errors import PatchmillError
from ..processing_provider.host import DockFeedback, QgisHost

Callback = Callable[[Any], Any]


class SerialWorker(QObject):
    """Runs tasks in order on one thread. A cancelled task never calls its callbacks."""

    _finished = pyqtSignal(object, object, object)

    def __init__(self) -> None:
        super().__init__()
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="patchmill")
        self._pending: set[Future[Any]] = set()
        self._feedback = DockFeedback()
        self._finished.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    @property
    def is_busy(self) -> bool:
        return bool(self._pending)

    def new_host(self) -> QgisHost:
        """Return the object that a long task polls for cancellation. The next `cancel` trips it."""
        host = QgisHost(self._feedback)
        host.waits_out_outages = False
        return host

    def submit(self, work: Callable[[], Any], on_result: Callback, on_error: Callback) -> None:
        """Queue `work`. Its result goes to `on_result`, or its PatchmillError to `on_error`."""
        future = self._pool.submit(work)
        self._pending.add(future)
        future.add_done_callback(lambda done: self._finished.emit(done, on_result, on_error))

    def cancel(self) -> None:
        while self._pending:  # cancel queued tasks first, so that none starts afterwards
            self._pending.pop().cancel()
        self._feedback.cancel()
        self._feedback = DockFeedback()

    def wait(self) -> None:
        """Block until the queued tasks have run. Their callbacks may still be pending."""
        self._pool.submit(lambda: None).result()

    def close(self) -> None:
        self.cancel()
        self._pool.shutdown()

    def _deliver(self, future: Future[Any], on_result: Callback, on_error: Callback) -> None:
        if future not in self._pending:
            return
        self._pending.remove(future)
        try:
            result = future.result()
        except PatchmillError as error:
            on_error(error)
        except OSError as error:
            on_error(PatchmillError(str(error)))
        else:
            on_result(result)
