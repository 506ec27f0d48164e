"""Threads: a parallel map, a pool of daemon threads, and waits that can be cancelled."""

import math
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
from .progress import Progress

Task = TypeVar("Task")
Result = TypeVar("Result")

MAX_WORKERS = 8  # beyond this the GIL limits the speed, not the cores
TASKS_AHEAD_PER_WORKER = 3
POLL_SECONDS, IDLE_SECONDS = 0.05, 0.25
BATCH_SIZE = 16
MIN_BYTES_FOR_THREADS = 1 << 15

_thread_state = threading.local()


def worker_count() -> int:
    setting = os.environ.get("PATCHMILL_WORKERS")
    if setting:
        if not setting.isdecimal() or int(setting) < 1:
            raise RecipeError(f"PATCHMILL_WORKERS must be a whole number from 1, not '{setting}'.")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_WORKERS)


def parallel_map(
    work: Callable[[Task, threading.Event], Result],
    tasks: Iterable[Task],
    host: Host,
    workers: int = 0,
    *,
    ordered: bool = True,
    stop: threading.Event | None = None,
) -> Generator[Result, None, None]:
    """Yield `work(task, stop)` for each task, in order or as they finish.

    `stop` is set if the caller stops early, and long work should then return. No thread outlives
    the generator.
    """
    workers, stop, pending = workers or worker_count(), stop or threading.Event(), iter(tasks)
    max_submitted = workers * TASKS_AHEAD_PER_WORKER if ordered else workers
    futures: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(
        workers, "patchmill", initializer=setattr, initargs=(_thread_state, "stop", stop)
    )
    try:
        while True:
            for task in islice(pending, max_submitted - len(futures)):
                futures.append(pool.submit(work, task, stop))
            if not futures:
                return
            host.stop_if_cancelled()
            awaited = [futures[0]] if ordered else futures
            for future in wait(awaited, POLL_SECONDS, FIRST_COMPLETED).done:
                futures.remove(future)
                yield future.result()
    except BaseException:
        stop.set()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def map_with_progress(
    work: Callable[[Task], Result],
    items: Sequence[Task],
    host: Host,
    unit: str = "patches",
    batch: int = BATCH_SIZE,
    item_bytes: float = math.inf,
) -> Iterator[Result]:
    """Yield `work(item)` for each item, as `map_batches` does. Meant for very short tasks."""
    return map_batches(item_by_item(work), items, host, unit, batch, item_bytes)


def item_by_item(work: Callable[[Task], Result]) -> Callable[[Sequence[Task]], list[Result]]:
    """Turn work on one item into work on a batch, which ends early if its task is stopped."""
    return lambda batch: [work(item) for item in batch if not is_stop_requested()]


def map_batches(
    work: Callable[[Sequence[Task]], list[Result]],
    items: Sequence[Task],
    host: Host,
    unit: str,
    batch: int,
    item_bytes: float,
) -> Iterator[Result]:
    """Run `work` on batches of items on threads, with progress. Yield each item's result in order.

    `item_bytes` is the data that is read for an item. Small items get one thread: their time goes
    to Python and system calls, so more threads would only contend for the GIL.
    """

    def run_batch(first: int, _stop: threading.Event) -> list[Result]:
        return work(items[first : first + batch])

    progress = Progress(host, len(items), unit)
    workers = 1 if item_bytes < MIN_BYTES_FOR_THREADS else worker_count()
    for results in parallel_map(run_batch, range(0, len(items), batch), host, workers):
        progress.advance(len(results))
        yield from results


def is_stop_requested() -> bool:
    """Return whether the stop event of this thread's task is set."""
    return hasattr(_thread_state, "stop") and bool(_thread_state.stop.is_set())


@contextmanager
def using_stop_event(stop: threading.Event) -> Iterator[None]:
    """Set the stop event of a thread that we did not start, such as a Dask worker's."""
    _thread_state.stop = stop
    try:
        yield
    finally:
        del _thread_state.stop


class Waiter:
    """Sleeps and waits for futures, but raises once the job is cancelled or `stop` is set."""

    def __init__(self, host: Host) -> None:
        self.stop = threading.Event()
        self.host, self._host_thread = host, threading.get_ident()

    def stop_if_cancelled(self) -> None:
        if threading.get_ident() == self._host_thread and self.host.is_cancelled():
            self.stop.set()
        if self.stop.is_set() or is_stop_requested():
            raise CancelledError(CANCELLED)

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (remaining := end - time.monotonic()) > 0:
            self.stop.wait(min(remaining, POLL_SECONDS))
            self.stop_if_cancelled()

    def wait_for(self, future: Future[Result]) -> Result:
        while not (future.done() or wait([future], POLL_SECONDS).done):
            self.stop_if_cancelled()
        return future.result()


class DaemonPool:
    """A thread pool that is never joined, for uninterruptible work such as a socket read.

    Its threads end when they are idle, so it needs no shutdown.
    """

    def __init__(self, max_threads: int, idle_seconds: float = IDLE_SECONDS) -> None:
        self.max_threads, self._idle_seconds = max_threads, idle_seconds
        self._lock = threading.Lock()
        self._thread_count = self._unfinished = 0
        # Not a SimpleQueue: with several consumers, its `get` can block past its timeout for ever.
        self._queue: Queue[tuple[Future[Any], Callable[[], Any]]] = Queue()

    def submit(self, work: Callable[[], Result]) -> Future[Result]:
        future: Future[Result] = Future()
        with self._lock:
            self._queue.put((future, work))
            self._unfinished += 1
            # Start threads only as needed, since each one retains memory.
            if self._thread_count < min(self._unfinished, self.max_threads):
                self._thread_count += 1
                threading.Thread(target=self._run, name="patchmill-daemon", daemon=True).start()
        return future

    def _run(self) -> None:
        _thread_state.is_daemon = True
        while True:
            try:
                future, work = self._queue.get(timeout=self._idle_seconds)
            except Empty:
                with self._lock:
                    if self._queue.empty():
                        self._thread_count -= 1
                        return
            else:
                run_into_future(future, work)
                del future, work  # they can hold QGIS objects, which must not outlive QGIS
                with self._lock:
                    self._unfinished -= 1


def is_daemon_thread() -> bool:
    """Return whether this thread belongs to a DaemonPool."""
    return hasattr(_thread_state, "is_daemon")


def run_into_future(future: Future[Result], work: Callable[[], Result]) -> None:
    """Call `work`, and give its result or its exception to `future`."""
    try:
        future.set_result(work())
    except BaseException as error:  # noqa: BLE001 (raised again by whoever waits)
        future.set_exception(error)
