"""A worker thread whose results are delivered on the main thread."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from qgis.PyQt.QtCore import QObject, Qt, pyqtSignal

from ..core.errors import PatchmillError
from ..core.host import Host


class _CancellableHost(Host):
    """The host that a task is given, so that it can check for cancellation."""

    def __init__(self) -> None:
        self.cancelled = False

    def is_cancelled(self) -> bool:
        return self.cancelled


@dataclass(frozen=True, eq=False)
class _Task:
    host: _CancellableHost
    on_result: Callable[[Any], Any]
    on_error: Callable[[PatchmillError], Any]


class SerialWorker(QObject):
    """Runs tasks in order on one thread. A cancelled task never calls its callbacks."""

    _finished = pyqtSignal(object, object)

    def __init__(self) -> None:
        super().__init__()
        self._pool = ThreadPoolExecutor(1, thread_name_prefix="patchmill")
        self._pending: set[_Task] = set()
        self._finished.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    @property
    def is_busy(self) -> bool:
        return bool(self._pending)

    def submit(
        self,
        work: Callable[[Host], Any],
        on_result: Callable[[Any], Any],
        on_error: Callable[[PatchmillError], Any],
    ) -> None:
        """Queue `work`. Its result goes to `on_result`, or its error to `on_error`."""
        task = _Task(_CancellableHost(), on_result, on_error)
        self._pending.add(task)
        future = self._pool.submit(lambda: task.host.cancelled or work(task.host))
        future.add_done_callback(lambda done: self._finished.emit(task, done))

    def replace(
        self,
        work: Callable[[Host], Any],
        on_result: Callable[[Any], Any],
        on_error: Callable[[PatchmillError], Any],
    ) -> None:
        """Cancel the pending tasks, and queue this one."""
        self.cancel()
        self.submit(work, on_result, on_error)

    def cancel(self) -> None:
        for task in self._pending:
            task.host.cancelled = True
        self._pending.clear()

    def wait(self) -> None:
        """Block until the queued tasks have run. Their callbacks may still be pending."""
        self._pool.submit(bool).result()

    def close(self) -> None:
        self.cancel()
        self._pool.shutdown()

    def _deliver(self, task: _Task, future: Future[Any]) -> None:
        if task not in self._pending:
            return
        self._pending.remove(task)
        try:
            result = future.result()
        except PatchmillError as error:
            task.on_error(error)
        except OSError as error:
            task.on_error(PatchmillError(str(error)))
        else:
            task.on_result(result)
