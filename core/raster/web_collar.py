"""Detect the white or black fill that a JPEG map service draws outside its coverage.

Images are RGBA arrays, bands last.
"""

import numpy as np

from ..grid import Array, Bools
from .collar import BLACK, WHITE, dilate, is_flat, label_components

CONTEXT_SCALE = 4  # the context image covers this many times the side of the image
FLAT_TOLERANCE, RINGING_TOLERANCE = 2, 40  # JPEG's error inside a flat colour, and near an edge
JPEG_BLOCK, RINGING_WIDTH = 8, 16  # pixels
MIN_RUN_PIXELS = 64  # the shortest run on the context image's edge that indicates a collar


def flat_colours(image: Array) -> list[int]:
    """Return which of white and black fill at least one JPEG block of the image."""
    height, width = (side // JPEG_BLOCK for side in image.shape[:2])
    blocks = image[: height * JPEG_BLOCK, : width * JPEG_BLOCK]
    blocks = blocks.reshape(height, JPEG_BLOCK, width, JPEG_BLOCK, image.shape[2])
    return [c for c in (WHITE, BLACK) if _has_colour(blocks, c).all(axis=(1, 3)).any()]


def collar_mask(image: Array, context: Array, colour: int) -> Bools:
    """Return the pixels of `colour` that connect to a long run on the context image's edge.

    `context` is a zoomed-out view with the same centre and pixel count as `image`. The boundary
    of its transparent pixels also counts as its edge.
    """
    flat = _has_colour(context, colour)
    is_edge = dilate(np.pad(context[..., 3] == 0, 1, constant_values=True), 2)[1:-1, 1:-1] & flat
    long_runs = _in_long_runs(is_edge) | _in_long_runs(is_edge.T).T
    rows, cols = (
        ((np.arange(side) + 0.5 + side * (CONTEXT_SCALE - 1) / 2) / CONTEXT_SCALE).astype(int)
        for side in flat.shape
    )
    seeds = _flood_fill(long_runs, flat)[np.ix_(rows, cols)]
    collar = _flood_fill(seeds, _has_colour(image, colour))
    fringe = dilate(collar.copy(), RINGING_WIDTH) & _has_colour(image, colour, RINGING_TOLERANCE)
    return dilate(_flood_fill(collar, fringe), 1)


def _has_colour(image: Array, colour: int, tolerance: int = FLAT_TOLERANCE) -> Bools:
    bands = np.moveaxis(image, -1, 0)
    return np.asarray(is_flat(bands[:3], colour, tolerance) & (bands[3] > 0))


def _in_long_runs(mask: Bools) -> Bools:
    """Return the pixels that are part of a long run along their row."""
    starts = mask & ~np.pad(mask, ((0, 0), (1, 0)))[:, :-1]
    runs = np.cumsum(starts).reshape(mask.shape) * mask
    return np.asarray(mask & (np.bincount(runs.ravel()) >= MIN_RUN_PIXELS)[runs])


def _flood_fill(seeds: Bools, within: Bools) -> Bools:
    """Return the pixels of `within` that are connected to a seed."""
    labels = label_components(within)
    return np.isin(labels, labels[seeds & within])
