"""Handlers for Ctrl-C and SIGTERM, for the command line and qgis_process."""

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

GRACE_SECONDS = 1.5
SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def cancel_on_signals(cancel: Callable[[], None]) -> Iterator[None]:
    """Call `cancel` on a signal, and end the process if the job has not stopped soon after.

    That is safe, because every job survives being killed at any moment.
    """
    timers: list[threading.Timer] = []

    def force_exit(signum: int) -> None:
        sys.stderr.write("Stopped. Run the same job again to resume.\n")
        os._exit(128 + signum)

    def handle(signum: int, _frame: object) -> None:
        cancel()
        timers.append(threading.Timer(GRACE_SECONDS, force_exit, [signum]))
        timers[-1].start()

    with _signal_handler(handle):
        try:
            yield
        finally:
            for timer in timers:
                timer.cancel()


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Exit at once on a signal, even inside a long GDAL call. Only for work that writes nothing."""
    with _signal_handler(signal.SIG_DFL):
        yield


@contextmanager
def _signal_handler(handler: Callable[[int, object], None] | signal.Handlers) -> Iterator[None]:
    previous = [signal.signal(signum, handler) for signum in SIGNALS]
    try:
        yield
    finally:
        for signum, old_handler in zip(SIGNALS, previous, strict=True):
            signal.signal(signum, signal.SIG_DFL if old_handler is None else old_handler)
