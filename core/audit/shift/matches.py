"""Matching each sampled tile: labels against its imagery, and one date against the other."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import shapely

from ...grid import Array, Floats, Grid, Window
from ...host import Host
from ...review.label_snapshot import LabelSnapshot
from ...vector.shift import GroundShift
from .correlation import correlate, image_edges, outline_edges
from .tiles import Tile, TileSampler

REACH_METRES = 6
MIN_REACH, MAX_REACH, REACH_STEP = 64, 128, 32  # pixels; the step keeps the FFT's size smooth


class Match(NamedTuple):
    """How well one tile's edges meet after each move."""

    surface: Floats
    to_metres: Floats  # the matrix from a move in pixels to one east and north
    window: Window
    patches: list[int]
    edge_length: float  # in pixels, of the label outlines on the tile's imagery


def match_labels(
    sampler: TileSampler, labels: LabelSnapshot, sources: list[str], count: int, host: Host
) -> Iterator[Match]:
    """Match the outlines of labels against the edges of the named imagery `sources`."""
    grid, shapes = labels.grid, labels.shapes[labels.is_label & labels.is_in_area]
    tree = shapely.STRtree(shapes)
    windows = sampler.choose(count, grid.to_pixels(shapely.get_coordinates(shapes)))
    for tile, to_metres in _read_tiles(sampler, windows, grid, host):
        window = tile.window
        padded = window.padded(_reach(to_metres))
        near = shapes[tree.query(shapely.box(*grid.crop(padded).bounds))]
        outlines = outline_edges(shapely.transform(near, grid.to_pixels), padded)
        length = float(np.abs(outlines[window.slices_in(padded)][tile.valid]).sum())
        edges = np.sum([_edges(tile, name) for name in sources], axis=0)
        yield Match(correlate(outlines, edges), to_metres, window, tile.patches, length)


def match_dates(sampler: TileSampler, grid: Grid, count: int, host: Host) -> Iterator[Match]:
    """Match the edges of the imagery after against those of the imagery before."""
    for tile, to_metres in _read_tiles(sampler, sampler.choose(count), grid, host):
        before, after = (_edges(tile, name) for name in tile.images)
        surface = correlate(np.pad(after, _reach(to_metres)), before)
        yield Match(surface, to_metres, tile.window, tile.patches, math.inf)


def _edges(tile: Tile, source: str) -> Array:
    return image_edges(tile.images[source], tile.valid)


def _read_tiles(
    sampler: TileSampler, windows: list[Window], grid: Grid, host: Host
) -> Iterator[tuple[Tile, Floats]]:
    """Yield the tiles that have imagery and lie on the Earth, each with its `Match.to_metres`."""
    ground = GroundShift(grid)
    for window in windows:
        host.stop_if_cancelled()
        part = window.intersection(grid.window)
        to_metres = ground.metres_per_pixel(
            np.add((part.col, part.row), (part.right, part.bottom)) / 2
        )
        is_located = np.isfinite(to_metres).all() and pixel_side(to_metres) > 0
        if is_located and (tile := sampler.read(window)).patches:
            yield tile, to_metres


def pixel_side(to_metres: Floats) -> float:
    """Return the side of a square as large as a pixel."""
    return math.sqrt(abs(np.linalg.det(to_metres)))


def _reach(to_metres: Floats) -> int:
    steps = math.ceil(REACH_METRES / pixel_side(to_metres) / REACH_STEP)
    return min(max(steps * REACH_STEP, MIN_REACH), MAX_REACH)
