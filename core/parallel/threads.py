"""Running jobs on several threads."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import islice
from queue import Empty, Queue
from typing import Any, TypeVar

from ..errors import CancelledError, RecipeError
from ..host import CANCELLED, Host

Job = TypeVar("Job")
Result = TypeVar("Result")

MAX_WORKERS = 8  # beyond this the interpreter lock, not the cores, sets the pace
JOBS_AHEAD_PER_WORKER = 3
POLL_SECONDS, IDLE_SECONDS = 0.05, 0.25
BATCH = 16

_worker = threading.local()


class Waiter:
    """Waits that end when the job is cancelled, or when `stop` is set."""

    def __init__(self, host: Host) -> None:
        self.stop = threading.Event()
        self._host, self._owner = host, threading.get_ident()

    def stop_if_cancelled(self) -> None:
        if threading.get_ident() == self._owner and self._host.is_cancelled():
            self.stop.set()
        if self.stop.is_set() or is_stop_requested():
            raise CancelledError(CANCELLED)

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.stop.wait(min(left, POLL_SECONDS))
            self.stop_if_cancelled()

    def wait_for(self, future: Future[Result]) -> Result:
        while not (future.done() or wait([future], POLL_SECONDS).done):
            self.stop_if_cancelled()
        return future.result()


class DaemonPool:
    """Threads that can be left behind, since one that waits on a socket cannot be interrupted."""

    def __init__(self, max_threads: int) -> None:
        self.max_threads, self._lock = max_threads, threading.Lock()
        self._threads = self._unfinished = 0
        # Not a SimpleQueue: with several takers, its `get` can outlast its timeout for ever.
        self._waiting: Queue[tuple[Future[Any], Callable[[], Any]]] = Queue()

    def submit(self, work: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        with self._lock:
            self._waiting.put((future, work))
            self._unfinished += 1
            if self._threads < min(
                self._unfinished, self.max_threads
            ):  # each keeps memory of its own
                self._threads += 1
                threading.Thread(target=self._serve, name="patchmill-errand", daemon=True).start()
        return future

    def _serve(self) -> None:
        _worker.is_errand = True
        while True:
            try:
                future, work = self._waiting.get(timeout=IDLE_SECONDS)
            except Empty:
                with self._lock:
                    if self._waiting.empty():
                        self._threads -= 1
                        return
            else:
                run_into_future(future, work)
                del future, work  # they can hold QGIS's objects, which must not outlive QGIS
                with self._lock:
                    self._unfinished -= 1


def run_into_future(future: Future[Result], work: Callable[[], Result]) -> None:
    try:
        future.set_result(work())
    except BaseException as error:  # noqa: BLE001 (raised again by whoever waits)
        future.set_exception(error)


def run_in_background(work: Callable[[], Result]) -> Future[Result]:
    """Start short work that needs no interpreter lock, such as hashing, on a thread of its own."""
    future: Future[Result] = Future()
    threading.Thread(target=run_into_future, args=(future, work), name="patchmill-aside").start()
    return future


def is_daemon_thread() -> bool:
    return hasattr(_worker, "is_errand")


def worker_count() -> int:
    chosen = os.environ.get("PATCHMILL_WORKERS")
    if chosen:
        if not chosen.isdecimal() or int(chosen) < 1:
            raise RecipeError(f"PATCHMILL_WORKERS must be a whole number from 1, not '{chosen}'.")
        return int(chosen)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_WORKERS)


def is_stop_requested() -> bool:
    """Say whether this thread works for a run whose results are no longer wanted."""
    return hasattr(_worker, "stop") and bool(_worker.stop.is_set())


@contextmanager
def using_stop_event(stop: threading.Event) -> Iterator[None]:
    """For a thread that is not ours, such as a Dask worker's."""
    _worker.stop = stop
    try:
        yield
    finally:
        del _worker.stop


def map_with_progress(
    work: Callable[[Job], Result],
    items: Sequence[Job],
    host: Host,
    unit: str = "patches",
    batch: int = BATCH,
) -> Iterator[Result]:
    """Yield `work(item)` for each item, in order and with progress. For work of milliseconds."""

    def run(first: int, stop: threading.Event) -> list[Result]:
        return [work(item) for item in items[first : first + batch] if not stop.is_set()]

    started, done = time.monotonic(), 0
    for results in parallel_map(run, range(0, len(items), batch), host):
        done += len(results)
        seconds_left = (time.monotonic() - started) / done * (len(items) - done)
        host.progress(done, len(items), seconds_left, unit)
        yield from results


def parallel_map(
    work: Callable[[Job, threading.Event], Result],
    jobs: Iterable[Job],
    host: Host,
    workers: int = 0,
) -> Generator[Result, None, None]:
    """Yield `work(job, stop)` for each job. No thread outlives the generator.

    `stop` is set once the results are no longer wanted; long work should then return early.
    """
    workers, stop, waiting = workers or worker_count(), threading.Event(), iter(jobs)
    running: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, "patchmill", setattr, (_worker, "stop", stop))
    try:
        while True:
            room = workers * JOBS_AHEAD_PER_WORKER - len(running)
            running.extend(pool.submit(work, job, stop) for job in islice(waiting, room))
            if not running:
                return
            host.stop_if_cancelled()
            if wait([running[0]], POLL_SECONDS).done:
                yield running.popleft().result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def as_finished(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    host: Host,
    workers: int,
    stop: threading.Event,
) -> Generator[Result, None, None]:
    """Yield `work(job)` for each job as it ends. `stop` is set if the rest is given up."""
    waiting = iter(jobs)
    running: set[Future[Result]] = set()
    with ThreadPoolExecutor(workers, thread_name_prefix="patchmill") as pool:
        try:
            while True:
                running |= {pool.submit(work, j) for j in islice(waiting, workers - len(running))}
                if not running:
                    return
                host.stop_if_cancelled()
                done, running = wait(running, POLL_SECONDS, FIRST_COMPLETED)
                yield from (future.result() for future in done)
        except BaseException:
            stop.set()
            raise
