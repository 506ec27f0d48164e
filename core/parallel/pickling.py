"""Pickling the state of a run for Dask workers."""

from __future__ import annotations

import io
import pickle  # nosec B403
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..host import Host, NetworkSettings
from .threads import DaemonPool

LOCK_TYPE = type(threading.Lock())
POOL_THREADS = 32

_load_lock = threading.Lock()


@dataclass(frozen=True, repr=False)  # it can hold a login, and Dask logs a task's arguments
class PickledState:
    data: bytes

    @classmethod
    def dump(cls, state: Any, processes: int = 1) -> PickledState:
        """Pickle `state` for a number of processes, which share its limit on connections."""
        file = io.BytesIO()
        _Pickler(file, processes).dump(state)
        return cls(file.getvalue())

    def load(self) -> Any:
        return pickle.loads(self.data)  # nosec B301 (pickled by this run)

    def load_once(self, run_id: str) -> Any:
        """Return this process's copy, which keeps its connections and tokens between tasks."""
        with _load_lock:
            return _load_cached(self, run_id)


@lru_cache(maxsize=2)
def _load_cached(state: PickledState, _run_id: str) -> Any:
    return state.load()


class _WorkerHost(Host):
    def __init__(self, settings: NetworkSettings) -> None:
        self._settings = settings

    def network(self) -> NetworkSettings:
        return self._settings


class _Pickler(pickle.Pickler):
    """A pickler that has the other process create its own locks, pools and host."""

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
