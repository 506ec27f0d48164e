"""Reporting progress with an estimate of the time left."""

import time

from ..host import Host


class Progress:
    """Counts finished items, and has the host (QGIS or a terminal) show the time left."""

    def __init__(self, host: Host, total: int, unit: str = "patches", done: int = 0) -> None:
        """`done` is the number of items that an earlier run finished. The rate excludes them."""
        self._host, self._unit = host, unit
        self.total, self.done = total, done
        self._done_at_start, self._started = done, time.monotonic()

    def advance(self, count: int = 1) -> None:
        self.done += count
        self.show()

    def show(self) -> None:
        seconds_left = None
        if finished := self.done - self._done_at_start:
            seconds_left = (time.monotonic() - self._started) / finished * (self.total - self.done)
        self._host.progress(self.done, self.total, seconds_left, self._unit)
