"""Blocks of remote files, fetched side by side and shared by the threads of a job."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ...errors import CancelledError, PatchmillError
from ...host import Host
from ...net.urls import parse_url
from ...parallel.threads import DaemonPool
from ..storage import Storage

if TYPE_CHECKING:
    from ...net.client import Client

CONNECTIONS = 8
KEPT_BYTES = 128 << 20  # neighbouring reads share the blocks along their edges

Key = TypeVar("Key", bound=Hashable)
Block = TypeVar("Block")


class _Kept(NamedTuple):
    batch: Future[Sequence[Any]]
    place: int
    size: int


class Downloads:
    def __init__(self, host: Host) -> None:
        self._host, self.room = host, KEPT_BYTES
        self._pool = DaemonPool(CONNECTIONS)
        self._lock = threading.Lock()
        self._kept: OrderedDict[Hashable, _Kept] = OrderedDict()
        self._failure: PatchmillError | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": OrderedDict(), "room": KEPT_BYTES}

    @cached_property
    def client(self) -> Client:
        """Made on first use, since local files need no network, whose imports are slow."""
        from ...net.client import Client

        return Client(self._host, CONNECTIONS)

    def open_storage(self, path: str) -> Storage:
        if not (address := parse_url(path)):
            return Storage(path)
        from ...net.link import RemoteAddress
        from .storage import RemoteStorage

        return RemoteStorage(RemoteAddress(address, self.client), self)

    def blocks(
        self,
        owner: object,
        sizes: Mapping[Key, int],
        load: Callable[[Sequence[Key]], Sequence[Block]],
        batches: Callable[[list[Key]], Iterable[Sequence[Key]]] = zip,
    ) -> list[Block]:
        """Return a block for each key of `sizes`, loading the lacking ones singly or in batches."""
        with self._lock:
            for batch in batches([key for key in sizes if (owner, key) not in self._kept]):
                future = self._pool.submit(partial(load, batch))
                for place, key in enumerate(batch):
                    self._kept[owner, key] = _Kept(future, place, sizes[key])
                    self.room -= sizes[key]
            wanted = [self._kept[owner, key] for key in sizes]
            for key in sizes:
                self._kept.move_to_end((owner, key))
            while self.room < 0:
                self.room += self._kept.popitem(last=False)[1].size
        try:
            return [self.client.wait_for(batch)[place] for batch, place, _ in wanted]
        except PatchmillError as error:
            # The run ends here, so no thread should go on waiting, and each should give the cause.
            if not isinstance(error, CancelledError):
                self._failure = self._failure or error
            self.client.stop.set()
            raise self._failure or error from None
