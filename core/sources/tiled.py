"""Imagery that arrives as pictures of the squares of a lattice, each of which may fail."""

from __future__ import annotations

import math
import threading
import time
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..errors import CancelledError, ServiceError
from ..grid import Array, Bools, Grid, Window
from ..parallel.threads import POLL_SECONDS, DaemonPool, Waiter, run_into_future, worker_count
from ..raster import gaps
from ..raster.source import Pixels, PixelsWithFile, Profile, Source, none_if_all_valid
from .base import WebImagery

CACHE_PIXELS = 4 << 20  # neighbouring reads share the cells along their edges
MAX_INITIAL_FAILURES = 16
FIRST_LOOK_SECONDS = 0.01
BUSY_SHARE = 0.45  # of two cores, which is all that the interpreter lock lets tiles use
MOST_SECONDS_ALONE = 0.5  # since the process can also be busy with other work, as QGIS is
TERMS_WARNING = "Check that the provider of {} lets you save its imagery and train on it."


class TileImage(NamedTuple):
    rgb: Array  # (height, width, 3)
    valid: Bools | None
    problem: str | None = None  # why a later run may get more of it
    png: bytes | None = None  # the same pixels as a file

    @classmethod
    def from_rgba(cls, rgba: Array) -> TileImage:
        valid = none_if_all_valid(rgba[..., 3] > 0)
        return cls(rgba[..., :3] if valid is None else rgba[..., :3] * valid[..., None], valid)

    def pixels(self) -> Pixels:
        pixels = PixelsWithFile(self.rgb.transpose(2, 0, 1), self.valid)
        pixels.png = self.png
        return pixels


Orders = deque[tuple[Window, Future[TileImage | str]]]


class TileLoader(ABC):
    """Gets the pictures, several at once, and keeps the last few."""

    def __init__(self, settings: WebImagery, waiter: Waiter) -> None:
        self.tolerance, self._waiter = settings.tolerance, waiter
        self._pool = DaemonPool(settings.max_connections)
        self._lock = threading.Lock()
        self._recent: OrderedDict[Window, Future[TileImage | str]] = OrderedDict()
        self._refusals: list[ServiceError] = []
        self._has_answered = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recent": OrderedDict()}

    @abstractmethod
    def load_tile(self, cell: Window) -> TileImage:
        """Raise a ServiceError, whose text follows "the", if the cell has none."""

    def thread_context(self) -> AbstractContextManager[Any]:
        """What a thread sets up once for all its pictures."""
        return nullcontext()

    def wait_for_abandoned(self, given_up: Sequence[Future[Any]]) -> None:  # noqa: B027
        """Wait for work that must not be left behind."""

    def load_tiles(self, cells: Sequence[Window]) -> Iterator[tuple[Window, TileImage | str]]:
        """Yield each cell with its picture, or with why it has none."""
        with self._lock:
            futures = {cell: self._recent.get(cell) or Future() for cell in cells}
            left = deque(item for item in futures.items() if item[0] not in self._recent)
            self._recent.update(futures)
            while self._recent and len(self._recent) * cells[0].area > CACHE_PIXELS:
                self._recent.popitem(last=False)
        try:
            self._send_for(left)
            for cell in cells:
                yield cell, self._waiter.wait_for(futures[cell])
                del futures[cell]
        except CancelledError:
            self._waiter.stop.set()  # for the pool's threads, which work for no one now
            self.wait_for_abandoned(list(futures.values()))
            raise

    def _send_for(self, left: Orders) -> None:
        """Threads that hardly have to wait lose more to the interpreter lock than they gain.

        So one gets all the pictures, and others join it only if the processor has time to spare.
        """
        started, used_before, seconds = time.monotonic(), time.process_time(), FIRST_LOOK_SECONDS
        first = self._pool.submit(get_each := partial(self._get_each, left))
        while not wait([first], min(seconds, POLL_SECONDS)).done:
            self._waiter.stop_if_cancelled()
            seconds = time.monotonic() - started
            cores = (time.process_time() - used_before) / seconds
            if cores < BUSY_SHARE * min(worker_count(), 2) or seconds > MOST_SECONDS_ALONE:
                for _ in range(min(len(left), self._pool.max_threads)):
                    self._pool.submit(get_each)
                return
        first.result()

    def _get_each(self, left: Orders) -> None:
        with self.thread_context(), suppress(IndexError):  # none is left
            while True:
                cell, future = left.popleft()
                run_into_future(future, partial(self._try, cell))

    def _try(self, cell: Window) -> TileImage | str:
        self._waiter.stop_if_cancelled()
        self._stop_if_hopeless()
        try:
            picture = self.load_tile(cell)
        except ServiceError as error:
            if error.status == 404:
                self._has_answered = True
            elif not self._has_answered:
                self._refusals.append(error)
                self._stop_if_hopeless()
            return str(error)
        self._has_answered = True
        return picture

    def _stop_if_hopeless(self) -> None:
        """A server that is down, or refuses the key, is not asked for every cell in turn."""
        if not self._has_answered and len(self._refusals) >= MAX_INITIAL_FAILURES:
            raise ServiceError(
                f"The first {MAX_INITIAL_FAILURES} tiles all failed: {self._refusals[0]}. Check "
                "the address, its key or login, and the network.",
                self._refusals[0].status,
            )


