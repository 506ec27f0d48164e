"""Matching edges by cross-correlation.

An "edge field" holds a complex number for each pixel: its length is the edge's strength, and its
angle is twice the edge's direction, so that a dark roof and a bright one give the same. A "surface"
scores each move of one field against another. It is square, and its centre is no move at all.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import shapely

from ...grid import Array, Bools, Floats, Window
from ...labels.scanline import concat_ranges

MAX_BANDS = 4
MIN_BAND_SHARE = 0.9  # of the fullest band's pixels, so that a time stack's gaps hide no edges
# Standard deviations in pixels: how exactly edges should meet, and what counts as a mere trend.
TOLERANCE, TREND = 1, 6
PEAK_RADIUS = 6  # pixels; a score farther from the best one belongs to a rival match
BORDER = 2  # pixels; a best score this near the surface's edge may be the slope of one beyond
# How far the best score must lead its rivals: in standard deviations, and as a share of itself.
MIN_LEAD, MIN_RELATIVE_LEAD = 3, 0.3


class Peak(NamedTuple):
    """The best move on a surface."""

    col_row: Floats
    gain: float  # over not moving, in standard deviations of the surface


def image_edges(values: Array, valid: Bools) -> Array:
    """Return the edge field of (bands, height, width) values. It is 0 beside invalid pixels."""
    counts = np.count_nonzero(np.isfinite(values) & valid, axis=(1, 2))
    full = np.flatnonzero(counts >= MIN_BAND_SHARE * counts.max())
    chosen = full[np.unique(np.linspace(0, len(full) - 1, MAX_BANDS).round().astype(int))]
    with np.errstate(over="ignore"):  # a float64 NoData value becomes infinite
        bands = values[chosen].astype(np.float32)
    valid = valid & np.isfinite(bands).all(axis=0)
    field = np.zeros(valid.shape, np.complex64)
    rows = valid[:-2] & valid[1:-1] & valid[2:]
    inside = rows[:, :-2] & rows[:, 1:-1] & rows[:, 2:]
    if not inside.any():
        return field
    squares = np.zeros(inside.shape, np.complex64)
    for band in np.where(valid, bands, 0):
        gradient = _sobel(band / (np.abs(band).max() or 1)) * inside
        squares += (gradient / (np.abs(gradient).mean() or 1)) ** 2
    # Strong edges are capped, or a few cars and shadows would outvote all roofs.
    strength = np.abs(squares)
    squares /= strength + (strength[inside].mean() or 1)
    field[1:-1, 1:-1] = (squares - squares[inside].mean()) * inside
    return field


def _sobel(band: Array) -> Array:
    across, down = band[:, 2:] - band[:, :-2], band[2:] - band[:-2]
    gradient = np.empty((len(down), across.shape[1]), np.complex64)
    gradient.real = across[:-2] + 2 * across[1:-1] + across[2:]
    gradient.imag = down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
    return gradient


def outline_edges(polygons: Array, window: Window) -> Array:
    """Return the edge field of polygons in pixel coordinates. Touching ones keep their outlines."""
    centres = window.col + 0.5, window.row + 0.5, window.right - 1.5, window.bottom - 1.5
    rings = shapely.get_rings(shapely.get_parts(polygons))
    lines = shapely.get_parts(shapely.clip_by_rect(rings, *centres))
    xy, line = shapely.get_coordinates(lines, return_index=True)
    vertices = (xy - centres[:2]) @ (1, 1j)
    is_segment = (np.diff(line) == 0) & (np.diff(vertices) != 0)
    starts, vectors = vertices[:-1][is_segment], np.diff(vertices)[is_segment]
    counts = np.ceil(np.abs(vectors)).astype(int)
    steps = np.repeat(vectors / counts, counts)
    points = np.repeat(starts, counts) + (concat_ranges(0 * counts, counts) + 0.5) * steps
    return _spread(points, -(steps**2) / np.abs(steps), window)


def _spread(points: Array, values: Array, window: Window) -> Array:
    """Add each complex value to the four pixels around its point, by their nearness."""
    (right, col), (below, row) = np.modf(points.real), np.modf(points.imag)
    corners = [0, 1, window.width, window.width + 1]
    index = np.add.outer(corners, (row * window.width + col).astype(int)).ravel()
    shares = np.array([1 - below, below])[:, None] * np.array([1 - right, right])
    parts = (shares * values).ravel()
    real, imaginary = (np.bincount(index, part, window.area) for part in (parts.real, parts.imag))
    return np.asarray(real + 1j * imaginary, np.complex64).reshape(window.shape)


def correlate(moving: Array, fixed: Array) -> Floats:
    """Return the surface for two edge fields. `moving` is larger, by the reach on every side."""
    side = len(moving) - len(fixed) + 1
    spectrum = np.fft.fft2(moving) * np.fft.fft2(fixed, moving.shape).conj()
    scores = np.fft.ifft(np.fft.ifft(spectrum)[:, :side], axis=0)[:side]
    return np.asarray(scores.real[::-1, ::-1], float)


def find_peak(surface: Floats) -> Peak | None:
    """Return the best move, to a fraction of a pixel, if it stands out from all others."""
    scores = _blur(surface, TOLERANCE) - _blur(surface, TREND)
    row, col = divmod(int(scores.argmax()), len(scores))
    if min(row, col) < BORDER or max(row, col) >= len(scores) - BORDER:
        return None
    rows, cols = np.ogrid[: len(scores), : len(scores)]
    rivals = scores[np.hypot(rows - row, cols - col) > PEAK_RADIUS]
    best, deviation, reach = scores[row, col], rivals.std(), len(scores) // 2
    if best - rivals.max() <= max(MIN_LEAD * deviation, MIN_RELATIVE_LEAD * best):
        return None
    fraction = _vertex(*scores[row, col - 1 : col + 2]), _vertex(*scores[row - 1 : row + 2, col])
    gain = (best - scores[reach, reach]) / deviation
    return Peak(np.add((col - reach, row - reach), fraction), float(gain))


def _blur(surface: Floats, deviation: float) -> Floats:
    index = np.arange(len(surface))
    weights = np.exp(-0.5 * ((index[:, None] - index) / deviation) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    return np.asarray(weights @ surface @ weights.T)


def _vertex(before: float, top: float, after: float) -> float:
    """Return the offset from `top` of the highest point of a parabola through three scores."""
    return (before - after) / (2 * (before - 2 * top + after) or 1)


def resample(surface: Floats, to_source: Array, side: int) -> Floats:
    """Return a surface for another pixel grid, whose moves the matrix `to_source` converts."""
    moves = np.mgrid[:side, :side][::-1] - side // 2
    cols, rows = np.tensordot(to_source, moves, 1) + len(surface) // 2
    (right, col), (below, row) = (np.modf(x.clip(0, len(surface) - 1)) for x in (cols, rows))
    padded, row, col = np.pad(surface, (0, 1)), row.astype(int), col.astype(int)
    upper, lower = (
        padded[r, col] * (1 - right) + padded[r, col + 1] * right for r in (row, row + 1)
    )
    return np.asarray(upper * (1 - below) + lower * below)
