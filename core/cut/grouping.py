"""Grouping positions into chunks, tiles and clusters. Each group is an array of position indices.

A position is the row and column of a patch's top-left pixel. A chunk is the unit of numbering and
resuming, and is formed as in the tool mapcv, whose format Patchmill writes. A tile is the part of a
chunk that one job cuts. A cluster is the part of a tile that is read at once.
"""

import numpy as np

from ..grid import Array

CHUNK_BYTES = 256 << 20
TILE_BYTES = 8 << 20  # the imagery that one job reads; more is no faster
TILE_PATCH_BYTES = 32 << 20  # the patches that one job cuts; larger, because they can overlap
MAX_PATCHES_PER_TILE = 512


def chunks(
    positions: Array, size: int, chunk_rows: int, pixel_bytes: int, *, has_polygons: bool
) -> list[Array]:
    """Group positions into strips of `chunk_rows`, and split those that are sparse or too large."""
    result = []
    for strip in _group_by(np.arange(len(positions)), positions[:, 0] // min(chunk_rows, 1 << 62)):
        pieces = _split_at_gaps(strip, positions[strip, 1], 2 * size) if has_polygons else [strip]
        for piece in pieces:
            height, width = (np.ptp(positions[piece], axis=0) + size).tolist()
            max_width = max(2 * size, CHUNK_BYTES // (height * pixel_bytes))
            if height * width * pixel_bytes > CHUNK_BYTES and max_width < width:
                cols = positions[piece, 1]
                result += _group_by(piece, (cols - cols.min()) // (max_width - size))
            else:
                result.append(piece)
    return result


def tile_shape(
    size: int, chunk_rows: int, pixel_bytes: int, block_cols: int, width: int
) -> tuple[int, int]:
    """Return a tile's height and width in pixels, so that few blocks are decoded twice."""
    pixels = TILE_BYTES // max(pixel_bytes, 3)  # masks need memory too
    if block_cols >= width:  # the file has strips, so any read decodes the full width
        return max(pixels // width // size, 1) * size, width
    rows = max(min(chunk_rows, 1024), size)
    step = max(block_cols, size)
    return rows, max(pixels // rows // step, 1) * step


def tiles(positions: Array, shape: tuple[int, int], patch_bytes: int) -> list[Array]:
    """Group positions into tiles of `shape`, and split those that hold too many patches."""
    max_patches = min(max(TILE_PATCH_BYTES // patch_bytes, 1), MAX_PATCHES_PER_TILE)
    rows, cols = ((positions - (positions[:, 0].min(), 0)) // shape).T
    result = []
    for tile in _group_by(np.arange(len(positions)), rows * (cols.max() + 1) + cols):
        if len(tile) > max_patches:  # cut across the longer side, to keep the pieces compact
            long_axis = int(np.ptp(positions[tile], axis=0).argmax())
            ordered = tile[np.argsort(positions[tile, long_axis], kind="stable")]
            result += np.array_split(ordered, -(-len(tile) // max_patches))
        else:
            result.append(tile)
    return result


def clusters(positions: Array, size: int, min_gap: int) -> list[Array]:
    """Group positions into clusters that are at least `min_gap` empty rows or columns apart."""
    result: list[Array] = []
    pending: list[Array] = [np.arange(len(positions))] if len(positions) else []
    while pending:
        group = pending.pop()
        for axis in (0, 1):
            pieces = _split_at_gaps(group, positions[group, axis], size + min_gap - 1)
            if len(pieces) > 1:
                pending += pieces
                break
        else:
            result.append(group)
    return result


def _group_by(indices: Array, keys: Array) -> list[Array]:
    """Group by key, ascending, keeping the order inside each group."""
    if not len(indices):
        return []
    order = np.argsort(keys, kind="stable")
    return np.split(indices[order], np.flatnonzero(np.diff(keys[order])) + 1)


def _split_at_gaps(indices: Array, values: Array, max_step: int) -> list[Array]:
    """Group indices whose values follow each other in steps of at most `max_step`."""
    distinct, rank = np.unique(values, return_inverse=True)
    return _group_by(indices, np.append(0, np.cumsum(np.diff(distinct) > max_step))[rank])
