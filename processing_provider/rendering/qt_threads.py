"""Threads on which QGIS may use the network.

Qt tears down a thread's connections as the thread ends, and crashes if the program is ending at
that moment. Python cannot wait for that part of its own threads' end, but Qt can for Qt's.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from qgis.PyQt.QtCore import QThreadPool

from ...core.parallel.threads import run_into_future

MAX_THREADS = 256  # the callers keep to a lower limit of their own

Result = TypeVar("Result")


class QtThreads:
    """A thread pool that overlapping calls share. No thread outlives the last call."""

    def __init__(self) -> None:
        self._pool, self._calls, self._lock = QThreadPool(), 0, threading.Lock()
        self._pool.setMaxThreadCount(MAX_THREADS)

    def call(self, work: Callable[[], Result]) -> Result:
        future: Future[Result] = Future()
        with self._lock:
            self._calls += 1
            self._pool.start(partial(run_into_future, future, work))
        try:
            return future.result()
        finally:
            with self._lock:
                self._calls -= 1
                if not self._calls:
                    self._pool.waitForDone()
