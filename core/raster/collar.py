"""Detect and mask the black or white collar of an 8-bit image that declares no NoData.

A collar is a long run of flat (uniformly black or white) pixels on the image border, plus all
pixels of that colour that are connected to it. It is a property of the whole file, so the mask
does not depend on which windows are read.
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
TILE_SIZE = 512
# The minimum length of a run: as a fraction of the mean of width and height, and in pixels. White
# needs a longer run, because roofs and snow often saturate while ground is seldom pure black.
MIN_RUN = {BLACK: (1 / 4, 32), WHITE: (1 / 2, 48)}
MIN_CORNER_RUN = {BLACK: (1 / 8, 24), WHITE: (1 / 2, 48)}
MIN_EXTRA_RUN_FRACTION = 1 / 8  # of the mean side: the minimum for a collar's additional runs
STRAY_PIXELS = 10  # this few black or white pixels around a probe are noise, not a collar
# A collar ends abruptly. Shadow and snow fade into their surroundings.
MIN_CONTRAST = {BLACK: 10, WHITE: 24}
EDGE_SAMPLES, EDGE_WIDTH = 9, 3  # contrast is measured at 9 points of a run, over 3 pixels
RIGHT, BOTTOM, LEFT = 1, 2, 3  # the sides of an image, clockwise from the top


class Tolerance(NamedTuple):
    """How closely pixels must match the collar's colour."""

    border: int  # how far a value on the image border may be from the collar's colour
    fill: int  # the same, for the pixels connected to it
    fringe: int  # the width of the margin that is masked along with the collar


EXACT = Tolerance(0, 0, 0)
LOSSY = Tolerance(2, 10, 3)  # JPEG blurs a collar's edge, and leaves ringing beside it


class BorderRun(NamedTuple):
    """Consecutive pixels of the image border, counted clockwise from the top left corner."""

    start: int
    length: int


class CollarMasked(Source):
    """A source with its collar masked as invalid. The collar is detected on first use.

    With `may_be_blank`, the collar may cover the whole image, as in an empty tile of a mosaic.
    """

    def __init__(self, source: Source, *, is_lossy: bool, may_be_blank: bool) -> None:
        self._source, self.profile, self._may_be_blank = source, source.profile, may_be_blank
        self._tolerance = LOSSY if is_lossy else EXACT
        self._lock = threading.Lock()
        self._regions: list[_CollarRegion] | None = None

    @property
    def colours(self) -> list[str]:
        return ["black" if region.colour == BLACK else "white" for region in self._collar_regions()]

    def read(self, window: Window) -> Pixels:
        if self._regions == []:
            return self._source.read(window)
        extent, (_, tolerance, fringe) = self.profile.grid.window, self._tolerance
        padded = window.padded(fringe).intersection(extent)
        values = self._source.read(padded).values
        # Anything connected to the image border must also cross the window's edge.
        edge = _edge_pixels(values)
        edge_colours = [colour for colour in MIN_RUN if is_flat(edge, colour, tolerance).any()]
        rows, cols = window.slices_in(padded)
        if not edge_colours:
            return Pixels(values[:, rows, cols], None)
        missing = np.zeros(padded.shape, bool)
        for region in self._collar_regions(values if padded == extent else None):
            if region.colour in edge_colours:
                with self._lock:
                    region.mark(padded, is_flat(values, region.colour, tolerance), missing)
        valid = ~dilate(missing, fringe)[rows, cols]
        return Pixels(values[:, rows, cols], none_if_all_valid(valid))

    def _collar_regions(self, values: Array | None = None) -> list[_CollarRegion]:
        """Return one region per collar colour. `values` is the whole image, if already read."""
        with self._lock:
            if self._regions is None:
                border = _Border(self._source, values, self._tolerance)
                self._regions = [
                    _CollarRegion(self._source, colour, self._tolerance.fill, seeds)
                    for colour, seeds in border.collar_pixels(self._may_be_blank).items()
                ]
            return self._regions


