"""Ctrl-C and SIGTERM as a request to cancel."""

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

    Ending it is safe: a job is written to survive being killed at any moment.
    """
    timers: list[threading.Timer] = []

    def give_up(number: int) -> None:
        sys.stderr.write("Stopped. Run the same job again to go on from where it was.\n")
        os._exit(128 + number)

    def handle(number: int, _frame: object) -> None:
        cancel()
        timers.append(threading.Timer(GRACE_SECONDS, give_up, [number]))
        timers[-1].start()

    with _handled_by(handle):
        try:
            yield
        finally:
            for timer in timers:
                timer.cancel()


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """End at once on a signal, even inside a long call into GDAL. For work that only reads."""
    with _handled_by(signal.SIG_DFL):
        yield


@contextmanager
def _handled_by(handler: Callable[[int, object], None] | signal.Handlers) -> Iterator[None]:
    before = [signal.signal(number, handler) for number in SIGNALS]
    try:
        yield
    finally:
        for number, old in zip(SIGNALS, before, strict=True):
            signal.signal(number, signal.SIG_DFL if old is None else old)
