"""COCO's compressed run-length encoding. Pixels are numbered in column-major order."""

import numpy as np

from ..grid import Array, Bools

CHARACTER_BASE = 48
CONTINUE_BIT, SIGN_BIT, DIGIT_MASK = 0x20, 0x10, 0x1F


def encode_runs(mask_ids: Array, start: Array, stop: Array, pixel_count: int) -> list[str]:
    """Encode many masks of `pixel_count` pixels at once, and return one string per mask.

    Run i belongs to mask `mask_ids[i]` and covers `start[i]` up to `stop[i]`. Runs are sorted by
    mask, then by start, and may touch.
    """
    if not len(mask_ids):
        return []
    is_new_run = np.append(True, (mask_ids[1:] != mask_ids[:-1]) | (start[1:] > stop[:-1]))
    mask_ids, start = mask_ids[is_new_run], start[is_new_run]
    stop = stop[np.append(is_new_run[1:], True)]
    is_first = np.append(True, mask_ids[1:] != mask_ids[:-1])
    is_last = np.append(is_first[1:], True)

    # Per run: the gap before it, its length and, after a mask's last run, the pixels left.
    counts = np.column_stack([start - np.append(0, stop[:-1]), stop - start, pixel_count - stop])
    counts[is_first, 0] = start[is_first]
    is_used = np.ones(counts.shape, bool)
    is_used[:, 2] = is_last & (stop < pixel_count)
    counts = counts[is_used].astype(np.int64)
    counts_per_run = is_used.sum(axis=1)
    mask_starts = (np.cumsum(counts_per_run) - counts_per_run)[is_first]

    # From the fourth on, a count is stored as its difference from the count two before.
    counts_per_mask = np.diff(mask_starts, append=len(counts))
    rank = np.arange(len(counts)) - np.repeat(mask_starts, counts_per_mask)
    delta_coded = np.flatnonzero(rank > 2)
    counts[delta_coded] -= counts[delta_coded - 2]

    text, lengths = _encode_counts(counts)
    offsets = [*(np.cumsum(lengths) - lengths)[mask_starts].tolist(), len(text)]
    return [text[offsets[i] : offsets[i + 1]] for i in range(len(mask_starts))]


def encode_mask(mask: Bools) -> str:
    """Encode one mask that has at least one pixel set."""
    edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False, append=False))
    start, stop = edges[::2], edges[1::2]
    return encode_runs(np.zeros(len(start), int), start, stop, mask.size)[0]


def decode_mask(text: str, height: int, width: int) -> Bools:
    """Decode one mask. Raises ValueError if its runs do not fill the shape."""
    counts: list[int] = []
    value = shift = 0
    for character in text:
        code = ord(character) - CHARACTER_BASE
        value |= (code & DIGIT_MASK) << shift
        shift += 5
        if not code & CONTINUE_BIT:
            if code & SIGN_BIT:
                value -= 1 << shift
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    if sum(counts) != height * width or min(counts) < 0:
        raise ValueError(f"the run lengths do not fill {height} x {width} pixels")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(width, height).T


def _encode_counts(counts: Array) -> tuple[str, Array]:
    """Return signed numbers as text, five bits per character, and the length of each."""
    magnitude = np.where(counts < 0, ~counts, counts)
    lengths = np.frexp(magnitude)[1] // 5 + 1
    position = np.cumsum(lengths) - lengths
    codes = np.empty(lengths.sum(), np.uint8)
    remaining = lengths
    while len(counts):  # most counts need only one character
        continues = remaining > 1
        codes[position] = (counts & DIGIT_MASK) + CONTINUE_BIT * continues + CHARACTER_BASE
        counts, position = counts[continues] >> 5, position[continues] + 1
        remaining = remaining[continues] - 1
    return codes.tobytes().decode("ascii"), lengths
