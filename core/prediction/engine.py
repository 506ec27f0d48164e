"""Running a decoder over the blocks of all scenes, on threads or on a Dask cluster."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np
import shapely

from ..errors import InputError, error_subject
from ..grid import Array, Window
from ..host import Host
from ..parallel.executor import open_executor
from ..parallel.progress import Progress
from ..parallel.threads import parallel_map
from ..raster.sampling import spread_order
from .channels import ChannelReader
from .checkpoint import Checkpoint
from .decoder import TILE, Decoder, Results
from .imagery import Scene
from .windows import CHUNK_SIDE, Batch, Block, Tiling, WindowReader

BLOCK_STRIDES = 32  # the side of a block. The windows on its border run for its neighbour too.
MIN_BLOCK_WINDOWS, MAX_BLOCK_BYTES = 4, 192 << 20
SAMPLED_WINDOWS, SAMPLES_PER_BLOCK = 4, 16


@dataclass(frozen=True)
class Engine:
    """What all blocks share."""

    scenes: list[Scene]
    channels: ChannelReader
    decoder: Decoder

    @cached_property
    def tilings(self) -> list[Tiling]:
        size, overlap = self.decoder.size, self.decoder.options.overlap
        return [Tiling.of(scene, size, overlap) for scene in self.scenes]

    @property
    def block_side(self) -> int:
        """The side of a block, which shrinks if many bands or classes need much memory."""
        size = self.decoder.size
        column_bytes = self.decoder.column_bytes() + self.channels.pixel_bytes * (size + CHUNK_SIDE)
        side = min(BLOCK_STRIDES * self.tilings[0].stride, MAX_BLOCK_BYTES // column_bytes)
        return math.ceil(max(side, MIN_BLOCK_WINDOWS * size) / TILE) * TILE

    def blocks(self) -> list[list[Block]]:
        """Return the blocks of each scene that touch its area."""
        side, by_scene = self.block_side, []
        for index, scene in enumerate(self.scenes):
            extent = scene.grid.window
            windows = [block.intersection(extent) for block in extent.blocks(side)]
            if scene.area is not None:
                # A window that starts in a block can reach the area beyond it.
                reach = [window.padded(self.decoder.size) for window in windows]
                boxes = [shapely.box(w.col, w.row, w.right, w.bottom) for w in reach]
                touching = shapely.STRtree(scene.area).query(boxes, "intersects")[0]
                windows = [windows[n] for n in np.unique(touching).tolist()]
            by_scene.append([Block(index, window) for window in windows])
        return by_scene

    def sample(self, host: Host) -> Array:
        """Return the images of a few windows that have imagery, or raise if there is none."""
        count = min(SAMPLED_WINDOWS, self.decoder.options.batch_size)
        batches = self._windows_with_imagery(host)
        if not (images := [batch.images for batch in islice(batches, count)]):
            with error_subject("region"):
                raise InputError("The area holds no imagery: all its pixels are missing.")
        return np.concatenate(images)

    def _windows_with_imagery(self, host: Host) -> Iterator[Batch]:
        """Yield windows one by one: a few spread over the blocks, or else any that there are."""
        blocks, is_found = list(chain(*self.blocks())), False
        for limit in (SAMPLES_PER_BLOCK, None):
            for index in () if is_found else spread_order(len(blocks)).tolist():
                scene, part = blocks[index]
                windows = list(chain(*self.tilings[scene].starting_in(part)))
                for number in spread_order(len(windows))[:limit].tolist():
                    host.stop_if_cancelled()
                    window, never = windows[number], threading.Event()
                    for batch in self.reader(scene, window, never).batches([window], 1):
                        is_found = True
                        yield batch

    def reader(
        self,
        scene: int,
        extent: Window,
        stop: threading.Event,
        count: Callable[[int], None] = lambda _: None,
    ) -> WindowReader:
        margin = self.decoder.model.margin
        return WindowReader(self.scenes[scene], self.channels, extent, margin, stop, count)

    def run(self, saved: Checkpoint, host: Host) -> Results:
        """Predict what the checkpoint lacks."""
        blocks = self.blocks()
        sizes = {block: self._window_count(block, saved, host) for block in chain(*blocks)}
        pending = [block for block, size in sizes.items() if size]
        watcher = _ProgressWatcher(host, sum(sizes.values()))
        with open_executor(self, host, saved.folder) as executor:

            def run_block(block: Block, stop: threading.Event) -> None:
                if executor.slots:  # a cluster's workers cannot report single windows
                    executor.run(_predict_block, (block, saved), stop)
                    watcher.count(sizes[block])
                else:
                    _predict_block(self, (block, saved), stop, watcher.count)

            deque(parallel_map(run_block, pending, watcher, executor.slots, ordered=False), 0)
        watcher.show()
        return Results(self.scenes, self.tilings, blocks, self.block_side, saved)

    def _window_count(self, block: Block, saved: Checkpoint, host: Host) -> int:
        host.stop_if_cancelled()
        return sum(map(len, self.decoder.pending_rows(block, self.tilings[block.scene], saved)))


def _predict_block(
    engine: Engine,
    task: tuple[Block, Checkpoint],
    stop: threading.Event,
    count: Callable[[int], None] = lambda _: None,
) -> None:
    block, saved = task
    decoder, tiling = engine.decoder, engine.tilings[block.scene]
    extent = Window.union(list(chain(*decoder.pending_rows(block, tiling, saved))))
    reader = engine.reader(block.scene, extent, stop, count)
    read = partial(reader.batches, batch_size=decoder.options.batch_size)
    decoder.predict_block(block, tiling, read, saved)


class _ProgressWatcher(Host):
    """Shows the windows that all threads have counted, whenever the job's own thread polls it."""

    def __init__(self, host: Host, total: int) -> None:
        self._host, self._progress = host, Progress(host, total, "windows")
        self._counts: deque[int] = deque()

    def count(self, windows: int) -> None:
        self._counts.append(windows)

    def show(self) -> None:
        if counted := sum(self._counts.popleft() for _ in range(len(self._counts))):
            self._progress.advance(counted)

    def is_cancelled(self) -> bool:
        self.show()
        return self._host.is_cancelled()