class _Border:
    """Finds the runs of an image border that belong to a collar."""

    def __init__(self, source: Source, values: Array | None, tolerance: Tolerance) -> None:
        self._source, self._values, self._extent = source, values, source.profile.grid.window
        self._tolerance = tolerance
        height, width = self._extent.shape
        self._mean_side, self._perimeter = (height + width) / 2, 2 * (height + width)
        self._corners = np.array([0, width, width + height, 2 * width + height])
        if values is None and self._extent.area <= 4 * TILE_SIZE**2:
            self._values = source.read(self._extent).values

    def collar_pixels(self, may_be_blank: bool) -> dict[int, Array]:
        """Return, by colour, the rows and columns of the border pixels that are collar."""
        colours = list(MIN_RUN) if self._values is not None else self._probe_colours()
        if not colours:
            return {}
        border, pixels = self._border_values(), {}
        for colour in colours:
            runs = _border_runs(is_flat(border, colour, self._tolerance.border))
            if not any(self._is_long(run, colour) for run in runs):
                continue
            candidates = filter(self._is_candidate, runs)
            sharp = [run for run in candidates if self._ends_abruptly(run, colour, may_be_blank)]
            if any(self._is_long(run, colour) for run in sharp):
                pixels[colour] = self._border_coordinates(
                    np.concatenate([np.arange(start, start + length) for start, length in sharp])
                )
        return pixels

    def _read(self, window: Window) -> Array:
        if self._values is None:
            return self._source.read(window).values
        rows, cols = window.slices_in(self._extent)
        return self._values[:, rows, cols]

    def _probe_colours(self) -> list[int]:
        """Return the colours that could form a collar, from a few probes along the border.

        The probes are spaced so that any long run hits one. Reading the whole border would decode
        much of the file.
        """
        spacing = min(fraction for fraction, _ in MIN_RUN.values()) * self._mean_side
        rows, cols = (
            np.linspace(0, side - 1, math.ceil(side / spacing) + 1).round().astype(int).tolist()
            for side in self._extent.shape
        )
        positions = {*product(rows, (cols[0], cols[-1])), *product((rows[0], rows[-1]), cols)}
        colours, tolerance = set[int](), self._tolerance.border
        for row, col in positions:
            probe = Window(row=row, col=col, height=1, width=1)
            pixel = self._read(probe)
            for colour in MIN_RUN.keys() - colours:
                if is_flat(pixel, colour, tolerance).all():
                    nearby = self._read(probe.padded(STRAY_PIXELS).intersection(self._extent))
                    if is_flat(_edge_pixels(nearby), colour, tolerance).sum() > STRAY_PIXELS:
                        colours.add(colour)
        return sorted(colours)

    def _border_values(self) -> Array:
        """Return the values along the border, clockwise. Each corner appears twice."""
        height, width = self._extent.shape
        top, bottom = (
            self._read(Window(row=row, col=0, height=1, width=width))[:, 0]
            for row in (0, height - 1)
        )
        left, right = self._read_column(0), self._read_column(width - 1)
        return np.hstack([top, right, bottom[:, ::-1], left[:, ::-1]])

    def _read_column(self, col: int) -> Array:
        """Read one column in pieces, so that GDAL's cache never holds all of its blocks."""
        height = self._extent.height
        pieces = (
            Window(row=row, col=col, height=min(TILE_SIZE, height - row), width=1)
            for row in range(0, height, TILE_SIZE)
        )
        return np.hstack([self._read(piece)[:, :, 0] for piece in pieces])

    def _border_coordinates(self, positions: Array) -> Array:
        """Return the row, column and side (0 to 3, from the top) of positions along the border."""
        height, width = self._extent.shape
        positions = positions % self._perimeter
        side = np.searchsorted(self._corners, positions, "right") - 1
        offset = positions - self._corners[side]
        rows = np.choose(side, [0, offset, height - 1, height - 1 - offset])
        cols = np.choose(side, [offset, width - 1, width - 1 - offset, 0])
        return np.column_stack([rows, cols, side])

    def _has_corner(self, run: BorderRun) -> bool:
        return bool(((self._corners - run.start) % self._perimeter < run.length).any())

    def _is_long(self, run: BorderRun, colour: int) -> bool:
        fraction, pixels = (MIN_CORNER_RUN if self._has_corner(run) else MIN_RUN)[colour]
        return run.length >= max(fraction * self._mean_side, pixels)

    def _is_candidate(self, run: BorderRun) -> bool:
        is_corner = run.length > 2 and self._has_corner(run)
        return is_corner or run.length >= MIN_EXTRA_RUN_FRACTION * self._mean_side

    def _ends_abruptly(self, run: BorderRun, colour: int, may_be_blank: bool) -> bool:
        """Return whether the flat colour ends in a sharp edge, going inwards from the run."""
        fractions = (np.arange(EDGE_SAMPLES) + 0.5) / EDGE_SAMPLES
        starts = self._border_coordinates(run.start + (fractions * run.length).astype(int)).tolist()
        samples = (self._edge_contrast(row, col, side, colour) for row, col, side in starts)
        contrasts = [contrast for contrast in samples if contrast is not None]
        if not contrasts:
            return may_be_blank or run.length < self._perimeter
        return bool(np.median(contrasts) >= MIN_CONTRAST[colour] + self._tolerance.fill)

    def _edge_contrast(self, row: int, col: int, side: int, colour: int) -> int | None:
        """Return the contrast where the flat colour ends, going inwards; None if it never ends."""
        height, width = self._extent.shape
        is_horizontal, is_reversed = side in (LEFT, RIGHT), side in (RIGHT, BOTTOM)
        depth = width if is_horizontal else height
        for start in range(0, depth, TILE_SIZE):
            length = min(TILE_SIZE + EDGE_WIDTH, depth - start)
            first = depth - start - length if is_reversed else start
            window = (
                Window(row=row, col=first, height=1, width=length)
                if is_horizontal
                else Window(row=first, col=col, height=length, width=1)
            )
            line = self._read(window).reshape(-1, length)[:, :: -1 if is_reversed else 1]
            difference = np.abs(line.astype(int) - colour).max(axis=0)
            ends = np.flatnonzero(difference[:TILE_SIZE] > self._tolerance.fill)
            if len(ends):
                edge_width = EDGE_WIDTH + self._tolerance.fringe
                return int(difference[ends[0] : ends[0] + edge_width].max())
        return None


