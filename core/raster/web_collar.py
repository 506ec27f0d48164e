"""Detect the white or black fill that a JPEG map service draws outside its coverage.

Images are RGBA arrays, bands last.
"""

import numpy as np

from ..grid import Array, Bools

COLOURS = (255, 0)
CONTEXT_SCALE = 4  # the context image covers this many times the side of the image
FLAT_TOLERANCE, RINGING_TOLERANCE = 2, 40  # JPEG's error inside a flat colour, and near an edge
JPEG_BLOCK, RINGING_REACH = 8, 16  # pixels
MIN_RUN_PIXELS = 64  # in the context image


def flat_colours(image: Array) -> list[int]:
    """Return which of white and black fill at least one JPEG block of the image."""
    height, width = (side // JPEG_BLOCK for side in image.shape[:2])
    blocks = image[: height * JPEG_BLOCK, : width * JPEG_BLOCK]
    return [
        colour
        for colour in COLOURS
        if _is_near_colour(blocks, colour, FLAT_TOLERANCE)
        .reshape(height, JPEG_BLOCK, width, JPEG_BLOCK)
        .all(axis=(1, 3))
        .any()
    ]


def collar_mask(image: Array, context: Array, colour: int) -> Bools:
    """Return the pixels of `colour` that connect to a long run on the context image's edge.

    `context` has the same centre and shape as `image`, at a coarser scale. The boundary of its
    transparent pixels also counts as its edge.
    """
    flat = _is_near_colour(context, colour, FLAT_TOLERANCE)
    is_edge = _dilate(np.pad(context[..., 3] == 0, 1, constant_values=True), 2)[1:-1, 1:-1] & flat
    long_runs = _in_long_runs(is_edge) | _in_long_runs(is_edge.T).T
    rows, cols = (
        ((np.arange(side) + 0.5 + side * (CONTEXT_SCALE - 1) / 2) / CONTEXT_SCALE).astype(int)
        for side in flat.shape
    )
    seeds = _flood_fill(long_runs, flat)[np.ix_(rows, cols)]
    collar = _flood_fill(seeds, _is_near_colour(image, colour, FLAT_TOLERANCE))
    fringe = _dilate(collar, RINGING_REACH) & _is_near_colour(image, colour, RINGING_TOLERANCE)
    return _dilate(_flood_fill(collar, fringe), 1)


def _is_near_colour(image: Array, colour: int, tolerance: int) -> Bools:
    rgb = image[..., :3]
    is_near = rgb >= colour - tolerance if colour else rgb <= tolerance
    return np.asarray(is_near.all(axis=2) & (image[..., 3] > 0))


def _label_runs(mask: Bools) -> Array:
    """Label the runs along the rows from 1. Other pixels are 0."""
    starts = mask & ~np.pad(mask, ((0, 0), (1, 0)))[:, :-1]
    return np.asarray(np.cumsum(starts).reshape(mask.shape) * mask)


def _in_long_runs(mask: Bools) -> Bools:
    runs = _label_runs(mask)
    return np.asarray(mask & (np.bincount(runs.ravel()) >= MIN_RUN_PIXELS)[runs])


def _flood_fill(seeds: Bools, within: Bools) -> Bools:
    """Return the pixels of `within` that are connected to a seed."""
    filled, count, directions = seeds & within, -1, (_label_runs(within), _label_runs(within.T).T)
    while count < (count := int(filled.sum())):
        for runs in directions:
            filled = np.isin(runs, runs[filled])
    return filled


def _dilate(mask: Bools, pixels: int) -> Bools:
    for _ in range(pixels):
        padded = np.pad(mask, 1)
        rows = padded[:-2] | padded[1:-1] | padded[2:]
        mask = rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]
    return mask
