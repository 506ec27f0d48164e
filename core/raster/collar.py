"""The black or white collar of a picture that declares no NoData, as missing imagery.

A collar is one flat colour along a long stretch of the border, with all that is connected to it
in that colour. That is a fact about the file, so it is the same whichever windows are read.
"""

from __future__ import annotations

import heapq
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from ..grid import Array, Bools, Window
from .source import Pixels, Source, none_if_all_valid

BLACK, WHITE = 0, 255
CELL_SIZE = 512
# A stretch is long as a share of the mean side, and in pixels. White must be longer than black,
# because roofs and snow often saturate, and ground seldom is pure black.
MIN_RUN = {BLACK: (1 / 4, 32), WHITE: (1 / 2, 48)}
MIN_CORNER_RUN = {BLACK: (1 / 8, 24), WHITE: (1 / 2, 48)}
MIN_EXTRA_RUN_FRACTION = 1 / 8  # once a collar is certain, its other stretches may be this short
STRAY_PIXELS = 10  # so few around a probe are no reason to read the whole border
# A collar ends abruptly. Shadow and snow fade into what lies around them.
MIN_CONTRAST = {BLACK: 10, WHITE: 24}
EDGE_SAMPLES, EDGE_WIDTH = 9, 3
# JPEG blurs a collar's edge, and leaves ripples beside it.
LOSSY_FLAT, LOSSY_FILL, LOSSY_FRINGE = 2, 10, 3


class BorderRun(NamedTuple):
    """Consecutive pixels of the border, clockwise from the top left corner."""

    start: int
    length: int


class CollarMasked(Source):
    """The collar is looked for on first use. `may_be_blank` lets it fill the whole picture."""

    def __init__(self, source: Source, *, is_lossy: bool, may_be_blank: bool) -> None:
        self._source, self.profile = source, source.profile
        self._is_lossy, self._may_be_blank = is_lossy, may_be_blank
        self._lock = threading.Lock()
        self._regions: list[_Region] | None = None

    @property
    def colours(self) -> list[str]:
        return ["black" if region.colour == BLACK else "white" for region in self._found()]

    def read(self, window: Window) -> Pixels:
        whole, fringe = self.profile.grid.window, LOSSY_FRINGE * self._is_lossy
        if self._regions == []:
            return self._source.read(window)
        wider = window.padded(fringe).intersection(whole)
        values = self._source.read(wider).values
        # What is connected to the picture's border must cross the window's.
        rim, tolerance = _edge_pixels(values), LOSSY_FILL * self._is_lossy
        near = [colour for colour in MIN_RUN if _is_flat(rim, colour, tolerance).any()]
        missing = np.zeros(wider.shape, bool)
        for region in self._found(values if wider == whole else None) if near else ():
            if region.colour in near:
                with self._lock:
                    region.mark(wider, _is_flat(values, region.colour, tolerance), missing)
        rows, cols = window.slices_in(wider)
        valid = none_if_all_valid(~_dilate(missing, fringe)[rows, cols]) if near else None
        return Pixels(values[:, rows, cols], valid)

    def _found(self, values: Array | None = None) -> list[_Region]:
        """`values` are those of the whole picture, if they are at hand."""
        with self._lock:
            if self._regions is None:
                border = _Border(self._source, values, self._is_lossy)
                seeds = border.collar_pixels(may_be_blank=self._may_be_blank)
                tolerance = LOSSY_FILL * self._is_lossy
                self._regions = [
                    _Region(self._source, c, tolerance, its) for c, its in seeds.items()
                ]
            return self._regions


