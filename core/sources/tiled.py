"""Imagery that is loaded as square RGB tiles, any of which can fail: XYZ and rendered layers."""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from ..errors import CancelledError, ServiceError
from ..grid import Array, Bools, Grid, Window
from ..parallel.threads import DaemonPool, Waiter, run_into_future
from ..raster import gaps
from ..raster.source import Pixels, PixelsWithPng, Profile, Source, none_if_all_valid
from .base import WebImagery

CACHE_PIXELS = 4 << 20  # neighbouring reads share the tiles along their edges
MAX_INITIAL_FAILURES = 16  # give up after this many if no tile has loaded yet
TERMS_WARNING = "Check that the provider of {} lets you save its imagery and train on it."


class TileImage(NamedTuple):
    rgb: Array  # (height, width, 3)
    valid: Bools | None
    problem: str | None = None  # why it may be incomplete, so that a later run loads it again
    png: bytes | None = None  # the PNG that it was decoded from, if that can be reused

    @classmethod
    def from_rgba(cls, rgba: Array) -> TileImage:
        valid = none_if_all_valid(rgba[..., 3] > 0)
        return cls(rgba[..., :3] if valid is None else rgba[..., :3] * valid[..., None], valid)

    def pixels(self) -> Pixels:
        pixels = PixelsWithPng(self.rgb.transpose(2, 0, 1), self.valid)
        pixels.png = self.png
        return pixels


class TileFailure(NamedTuple):
    problem: str
    status: int | None  # the HTTP status code, if the server responded


TileResult = TileImage | TileFailure


class TileLoader(ABC):
    """Loads up to `max_connections` tiles at once, and caches the most recent ones."""

    def __init__(self, settings: WebImagery, waiter: Waiter) -> None:
        self.tolerance, self._waiter = settings.tolerance, waiter
        self._pool = DaemonPool(settings.max_connections)
        self._lock = threading.Lock()
        self._cache: OrderedDict[Window, Future[TileResult]] = OrderedDict()
        self._initial_failures: list[ServiceError] = []
        self._has_responded = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": OrderedDict()}

    @abstractmethod
    def load_tile(self, tile: Window) -> TileImage:
        """Load one tile, or raise a ServiceError. Callers put "The " before its message."""

    def thread_context(self) -> AbstractContextManager[Any]:
        """Return a context that a thread enters once for a whole series of tiles."""
        return nullcontext()

    def wait_for_abandoned(self, futures: Sequence[Future[Any]]) -> None:  # noqa: B027
        """After a cancel, wait for the tiles that must not keep loading in the background."""

    def load_tiles(self, tiles: Sequence[Window]) -> Iterator[tuple[Window, TileResult]]:
        """Yield each tile's window and its result, in order."""
        with self._lock:
            futures = {tile: self._cache.get(tile) or Future() for tile in tiles}
            queue = deque((t, future) for t, future in futures.items() if t not in self._cache)
            self._cache.update(futures)
            while self._cache and len(self._cache) * tiles[0].area > CACHE_PIXELS:
                self._cache.popitem(last=False)
        for _ in range(min(len(queue), self._pool.max_threads)):
            self._pool.submit(partial(self._load_queue, queue))
        try:
            for tile in tiles:
                yield tile, self._waiter.wait_for(futures[tile])
                del futures[tile]
        except CancelledError:
            self._waiter.stop.set()  # so that the pool's threads stop too
            self.wait_for_abandoned(list(futures.values()))
            raise

    def _load_queue(self, queue: deque[tuple[Window, Future[TileResult]]]) -> None:
        with self.thread_context(), suppress(IndexError):  # the queue is empty
            while True:
                tile, future = queue.popleft()
                run_into_future(future, partial(self._try_to_load, tile))

    def _try_to_load(self, tile: Window) -> TileResult:
        self._waiter.stop_if_cancelled()
        self._stop_if_server_is_unusable()
        try:
            image = self.load_tile(tile)
        except ServiceError as error:
            if error.status == 404:
                self._has_responded = True
            elif not self._has_responded:
                self._initial_failures.append(error)
                self._stop_if_server_is_unusable()
            return TileFailure(str(error), error.status)
        self._has_responded = True
        return image

    def _stop_if_server_is_unusable(self) -> None:
        """Raise, rather than request every tile from a server that is down or rejects the key."""
        if not self._has_responded and len(self._initial_failures) >= MAX_INITIAL_FAILURES:
            first = self._initial_failures[0]
            raise ServiceError(
                f"The first {MAX_INITIAL_FAILURES} tiles all failed: {first}. Check the URL, its "
                "key or login, and the network.",
                first.status,
            )


class TiledSource(Source):
    """A window of `tile_grid`, which is divided into tiles of the profile's block shape."""

    def __init__(
        self, profile: Profile, loader: TileLoader, tile_grid: Grid, window: Window
    ) -> None:
        self.profile, self._loader = profile, loader
        self._tile_grid, self._window = tile_grid, window

    def with_margin(self, margin: int) -> Source:
        window = self._window.padded(margin).intersection(self._tile_grid.window)
        profile = replace(self.profile, grid=self._tile_grid.crop(window))
        return TiledSource(profile, self._loader, self._tile_grid, window)

    def read(self, window: Window) -> Pixels:
        return _merge_tiles(self._load([window]), window)

    def read_many(self, windows: Sequence[Window]) -> list[Pixels]:
        """Read several windows. One that is exactly a tile keeps that tile's PNG file."""
        images, union = self._load(windows), Window.union(windows)
        merged = cache(partial(_merge_tiles, images, union))
        return [
            images[w].pixels() if w in images else merged().crop(*w.slices_in(union))
            for w in windows
        ]

    def _load(self, windows: Sequence[Window]) -> dict[Window, TileImage]:
        """Load the tiles under the windows, keyed by tile window.

        Failed tiles are recorded as gaps, which a later run loads again.
        """
        row, col, tile_size = self._window.row, self._window.col, self.profile.block_shape[0]
        tiles = {tile for window in windows for tile in window.shifted(row, col).blocks(tile_size)}
        images, tolerance = {}, self._loader.tolerance
        for tile, result in self._loader.load_tiles(sorted(tiles)):
            if isinstance(result, TileFailure):
                grid = self._tile_grid.crop(tile)
                gaps.record(gaps.Gap(grid, result.problem, tolerance, result.status))
                continue
            images[tile.shifted(-row, -col)] = result
            if result.problem:
                # How much of it is missing is unknown, so only a tolerance of 0 stops the run.
                gap = gaps.Gap(self._tile_grid.crop(tile), result.problem, math.ceil(tolerance))
                gaps.record(gap)
        return images


def _merge_tiles(images: Mapping[Window, TileImage], window: Window) -> Pixels:
    rgb, valid = np.zeros((*window.shape, 3), np.uint8), np.zeros(window.shape, bool)
    for tile, image in images.items():
        part = tile.intersection(window)
        in_tile, in_window = part.slices_in(tile), part.slices_in(window)
        rgb[in_window] = image.rgb[in_tile]
        valid[in_window] = True if image.valid is None else image.valid[in_tile]
    return Pixels(rgb.transpose(2, 0, 1), none_if_all_valid(valid))
