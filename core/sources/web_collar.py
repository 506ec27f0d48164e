"""The white or black that a service of JPEG pictures draws around its coverage.

Pictures are RGBA, bands last.
"""

import numpy as np

from ..grid import Array, Bools

COLOURS = (255, 0)
WIDER = 4  # times a part's side, for the picture that shows its surroundings
FLAT, RINGING = 2, 40  # how far JPEG moves a flat colour: within it, and near an edge
BLOCK, RINGING_REACH = 8, 16  # pixels
LONG_STRETCH = 64  # pixels of the wider picture


def flat_colours(picture: Array) -> list[int]:
    """Return those of white and black that fill a square of the picture."""
    height, width = (side // BLOCK for side in picture.shape[:2])
    blocks = picture[: height * BLOCK, : width * BLOCK]
    return [
        colour
        for colour in COLOURS
        if _near(blocks, colour, FLAT).reshape(height, BLOCK, width, BLOCK).all(axis=(1, 3)).any()
    ]


def collar(picture: Array, wider: Array, colour: int) -> Bools:
    """Return the pixels of a colour that goes on along a long stretch of the wider picture's edge.

    `wider` has the same middle and number of pixels. Its edge is also where it turns transparent.
    """
    flat = _near(wider, colour, FLAT)
    is_edge = _grown(np.pad(wider[..., 3] == 0, 1, constant_values=True), 2)[1:-1, 1:-1] & flat
    stretches = _in_long_runs(is_edge) | _in_long_runs(is_edge.T).T
    rows, cols = (
        ((np.arange(side) + 0.5 + side * (WIDER - 1) / 2) / WIDER).astype(int)
        for side in flat.shape
    )
    seeds = _flooded(stretches, flat)[np.ix_(rows, cols)]
    found = _flooded(seeds, _near(picture, colour, FLAT))
    fringe = _grown(found, RINGING_REACH) & _near(picture, colour, RINGING)
    return _grown(_flooded(found, fringe), 1)


def _near(picture: Array, colour: int, tolerance: int) -> Bools:
    rgb = picture[..., :3]
    is_near = rgb >= colour - tolerance if colour else rgb <= tolerance
    return np.asarray(is_near.all(axis=2) & (picture[..., 3] > 0))


def _runs(mask: Bools) -> Array:
    """Number the runs along the rows from 1; the other pixels are 0."""
    starts = mask & ~np.pad(mask, ((0, 0), (1, 0)))[:, :-1]
    return np.asarray(np.cumsum(starts).reshape(mask.shape) * mask)


def _in_long_runs(mask: Bools) -> Bools:
    runs = _runs(mask)
    return np.asarray(mask & (np.bincount(runs.ravel()) >= LONG_STRETCH)[runs])


def _flooded(seeds: Bools, within: Bools) -> Bools:
    """Return the pixels of `within` that are connected to a seed."""
    found, count, directions = seeds & within, -1, (_runs(within), _runs(within.T).T)
    while count < (count := int(found.sum())):
        for runs in directions:
            found = np.isin(runs, runs[found])
    return found


def _grown(mask: Bools, pixels: int) -> Bools:
    for _ in range(pixels):
        padded = np.pad(mask, 1)
        rows = padded[:-2] | padded[1:-1] | padded[2:]
        mask = rows[:, :-2] | rows[:, 1:-1] | rows[:, 2:]
    return mask