class _Border:
    """Decides which stretches of a picture's border are collar."""

    def __init__(self, source: Source, values: Array | None, is_lossy: bool) -> None:
        self._source, self._values, self._whole = source, values, source.profile.grid.window
        self._flat, self._fill = LOSSY_FLAT * is_lossy, LOSSY_FILL * is_lossy
        height, width = self._whole.shape
        self._side, self._length = (height + width) / 2, 2 * (height + width)
        self._corners = np.array([0, width, width + height, 2 * width + height])
        if values is None and self._whole.area <= 4 * CELL_SIZE**2:
            self._values = source.read(self._whole).values

    def collar_pixels(self, *, may_be_blank: bool) -> dict[int, Array]:
        """Return, by colour, the rows and columns of the border's pixels that are collar."""
        colours = list(MIN_RUN) if self._values is not None else self._probed()
        ring, found = self._ring() if colours else np.zeros(0), {}
        for colour in colours:
            stretches = _border_runs(_is_flat(ring, colour, self._flat))
            if not any(self._is_long(stretch, colour) for stretch in stretches):
                continue
            likely = filter(self._is_likely, stretches)
            kept = [its for its in likely if self._ends_abruptly(its, colour, may_be_blank)]
            if any(self._is_long(stretch, colour) for stretch in kept):
                found[colour] = self._places(np.concatenate([np.arange(a, a + n) for a, n in kept]))
        return found

    def _read(self, window: Window) -> Array:
        if self._values is None:
            return self._source.read(window).values
        rows, cols = window.slices_in(self._whole)
        return self._values[:, rows, cols]

    def _probed(self) -> list[int]:
        """Return the colours that could be a collar, from a few pixels that a long stretch meets.

        Reading the whole border would decode much of the file.
        """
        gap = min(share for share, _ in MIN_RUN.values()) * self._side
        rows, cols = (
            np.linspace(0, side - 1, math.ceil(side / gap) + 1).round().astype(int).tolist()
            for side in self._whole.shape
        )
        places = {*product(rows, (cols[0], cols[-1])), *product((rows[0], rows[-1]), cols)}
        found: set[int] = set()
        for place in places:
            pixel = self._read(probe := Window(row=place[0], col=place[1], height=1, width=1))
            for colour in MIN_RUN.keys() - found:
                if _is_flat(pixel, colour, self._flat).all():
                    around = self._read(probe.padded(STRAY_PIXELS).intersection(self._whole))
                    if _is_flat(_edge_pixels(around), colour, self._flat).sum() > STRAY_PIXELS:
                        found.add(colour)
        return sorted(found)

    def _ring(self) -> Array:
        """Return the border's values. Each corner is in it twice."""
        height, width = self._whole.shape
        top, bottom = (
            self._read(Window(row=row, col=0, height=1, width=width))[:, 0]
            for row in (0, height - 1)
        )
        left, right = (
            np.hstack(
                [
                    self._read(
                        Window(row=row, col=col, height=min(CELL_SIZE, height - row), width=1)
                    )[:, :, 0]
                    for row in range(0, height, CELL_SIZE)
                ]
            )
            for col in (0, width - 1)
        )
        return np.hstack([top, right, bottom[:, ::-1], left[:, ::-1]])

    def _places(self, positions: Array) -> Array:
        """Return the row, the column and the side of positions on the border."""
        height, width = self._whole.shape
        positions = positions % self._length
        side = np.searchsorted(self._corners, positions, "right") - 1
        along = positions - self._corners[side]
        rows = np.choose(side, [0, along, height - 1, height - 1 - along])
        cols = np.choose(side, [along, width - 1, width - 1 - along, 0])
        return np.column_stack([rows, cols, side])

    def _has_corner(self, stretch: BorderRun) -> bool:
        return bool(((self._corners - stretch.start) % self._length < stretch.length).any())

    def _is_long(self, stretch: BorderRun, colour: int) -> bool:
        share, pixels = (MIN_CORNER_RUN if self._has_corner(stretch) else MIN_RUN)[colour]
        return stretch.length >= max(share * self._side, pixels)

    def _is_likely(self, stretch: BorderRun) -> bool:
        is_corner = stretch.length > 2 and self._has_corner(stretch)
        return is_corner or stretch.length >= MIN_EXTRA_RUN_FRACTION * self._side

    def _ends_abruptly(self, stretch: BorderRun, colour: int, may_be_blank: bool) -> bool:
        """Walk inwards from the stretch, and look at what follows the flat colour."""
        shares = (np.arange(EDGE_SAMPLES) + 0.5) / EDGE_SAMPLES
        places = self._places(stretch.start + (shares * stretch.length).astype(int)).tolist()
        found = (self._step(row, col, side, colour) for row, col, side in places)
        steps = [step for step in found if step is not None]
        if not steps:
            return may_be_blank or stretch.length < self._length
        return bool(np.median(steps) >= MIN_CONTRAST[colour] + self._fill)

    def _step(self, row: int, col: int, side: int, colour: int) -> int | None:
        """Return how far the first pixels past the flat colour differ from it, if there are any."""
        height, width = self._whole.shape
        depth = width if side % 2 else height
        for start in range(0, depth, CELL_SIZE):
            length = min(CELL_SIZE + EDGE_WIDTH, depth - start)
            first = depth - start - length if side in (1, 2) else start
            window = (
                Window(row=row, col=first, height=1, width=length)
                if side % 2
                else Window(row=first, col=col, height=length, width=1)
            )
            line = self._read(window).reshape(-1, length)[:, :: -1 if side in (1, 2) else 1]
            distance = np.abs(line.astype(int) - colour).max(axis=0)
            if len(ends := np.flatnonzero(distance[:CELL_SIZE] > self._fill)):
                reach = EDGE_WIDTH + LOSSY_FRINGE * bool(self._fill)
                return int(distance[ends[0] : ends[0] + reach].max())
        return None