class TiledSource(Source):
    def __init__(self, profile: Profile, cells: TileLoader, lattice: Grid, window: Window) -> None:
        """The profile's grid is `window` of `lattice`, and its blocks are the cells."""
        self.profile, self._cells, self._lattice, self._window = profile, cells, lattice, window

    def with_margin(self, margin: int) -> Source:
        """Return this source with `margin` more pixels on each side, as far as the lattice goes."""
        window = self._window.padded(margin).intersection(self._lattice.window)
        profile = replace(self.profile, grid=self._lattice.crop(window))
        return TiledSource(profile, self._cells, self._lattice, window)

    def read(self, window: Window) -> Pixels:
        return _merge_tiles(self._pictures([window]), window)

    def read_many(self, windows: Sequence[Window]) -> list[Pixels]:
        """A window that is one whole cell gets its picture as it came."""
        pictures, whole = self._pictures(windows), Window.union(windows)
        joined = cache(partial(_merge_tiles, pictures, whole))
        return [
            picture.pixels() if (picture := pictures.get(w)) else joined().crop(*w.slices_in(whole))
            for w in windows
        ]

    def _pictures(self, windows: Sequence[Window]) -> dict[Window, TileImage]:
        """Return those that came, by their place on the grid. The others are noted as gaps."""
        (row, col), side, found = self._window[:2], self.profile.block_shape[0], {}
        cells = {cell for window in windows for cell in window.shifted(row, col).cells(side)}
        for cell, picture in self._cells.load_tiles(sorted(cells)):
            if isinstance(picture, str):
                gaps.record(gaps.Gap(self._lattice.crop(cell), picture, self._cells.tolerance))
                continue
            found[cell.shifted(-row, -col)] = picture
            if (
                picture.problem
            ):  # its share is unknown, so only a policy that bears none stops the run
                tolerance = math.ceil(self._cells.tolerance)
                gaps.record(gaps.Gap(self._lattice.crop(cell), picture.problem, tolerance))
        return found


def _merge_tiles(pictures: Mapping[Window, TileImage], window: Window) -> Pixels:
    rgb, valid = np.zeros((*window.shape, 3), np.uint8), np.zeros(window.shape, bool)
    for cell, picture in pictures.items():
        part = cell.intersection(window)
        inside, there = part.slices_in(cell), part.slices_in(window)
        rgb[there] = picture.rgb[inside]
        valid[there] = True if picture.valid is None else picture.valid[inside]
    return Pixels(rgb.transpose(2, 0, 1), none_if_all_valid(valid))