@dataclass
class _Tile:
    """The flat-coloured components that touch the edges of one tile, labelled from 1."""

    edges: tuple[Array, ...]  # the labels along the top, right, bottom and left
    seeds: set[int]  # the components that contain a border pixel of the collar
    mask: Array | bool | None = None  # the collar, once known: packed bits, or a bool if uniform


class _CollarRegion:
    """The pixels connected to seeds on the border, computed lazily tile by tile."""

    def __init__(self, source: Source, colour: int, tolerance: int, seeds: Array) -> None:
        self._source, self.colour, self._tolerance = source, colour, tolerance
        self._seeds, self._extent = seeds[:, :2], source.profile.grid.window
        self._seed_tiles = np.unique(self._seeds // TILE_SIZE, axis=0) * TILE_SIZE
        self._tiles: dict[Window, _Tile] = {}
        self._connected: dict[tuple[Window, int], bool] = {}

    def mark(self, window: Window, flat: Bools, missing: Bools) -> None:
        """Add the collar to `missing`. `flat` says which pixels of the window have its colour."""
        for square in window.blocks(TILE_SIZE):
            tile = square.intersection(self._extent)
            part = tile.intersection(window)
            slices = part.slices_in(window)
            if flat[slices].any():
                mask = self._tile_mask(tile, flat[slices] if part == tile else None)
                missing[slices] |= mask[part.slices_in(tile)]

    def _tile_mask(self, window: Window, flat: Bools | None) -> Bools:
        tile = self._tiles.get(window)
        if tile is None or tile.mask is None:
            components = self._label_tile(window, flat)
            tile = self._tiles[window]
            labels = np.unique(np.concatenate(tile.edges)).tolist()
            is_collar = np.zeros(components.max() + 1, bool)
            is_collar[[n for n in labels if n and self._is_collar(window, n)]] = True
            mask = is_collar.take(components)
            tile.mask = bool(mask[0, 0]) if mask.all() or not mask.any() else np.packbits(mask)
        if isinstance(tile.mask, bool):
            return np.full(window.shape, tile.mask)
        return np.unpackbits(tile.mask, count=window.area).reshape(window.shape).view(bool)

    def _label_tile(self, window: Window, flat: Bools | None = None) -> Array:
        """Label a tile's flat components, and record its edges and seeds on the first call."""
        if flat is None:
            flat = is_flat(self._source.read(window).values, self.colour, self._tolerance)
        components = label_components(flat)
        if window not in self._tiles:
            seeds = self._seeds - (window.row, window.col)
            rows, cols = seeds[((seeds >= 0) & (seeds < window.shape)).all(axis=1)].T
            edges = components[0], components[:, -1], components[-1], components[:, 0]
            self._tiles[window] = _Tile(
                tuple(edge.copy() for edge in edges), set(components[rows, cols].tolist())
            )
        return components

    def _is_collar(self, window: Window, component: int) -> bool:
        """Return whether a component is connected to a seed, searching towards the seeds first."""
        seen, queue, is_connected = {(window, component)}, [(0, window, component)], False
        while queue:
            _, tile, label = heapq.heappop(queue)
            if (tile, label) in self._connected or label in self._tiles[tile].seeds:
                is_connected = self._connected.get((tile, label), True)
                break
            for other, other_label in set(self._neighbours(tile, label)) - seen:
                seen.add((other, other_label))
                distance = int(np.abs(self._seed_tiles - (other.row, other.col)).sum(axis=1).min())
                heapq.heappush(queue, (distance, other, other_label))
        self._connected |= dict.fromkeys(seen, is_connected)
        return is_connected

    def _neighbours(self, tile: Window, component: int) -> Iterator[tuple[Window, int]]:
        for side, (down, across) in enumerate(((-1, 0), (0, 1), (1, 0), (0, -1))):
            touching = self._tiles[tile].edges[side] == component
            square = tile._replace(height=TILE_SIZE, width=TILE_SIZE)
            other = square.shifted(down * TILE_SIZE, across * TILE_SIZE).intersection(self._extent)
            if other.area and touching.any():
                if other not in self._tiles:
                    self._label_tile(other)
                facing = self._tiles[other].edges[(side + 2) % 4][touching]
                yield from ((other, n) for n in np.unique(facing).tolist() if n)


def is_flat(values: Array, colour: int, tolerance: int) -> Bools:
    """Return where all bands (the first axis) are within `tolerance` of the colour."""
    flat = np.ones(values.shape[1:], bool)
    for band in values:
        flat &= band <= tolerance if colour == BLACK else band >= WHITE - tolerance
    return flat


def _edge_pixels(values: Array) -> Array:
    return np.hstack([values[:, 0], values[:, -1], values[:, :, 0], values[:, :, -1]])


def _border_runs(flat: Bools) -> list[BorderRun]:
    """Return the runs of True in a circular array."""
    if flat.all():
        return [BorderRun(0, len(flat))]
    first = int(np.argmin(flat))
    steps = np.flatnonzero(np.diff(np.roll(flat, -first), append=False)) + 1
    runs = steps.reshape(-1, 2).tolist()
    return [BorderRun((start + first) % len(flat), stop - start) for start, stop in runs]


def label_components(flat: Bools) -> Array:
    """Label the 4-connected components from 1, by union-find over the runs of adjacent rows."""
    if flat.all():
        return np.ones(flat.shape, np.int32)
    starts = flat.copy()
    starts[:, 1:] &= ~flat[:, :-1]
    runs = np.cumsum(starts, dtype=np.int32).reshape(flat.shape) * flat
    touching = flat[:-1] & flat[1:] & (starts[:-1] | starts[1:])
    upper, lower = runs[:-1][touching], runs[1:][touching]
    roots: Array = np.arange(runs.max() + 1, dtype=np.int32)
    while (unmerged := roots[upper] != roots[lower]).any():
        first, second = roots[upper[unmerged]], roots[lower[unmerged]]
        np.minimum.at(roots, np.maximum(first, second), np.minimum(first, second))
        while ((next_roots := roots[roots]) != roots).any():
            roots = next_roots
    return np.asarray(roots[runs])


def dilate(mask: Bools, margin: int) -> Bools:
    """Grow a mask by `margin` pixels in all eight directions, in place, and return it."""
    for _ in range(margin if mask.any() else 0):
        for view in (mask, mask.T):
            view[1:] |= view[:-1].copy()
            view[:-1] |= view[1:].copy()
    return mask
