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
from ..imagery import gaps
from ..imagery.source import Pixels, PixelsWithFile, Profile, Source, none_if_all
from ..workers import POLL_SECONDS, Errands, Waiter, fulfil, worker_count
from .web_settings import WebImagery

RECENT_PIXELS = 4 << 20  # neighbouring reads share the cells along their edges
TRIES_BEFORE_GIVING_UP = 16
FIRST_LOOK_SECONDS = 0.01
BUSY_SHARE = 0.45  # of two cores, which is all that the interpreter lock lets tiles use
MOST_SECONDS_ALONE = 0.5  # since the process can also be busy with other work, as QGIS is
TERMS = "Check that the provider of {} lets you save its imagery and train on it."


class Picture(NamedTuple):
    rgb: Array  # (height, width, 3)
    valid: Bools | None
    flaw: str | None = None  # why a later run may get more of it
    png: bytes | None = None  # the same pixels as a file

    @classmethod
    def of_rgba(cls, rgba: Array) -> Picture:
        valid = none_if_all(rgba[..., 3] > 0)
        return cls(rgba[..., :3] if valid is None else rgba[..., :3] * valid[..., None], valid)

    def pixels(self) -> Pixels:
        pixels = PixelsWithFile(self.rgb.transpose(2, 0, 1), self.valid)
        pixels.png = self.png
        return pixels


Orders = deque[tuple[Window, Future[Picture | str]]]


class Cells(ABC):
    """Gets the pictures, several at once, and keeps the last few."""

    def __init__(self, settings: WebImagery, waiter: Waiter) -> None:
        self.tolerance, self._waiter = settings.tolerance, waiter
        self._pool = Errands(settings.max_connections)
        self._lock = threading.Lock()
        self._recent: OrderedDict[Window, Future[Picture | str]] = OrderedDict()
        self._refusals: list[ServiceError] = []
        self._has_answered = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recent": OrderedDict()}

    @abstractmethod
    def picture(self, cell: Window) -> Picture:
        """Raise a ServiceError, whose text follows "the", if the cell has none."""

    def surroundings(self) -> AbstractContextManager[Any]:
        """What a thread sets up once for all its pictures."""
        return nullcontext()

    def settle(self, given_up: Sequence[Future[Any]]) -> None:  # noqa: B027
        """Wait for work that must not be left behind."""

    def pictures(self, cells: Sequence[Window]) -> Iterator[tuple[Window, Picture | str]]:
        """Yield each cell with its picture, or with why it has none."""
        with self._lock:
            futures = {cell: self._recent.get(cell) or Future() for cell in cells}
            left = deque(item for item in futures.items() if item[0] not in self._recent)
            self._recent.update(futures)
            while self._recent and len(self._recent) * cells[0].area > RECENT_PIXELS:
                self._recent.popitem(last=False)
        try:
            self._send_for(left)
            for cell in cells:
                yield cell, self._waiter.result_of(futures[cell])
                del futures[cell]
        except CancelledError:
            self._waiter.stop.set()  # for the pool's threads, which work for no one now
            self.settle(list(futures.values()))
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
                for _ in range(min(len(left), self._pool.most)):
                    self._pool.submit(get_each)
                return
        first.result()

    def _get_each(self, left: Orders) -> None:
        with self.surroundings(), suppress(IndexError):  # none is left
            while True:
                cell, future = left.popleft()
                fulfil(future, partial(self._try, cell))

    def _try(self, cell: Window) -> Picture | str:
        self._waiter.stop_if_cancelled()
        self._stop_if_hopeless()
        try:
            picture = self.picture(cell)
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
        if not self._has_answered and len(self._refusals) >= TRIES_BEFORE_GIVING_UP:
            raise ServiceError(
                f"The first {TRIES_BEFORE_GIVING_UP} tiles all failed: {self._refusals[0]}. Check "
                "the address, its key or login, and the network.",
                self._refusals[0].status,
            )


class CellSource(Source):
    def __init__(self, profile: Profile, cells: Cells, lattice: Grid, window: Window) -> None:
        """The profile's grid is `window` of `lattice`, and its blocks are the cells."""
        self.profile, self._cells, self._lattice, self._window = profile, cells, lattice, window

    def grown(self, margin: int) -> Source:
        """Return this source with `margin` more pixels on each side, as far as the lattice goes."""
        window = self._window.grown(margin).intersection(self._lattice.window)
        profile = replace(self.profile, grid=self._lattice.crop(window))
        return CellSource(profile, self._cells, self._lattice, window)

    def read(self, window: Window) -> Pixels:
        return _joined(self._pictures([window]), window)

    def read_each(self, windows: Sequence[Window]) -> list[Pixels]:
        """A window that is one whole cell gets its picture as it came."""
        pictures, whole = self._pictures(windows), Window.around(windows)
        joined = cache(partial(_joined, pictures, whole))
        return [
            picture.pixels() if (picture := pictures.get(w)) else joined().cut(*w.slices_in(whole))
            for w in windows
        ]

    def _pictures(self, windows: Sequence[Window]) -> dict[Window, Picture]:
        """Return those that came, by their place on the grid. The others are noted as gaps."""
        (row, col), side, found = self._window[:2], self.profile.block_shape[0], {}
        cells = {cell for window in windows for cell in window.moved(row, col).cells(side)}
        for cell, picture in self._cells.pictures(sorted(cells)):
            if isinstance(picture, str):
                gaps.note(gaps.Gap(self._lattice.crop(cell), picture, self._cells.tolerance))
                continue
            found[cell.moved(-row, -col)] = picture
            if picture.flaw:  # its share is unknown, so only a policy that bears none stops the run
                tolerance = math.ceil(self._cells.tolerance)
                gaps.note(gaps.Gap(self._lattice.crop(cell), picture.flaw, tolerance))
        return found


def _joined(pictures: Mapping[Window, Picture], window: Window) -> Pixels:
    rgb, valid = np.zeros((*window.shape, 3), np.uint8), np.zeros(window.shape, bool)
    for cell, picture in pictures.items():
        part = cell.intersection(window)
        inside, there = part.slices_in(cell), part.slices_in(window)
        rgb[there] = picture.rgb[inside]
        valid[there] = True if picture.valid is None else picture.valid[inside]
    return Pixels(rgb.transpose(2, 0, 1), none_if_all(valid))
