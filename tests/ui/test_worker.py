"""The dock's worker threads."""

import threading
import time

from support.analyst import until


def test_cancel_stops_the_running_task_and_drops_the_queued_one(analyst):
    worker, started, calls = analyst.dock.plugin.create_worker(), threading.Event(), []
    host = worker.new_host()

    def run_until_cancelled():
        started.set()
        while not host.is_cancelled():
            time.sleep(0.005)

    worker.submit(run_until_cancelled, calls.append, calls.append)
    worker.submit(lambda: calls.append("queued"), calls.append, calls.append)
    until(started.is_set)
    worker.cancel()
    worker.submit(worker.new_host().is_cancelled, calls.append, calls.append)
    until(lambda: not worker.is_busy)
    assert calls == [False]
