"""Work behind the interface, whose results come back on the main thread."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from qgis.PyQt.QtCore import QObject, Qt, pyqtSignal

from ..core.errors import PatchmillError
from ..core.host import Host


class _CancellableHost(Host):
    """The host of one piece of work."""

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
    """One thread, which works in the order asked. Cancelled work never calls back."""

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
        then: Callable[[Any], Any],
        failed: Callable[[PatchmillError], Any],
    ) -> None:
        order = _Task(_CancellableHost(), then, failed)
        self._pending.add(order)
        future = self._pool.submit(lambda: order.host.cancelled or work(order.host))
        future.add_done_callback(lambda done: self._finished.emit(order, done))

    def replace(
        self,
        work: Callable[[Host], Any],
        then: Callable[[Any], Any],
        failed: Callable[[PatchmillError], Any],
    ) -> None:
        self.cancel()
        self.submit(work, then, failed)

    def cancel(self) -> None:
        for order in self._pending:
            order.host.cancelled = True
        self._pending.clear()

    def wait(self) -> None:
        """Return when all that was asked for is done. It may not have called back yet."""
        self._pool.submit(bool).result()

    def close(self) -> None:
        self.cancel()
        self._pool.shutdown()

    def _deliver(self, order: _Task, future: Future[Any]) -> None:
        if order not in self._pending:
            return
        self._pending.remove(order)
        try:
            result = future.result()
        except PatchmillError as error:
            order.on_error(error)
        except OSError as error:
            order.on_error(PatchmillError(str(error)))
        else:
            order.on_result(result)
