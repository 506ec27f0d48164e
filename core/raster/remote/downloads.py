"""Blocks of remote rasters, fetched in parallel and cached for the threads of one job."""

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

# These import requests, which is slow, so they are imported only when a file is remote.
if TYPE_CHECKING:
    from ...net.client import Client
    from ...net.location import Location
    from ...net.remote_file import ByteRange, RemoteFile
    from .storage import RemoteStorage

CONNECTIONS = 8
CACHE_BYTES = 128 << 20  # neighbouring reads share the blocks along their edges

Key = TypeVar("Key", bound=Hashable)
Block = TypeVar("Block")


class _CachedBlock(NamedTuple):
    batch: Future[Sequence[Any]]  # the download that includes this block
    position: int  # its index in the batch
    size: int


class Downloads:
    """One job's HTTP client, and its cache of the most recently used blocks."""

    def __init__(self, host: Host) -> None:
        self._host, self._free_bytes = host, CACHE_BYTES
        self._pool = DaemonPool(CONNECTIONS)
        self._lock = threading.Lock()
        self._cache: OrderedDict[Hashable, _CachedBlock] = OrderedDict()
        self._failure: PatchmillError | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": OrderedDict(), "_free_bytes": CACHE_BYTES}

    @cached_property
    def client(self) -> Client:
        from ...net.client import Client

        return Client(self._host, CONNECTIONS)

    def open_storage(self, path: str) -> Storage:
        """Return the storage for a local path or a URL."""
        if not (url := parse_url(path)):
            return Storage(path)
        from ...net.location import RemoteAddress

        return self.open_remote(RemoteAddress(url, self.client))

    def open_remote(self, location: Location) -> RemoteStorage:
        from ...net.remote_file import RemoteFile
        from .storage import RemoteStorage

        file = RemoteFile(location)
        return RemoteStorage(file, partial(self._read_ranges, file))

    def enlarge_cache(self, size: int) -> None:
        self._free_bytes += size

    def get_blocks(
        self,
        owner: object,
        sizes: Mapping[Key, int],
        load: Callable[[Sequence[Key]], Sequence[Block]],
        group: Callable[[list[Key]], Iterable[Sequence[Key]]] = zip,
    ) -> list[Block]:
        """Return a block for each key of `sizes`, from the cache or else from `load`.

        `sizes` gives each block's bytes, and `owner` separates the keys of different files.
        `group` splits the missing keys into the batches for `load`; by default, one key each.
        """
        with self._lock:
            for batch in group([key for key in sizes if (owner, key) not in self._cache]):
                future = self._pool.submit(partial(load, batch))
                for position, key in enumerate(batch):
                    self._cache[owner, key] = _CachedBlock(future, position, sizes[key])
                    self._free_bytes -= sizes[key]
            blocks = [self._cache[owner, key] for key in sizes]
            for key in sizes:
                self._cache.move_to_end((owner, key))
            while self._free_bytes < 0:
                self._free_bytes += self._cache.popitem(last=False)[1].size
        try:
            return [self.client.wait_for(block.batch)[block.position] for block in blocks]
        except PatchmillError as error:
            # The run has failed. Wake the other threads, and make them raise the same error.
            if not isinstance(error, CancelledError):
                self._failure = self._failure or error
            self.client.stop.set()
            raise self._failure or error from None

    def _read_ranges(self, file: RemoteFile, ranges: Sequence[ByteRange]) -> dict[ByteRange, bytes]:
        from ...net.remote_file import group_ranges

        sizes = {(start, size): size for start, size in ranges}
        blocks = self.get_blocks(file, sizes, file.read_group, group_ranges)
        return dict(zip(sizes, blocks, strict=True))