@dataclass
class _Cell:
    """The areas of flat colour that reach the edges of one square. They are numbered from 1."""

    edges: tuple[Array, ...]  # the areas along the top, right, bottom and left
    seeds: set[int]  # those that hold a pixel of the collar's stretches
    mask: Array | bool | None = None  # the collar, once it is known: packed bits, all or none


class _Region:
    """All that is connected to some pixels of the border, worked out as far as it is asked for."""

    def __init__(self, source: Source, colour: int, tolerance: int, seeds: Array) -> None:
        self._source, self.colour, self._tolerance = source, colour, tolerance
        self._seeds, self._whole = seeds[:, :2], source.profile.grid.window
        self._seed_cells = np.unique(self._seeds // CELL_SIZE, axis=0) * CELL_SIZE
        self._cells: dict[Window, _Cell] = {}
        self._known: dict[tuple[Window, int], bool] = {}

    def mark(self, window: Window, flat: Bools, missing: Bools) -> None:
        """Add the collar to `missing`. `flat` says which pixels of the window have its colour."""
        for square in window.cells(CELL_SIZE):
            cell = square.intersection(self._whole)
            part = cell.intersection(window)
            place = part.slices_in(window)
            if flat[place].any():
                mask = self._mask(cell, flat[place] if part == cell else None)
                missing[place] |= mask[part.slices_in(cell)]

    def _mask(self, window: Window, flat: Bools | None) -> Bools:
        cell = self._cells.get(window)
        if cell is None or cell.mask is None:
            areas = self._areas(window, flat)
            cell = self._cells[window]
            numbers = np.unique(np.concatenate(cell.edges)).tolist()
            is_collar = np.zeros(areas.max() + 1, bool)
            is_collar[[n for n in numbers if n and self._is_collar(window, n)]] = True
            mask = is_collar.take(areas)
            cell.mask = bool(mask[0, 0]) if mask.all() or not mask.any() else np.packbits(mask)
        if isinstance(cell.mask, bool):
            return np.full(window.shape, cell.mask)
        return np.unpackbits(cell.mask, count=window.area).reshape(window.shape).view(bool)

    def _areas(self, window: Window, flat: Bools | None = None) -> Array:
        if flat is None:
            flat = _is_flat(self._source.read(window).values, self.colour, self._tolerance)
        areas = _label_components(flat)
        if window not in self._cells:
            seeds = self._seeds - window[:2]
            rows, cols = seeds[((seeds >= 0) & (seeds < window.shape)).all(axis=1)].T
            edges = areas[0], areas[:, -1], areas[-1], areas[:, 0]
            self._cells[window] = _Cell(
                tuple(edge.copy() for edge in edges), set(areas[rows, cols].tolist())
            )
        return areas

    def _is_collar(self, window: Window, area: int) -> bool:
        """Follow the area from cell to cell, the nearest to the collar's stretches first."""
        seen, waiting, found = {(window, area)}, [(0, window, area)], False
        while waiting:
            _, cell, number = heapq.heappop(waiting)
            if (known := self._known.get((cell, number))) is not None:
                found = known
                break
            if found := number in self._cells[cell].seeds:
                break
            for other in set(self._neighbours(cell, number)) - seen:
                seen.add(other)
                distance = int(np.abs(self._seed_cells - other[0][:2]).sum(axis=1).min())
                heapq.heappush(waiting, (distance, *other))
        self._known |= dict.fromkeys(seen, found)
        return found

    def _neighbours(self, cell: Window, area: int) -> Iterator[tuple[Window, int]]:
        for side, (down, across) in enumerate(((-1, 0), (0, 1), (1, 0), (0, -1))):
            touching = self._cells[cell].edges[side] == area
            square = Window(
                row=cell.row + down * CELL_SIZE,
                col=cell.col + across * CELL_SIZE,
                height=CELL_SIZE,
                width=CELL_SIZE,
            )
            if touching.any() and (other := square.intersection(self._whole)).area:
                if other not in self._cells:
                    self._areas(other)
                facing = self._cells[other].edges[(side + 2) % 4][touching]
                yield from ((other, n) for n in np.unique(facing).tolist() if n)


def _is_flat(values: Array, colour: int, tolerance: int) -> Bools:
    """Return where all bands, which are the first axis, have the colour."""
    flat = np.ones(values.shape[1:], bool)
    for band in values:
        flat &= band <= tolerance if colour == BLACK else band >= WHITE - tolerance
    return flat


def _edge_pixels(values: Array) -> Array:
    return np.hstack([values[:, 0], values[:, -1], values[:, :, 0], values[:, :, -1]])


def _border_runs(flat: Bools) -> list[BorderRun]:
    """Return the runs of a ring."""
    if flat.all():
        return [BorderRun(0, len(flat))]
    first = int(np.argmin(flat))
    steps = np.flatnonzero(np.diff(np.roll(flat, -first), append=False)) + 1
    runs = steps.reshape(-1, 2).tolist()
    return [BorderRun((start + first) % len(flat), stop - start) for start, stop in runs]


def _label_components(flat: Bools) -> Array:
    """Number the areas whose pixels share sides, by joining the runs of neighbouring rows."""
    if flat.all():
        return np.ones(flat.shape, np.int32)
    starts = flat.copy()
    starts[:, 1:] &= ~flat[:, :-1]
    runs = np.cumsum(starts, dtype=np.int32).reshape(flat.shape) * flat
    meeting = flat[:-1] & flat[1:] & (starts[:-1] | starts[1:])
    upper, lower = runs[:-1][meeting], runs[1:][meeting]
    roots: Array = np.arange(runs.max() + 1, dtype=np.int32)
    while (apart := roots[upper] != roots[lower]).any():
        first, second = roots[upper[apart]], roots[lower[apart]]
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while ((further := roots[roots]) != roots).any():
            roots = further
    return np.asarray(roots[runs])


def _dilate(mask: Bools, margin: int) -> Bools:
    for _ in range(margin if mask.any() else 0):
        for view in (mask, mask.T):
            view[1:] |= view[:-1].copy()
            view[:-1] |= view[1:].copy()
    return mask
