"""The parallel map and the daemon pool."""

import threading
import time
import weakref
from contextlib import closing

import pytest

from patchmill.core.host import Host
from patchmill.core.parallel import threads


@pytest.mark.parametrize(("item_bytes", "thread_count"), [(16 * 16 * 3, 1), (256 * 256 * 3, 2)])
def test_only_large_items_are_spread_over_threads(monkeypatch, item_bytes, thread_count):
    monkeypatch.setenv("PATCHMILL_WORKERS", "2")
    barrier = threading.Barrier(thread_count, timeout=10)

    def work(batch):
        barrier.wait()
        return [(item, threading.get_ident()) for item in batch]

    results = threads.map_batches(work, range(11), Host(), "patches", 3, item_bytes)
    items, idents = zip(*results, strict=True)
    assert items == tuple(range(11))
    assert len(set(idents)) == thread_count


def test_idle_daemon_threads_end_even_if_another_took_their_work(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.002)
    before = set(threading.enumerate())
    for _ in range(100):
        pool = threads.DaemonPool(8)
        for _ in range(4):
            futures = [pool.submit(int) for _ in range(3)]
            sum(range(100_000))  # holds the GIL until the woken threads have timed out
            assert [future.result() for future in futures] == [0, 0, 0]
    deadline = time.monotonic() + 10
    while set(threading.enumerate()) - before and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not set(threading.enumerate()) - before


def test_idle_daemon_thread_releases_its_last_work(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 10)
    held, freed = threading.Event(), threading.Event()
    weakref.finalize(held, freed.set)
    threads.DaemonPool(1).submit(held.is_set).result()
    del held
    assert freed.wait(5)


def test_unordered_map_yields_finished_jobs_first_and_leaves_stop_unset():
    release, stop = threading.Event(), threading.Event()

    def work(job, _stop):
        return job if job == "fast" or release.wait(10) else None

    results = threads.parallel_map(work, ["slow", "fast"], Host(), 2, ordered=False, stop=stop)
    assert next(results) == "fast"
    release.set()
    assert list(results) == ["slow"]
    assert not stop.is_set()


def test_closing_a_map_early_stops_its_running_jobs():
    started, stopped = threading.Event(), []

    def work(job, stop):
        if job == "long":
            started.set()
            stopped.append(stop.wait(10))

    with closing(threads.parallel_map(work, ["short", "long"], Host(), 2)) as results:
        next(results)
        assert started.wait(10)
    assert stopped == [True]
