"""What a run's jobs share, packed once for other processes."""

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

LOCK = type(threading.Lock())
POOL_THREADS = 32


@dataclass(frozen=True, repr=False)  # it can hold a login, and Dask logs a task's arguments
class PickledState:
    data: bytes

    @classmethod
    def of(cls, content: Any, processes: int) -> PickledState:
        """`processes` will unpack it, and each gets its share of a limited set of connections."""
        _Packer(file := io.BytesIO(), processes).dump(content)
        return cls(file.getvalue())


@lru_cache(maxsize=2)
def unpacked(parcel: PickledState, _run: str = "") -> Any:
    """A process keeps its copy, with its connections and tokens, from one job to the next."""
    return pickle.loads(parcel.data)  # nosec B301 (packed by this run)


class _FarHost(Host):
    def __init__(self, settings: NetworkSettings) -> None:
        self._settings = settings

    def network(self) -> NetworkSettings:
        return self._settings


class _Packer(pickle.Pickler):
    """What belongs to one process is made anew in the other."""

    def __init__(self, file: io.BytesIO, processes: int) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._processes = processes

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LOCK):
            return threading.Lock, ()
        if isinstance(value, threading.Event):
            return threading.Event, ()
        if isinstance(value, ThreadPoolExecutor):
            return ThreadPoolExecutor, (POOL_THREADS, "patchmill")
        if isinstance(value, DaemonPool):
            return DaemonPool, (max(value.max_threads // self._processes, 1),)
        return (_FarHost, (value.network(),)) if isinstance(value, Host) else NotImplemented
