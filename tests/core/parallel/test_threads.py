"""The threads that wait on sockets."""

import threading
import time
import weakref

from patchmill.core.parallel import threads


def test_idle_errand_threads_end_also_when_another_took_their_work(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.002)
    before = set(threading.enumerate())
    for _ in range(100):
        errands = threads.DaemonPool(8)
        for _ in range(4):
            futures = [errands.submit(int) for _ in range(3)]
            sum(range(100_000))  # holds the interpreter until the woken threads' time is up
            assert [future.result() for future in futures] == [0, 0, 0]
    deadline = time.monotonic() + 10
    while set(threading.enumerate()) - before and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not set(threading.enumerate()) - before


def test_an_idle_errand_thread_holds_nothing_of_its_last_work(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 10)
    held, freed = threading.Event(), threading.Event()
    weakref.finalize(held, freed.set)
    threads.DaemonPool(1).submit(held.is_set).result()
    del held
    assert freed.wait(5)
