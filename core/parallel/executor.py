"""Running a job's tasks in this process, or on an existing Dask cluster.

The host is the program that runs the job, such as QGIS. The marker is an empty file in the output
folder: workers check that they can see it, and stop their tasks once it is deleted.
"""

from __future__ import annotations

import io
import pickle  # nosec B403
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from ..errors import (
    RESUME_HINT,
    CancelledError,
    PatchmillError,
    RecipeError,
    StoppedError,
    join_names,
)
from ..files_in_use import remove_file
from ..host import CANCELLED, Host, NetworkSettings
from ..remedies import pip_remedy
from ..version import version
from .threads import POLL_SECONDS, DaemonPool, is_stop_requested, using_stop_event

State = TypeVar("State")
Task = TypeVar("Task")
Result = TypeVar("Result")
Work = Callable[[State, Task, threading.Event], Result]

CONNECT_SECONDS, WATCH_SECONDS = 10, 0.25
MARKER_PREFIX = ".cluster-"
LOCK_TYPE = type(threading.Lock())
POOL_THREADS = 32

_load_lock = threading.Lock()


class Executor(Generic[State]):
    """Runs tasks that share one state. This base class runs them on the calling thread."""

    slots = 0  # how many tasks a cluster runs at once; 0 without a cluster

    def __init__(self, state: State) -> None:
        self.state = state

    def run(self, work: Work[State, Task, Result], task: Task, stop: threading.Event) -> Result:
        """Return `work(state, task, stop)`. It blocks, so call it from several threads."""
        return work(self.state, task, stop)


@contextmanager
def open_executor(
    state: State, host: Host, folder: Path, max_slots: int | None = None
) -> Iterator[Executor[State]]:
    """Yield an executor for the host's Dask scheduler, or a local one if it has none.

    `folder` must be one that the workers can see, and that only this run writes to.
    """
    if not host.scheduler:
        yield Executor(state)
        return
    for stale in folder.glob(f"{MARKER_PREFIX}*"):  # this stops leftover tasks of a killed run
        remove_file(stale)
    with _connect(host.scheduler) as client:
        marker = folder / f"{MARKER_PREFIX}{uuid.uuid4().hex}"
        marker.touch()
        try:
            _check_workers(client, marker, host.scheduler)
            yield _DaskExecutor(state, client, marker, max_slots)
        finally:
            remove_file(marker)


class _DaskExecutor(Executor[State]):
    """Runs tasks on Dask workers. Deleting the file `marker` cancels them."""

    def __init__(self, state: State, client: Any, marker: Path, max_slots: int | None) -> None:
        super().__init__(state)
        self._client, self._marker = client, marker
        threads_by_worker = client.nthreads()
        threads = sum(threads_by_worker.values())
        self.slots = min(threads, max_slots or threads)
        self._pickled = PickledState.dump(state, min(len(threads_by_worker), self.slots))

    def run(self, work: Work[State, Task, Result], task: Task, stop: threading.Event) -> Result:
        from distributed import KilledWorker

        arguments = work, self._pickled, PickledState.dump(task), self._marker
        future = self._client.submit(_run_on_worker, *arguments, pure=False)
        done = threading.Event()
        future.add_done_callback(lambda _: done.set())
        while not done.wait(POLL_SECONDS) and self._client.status == "running":
            if stop.is_set() or is_stop_requested():
                raise CancelledError(CANCELLED)
        if future.status not in ("finished", "error"):
            raise StoppedError(f"Lost the connection to the Dask scheduler. {RESUME_HINT}")
        try:
            result: Result | PatchmillError | OSError = future.result()
        except KilledWorker:  # Dask has already tried the task on other workers
            raise StoppedError(
                f"Several workers died on one task, perhaps for lack of memory. {RESUME_HINT}"
            ) from None
        if isinstance(result, PatchmillError | OSError):
            raise result
        return result


def _connect(address: str) -> Any:
    try:
        from distributed import Client
        from distributed.comm import get_address_host
    except ImportError:
        raise RecipeError(
            "A scheduler needs the Python package distributed. " + pip_remedy("distributed")
        ) from None
    try:
        get_address_host(address.strip())  # a Client with a malformed address hangs at exit
        return Client(address.strip(), timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise RecipeError(
            f"No Dask scheduler answers at {address}. Give its address as in tcp://host:8786."
        ) from None


def _check_workers(client: Any, marker: Path, address: str) -> None:
    """Check that every worker has this version of Patchmill, and sees the output folder."""

    def probe(path: str) -> tuple[str | None, bool]:  # must run without Patchmill
        from importlib import import_module

        with suppress(ImportError):
            return import_module("patchmill.core.version").version(), Path(path).exists()
        return None, True

    if not (workers := client.run(probe, str(marker))):
        raise RecipeError(f"The scheduler at {address} has no workers.")
    if names := [name for name, (installed, _) in workers.items() if installed != version()]:
        raise RecipeError(f"Install Patchmill {version()} for the workers {join_names(names, 5)}.")
    if names := [name for name, (_, sees_marker) in workers.items() if not sees_marker]:
        raise RecipeError(
            f"The workers {join_names(names, 5)} do not see {marker.parent}. They need the inputs "
            "and the output in a shared folder, under the same path."
        )


def _run_on_worker(
    work: Callable[..., Any], state: PickledState, task: PickledState, marker: Path
) -> Any:
    """Run one task. Our own errors are returned, since Dask would log one that is raised."""
    stop, done = threading.Event(), threading.Event()

    def watch_marker() -> None:
        while not done.wait(WATCH_SECONDS):
            if not marker.exists():
                stop.set()

    if not marker.exists():
        return CancelledError(CANCELLED)
    threading.Thread(target=watch_marker, name="patchmill-watch", daemon=True).start()
    try:
        with _load_lock:
            shared_state = _load_cached(state, marker.name)
        with using_stop_event(stop):
            return work(shared_state, task.load(), stop)
    except (PatchmillError, OSError) as error:
        return error
    finally:
        done.set()


@dataclass(frozen=True, repr=False)  # it can hold a login, and Dask logs a task's arguments
class PickledState:
    """A job's state or task, pickled for a Dask worker."""

    data: bytes

    @classmethod
    def dump(cls, state: Any, processes: int = 1) -> PickledState:
        """Pickle `state` for workers. Its connection limit is divided among `processes`."""
        file = io.BytesIO()
        _Pickler(file, processes).dump(state)
        return cls(file.getvalue())

    def load(self) -> Any:
        return pickle.loads(self.data)  # nosec B301 (pickled by this run)


@lru_cache(maxsize=2)
def _load_cached(state: PickledState, _run_id: str) -> Any:
    """Unpickle the state once per process, so that tasks reuse its connections and tokens."""
    return state.load()


class _WorkerHost(Host):
    def __init__(self, settings: NetworkSettings) -> None:
        self._settings = settings

    def network(self) -> NetworkSettings:
        return self._settings


class _Pickler(pickle.Pickler):
    """A pickler that replaces locks, pools and the host with new ones in the worker process."""

    def __init__(self, file: io.BytesIO, processes: int) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._processes = processes

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LOCK_TYPE):
            return threading.Lock, ()
        if isinstance(value, threading.Event):
            return threading.Event, ()
        if isinstance(value, ThreadPoolExecutor):
            return ThreadPoolExecutor, (POOL_THREADS, "patchmill")
        if isinstance(value, DaemonPool):
            return DaemonPool, (max(value.max_threads // self._processes, 1),)
        if isinstance(value, Host):
            return _WorkerHost, (value.network(),)
        return NotImplemented
