"""The white or black that a service of JPEG pictures draws around its coverage.

Pictures are RGBA, bands last.
"""

import numpy as np

from ..grid import Array, Bools

COLOURS = (255, 0)
CONTEXT_SCALE = 4  # times a part's side, for the picture that shows its surroundings
FLAT, RINGING = 2, 40  # how far JPEG moves a flat colour: within it, and near an edge
BLOCK, RINGING_REACH = 8, 16  # pixels
MIN_RUN_PIXELS = 64  # pixels of the wider picture


def flat_colours(picture: Array) -> list[int]:
    """Return those of white and black that fill a square of the picture."""
    height, width = (side // BLOCK for side in picture.shape[:2])
    blocks = picture[: height * BLOCK, : width * BLOCK]
    return [
        colour
        for colour in COLOURS
        if _is_near_colour(blocks, colour, FLAT)
        .reshape(height, BLOCK, width, BLOCK)
        .all(axis=(1, 3))
        .any()
    ]


def collar_mask(picture: Array, wider: Array, colour: int) -> Bools:
    """Return the pixels of a colour that goes on along a long stretch of the wider picture's edge.

    `wider` has the same middle and number of pixels. Its edge is also where it turns transparent.
    """
    flat = _is_near_colour(wider, colour, FLAT)
    is_edge = _dilate(np.pad(wider[..., 3] == 0, 1, constant_values=True), 2)[1:-1, 1:-1] & flat
    stretches = _in_long_runs(is_edge) | _in_long_runs(is_edge.T).T
    rows, cols = (
        ((np.arange(side) + 0.5 + side * (CONTEXT_SCALE - 1) / 2) / CONTEXT_SCALE).astype(int)
        for side in flat.shape
    )
    seeds = _flood_fill(stretches, flat)[np.ix_(rows, cols)]
    found = _flood_fill(seeds, _is_near_colour(picture, colour, FLAT))
    fringe = _dilate(found, RINGING_REACH) & _is_near_colour(picture, colour, RINGING)
    return _dilate(_flood_fill(found, fringe), 1)


def _is_near_colour(picture: Array, colour: int, tolerance: int) -> Bools:
    rgb = picture[..., :3]
    is_near = rgb >= colour - tolerance if colour else rgb <= tolerance
    return np.asarray(is_near.all(axis=2) & (picture[..., 3] > 0))


def _label_runs(mask: Bools) -> Array:
    """Number the runs along the rows from 1; the other pixels are 0."""
    starts = mask & ~np.pad(mask, ((0, 0), (1, 0)))[:, :-1]
    return np.asarray(np.cumsum(starts).reshape(mask.shape) * mask)


def _in_long_runs(mask: Bools) -> Bools:
    runs = _label_runs(mask)
    return np.asarray(mask & (np.bincount(runs.ravel()) >= MIN_RUN_PIXELS)[runs])


def _flood_fill(seeds: Bools, within: Bools) -> Bools:
    """Return the pixels of `within` that are connected to a seed."""
    found, count, directions = seeds & within, -1, (_label_runs(within), _label_runs(within.T).T)
    while count < (count := int(found.sum())):
        for runs in directions:
            found = np.isin(runs, runs[found])
    return found


def _dilate(mask: Bools, pixels: int) -> Bools:
    for _ in range(pixels):
        padded = np.pad(mask, 1)
        rows = padded[:-2] | padded[1:-1] | padded[2:]
        mask = rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]
    return mask
