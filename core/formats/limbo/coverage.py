"""The exact fraction of each pixel that a polygon covers."""

from typing import Any, NamedTuple

import numpy as np
import shapely

from ...grid import Array, Floats

MIN_COVERAGE = 1e-9  # anything smaller is rounding error from the cumulative sum


class Coverage(NamedTuple):
    """A sparse coverage image. Most objects are small, so only touched pixels are stored."""

    pixels: Array  # row * width + column
    fractions: Floats


def rings_of(shape: Any) -> list[Floats]:
    """Return closed rings: exteriors counter-clockwise on screen, and holes clockwise."""
    rings = []
    for part in shapely.get_parts(shape):
        for position, ring in enumerate(shapely.get_rings(part)):
            points = shapely.get_coordinates(ring)
            rings.append(points if ring.is_ccw == (position > 0) else points[::-1])
    return rings


def coverage(shape: Any, height: int, width: int) -> Coverage:
    """Return the coverage of a valid polygon that lies within an image, in pixel coordinates.

    Each edge segment adds its signed height to every pixel to its right, so a cumulative sum along
    each row gives the covered area.
    """
    rings = rings_of(shape)
    if not rings:
        return Coverage(np.zeros(0, np.intp), np.zeros(0))
    starts = np.concatenate([ring[:-1] for ring in rings]).clip(0, (width, height))
    ends = np.concatenate([ring[1:] for ring in rings]).clip(0, (width, height))
    corner = np.floor(starts.min(axis=0)).astype(np.intp)
    starts, ends = starts - corner, ends - corner
    cols, rows = np.floor(starts.max(axis=0)).astype(np.intp) + 2
    starts, ends = _split_at_pixel_edges(starts, ends)

    middles, heights = (starts + ends) / 2, (ends - starts)[:, 1]
    col, row = middles.astype(np.intp).T
    pixel, carry = row * cols + col, heights * (middles[:, 0] - col)
    increments = np.bincount(
        np.append(pixel, pixel + 1), np.append(heights - carry, carry), rows * cols
    )
    fractions = increments.reshape(rows, cols).cumsum(axis=1)
    row, col = np.nonzero(fractions > MIN_COVERAGE)
    return Coverage((row + corner[1]) * width + col + corner[0], fractions[row, col].clip(0, 1))


def _split_at_pixel_edges(starts: Floats, ends: Floats) -> tuple[Floats, Floats]:
    """Split line segments wherever they cross from one pixel into the next."""
    indexes, spans = np.arange(len(starts)), ends - starts
    edges, positions = [indexes, indexes], [np.zeros(len(indexes)), np.ones(len(indexes))]
    for start, end in zip(starts.T, ends.T, strict=True):
        first = np.floor(np.minimum(start, end)) + 1
        counts = (np.ceil(np.maximum(start, end)) - first).clip(0).astype(np.intp)
        edge = np.repeat(indexes, counts)
        grid_line = first[edge] + np.arange(len(edge)) - (counts.cumsum() - counts)[edge]
        edges.append(edge)
        positions.append((grid_line - start[edge]) / (end - start)[edge])
    edge, position = np.concatenate(edges), np.concatenate(positions)
    order = np.lexsort((position, edge))
    edge, position = edge[order], position[order]
    points, is_piece = starts[edge] + spans[edge] * position[:, None], edge[:-1] == edge[1:]
    return points[:-1][is_piece], points[1:][is_piece]
