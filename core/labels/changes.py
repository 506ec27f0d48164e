"""What differs between labels and the snapshot that a dataset keeps of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ..grid import Array


class Difference(NamedTuple):
    shapes: Array  # in the imagery's CRS: each as it was and as it is
    removed: int = 0
    added: int = 0
    new_rows: Array | None = None  # of each feature of the snapshot, from 0; -1 if it is gone


def matched(
    old: Sequence[Array], new: Sequence[Array], likely: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return each old row's new position or -1, and the old and the new rows that differ.

    Both are given as columns. Later features are drawn over earlier ones, so one that has left its
    place in the order differs. `likely` has a position to try first for each old row.
    """
    rows = np.arange(len(old[0])) if likely is None else likely.copy()
    found = np.flatnonzero(rows < len(new[0]))
    found = found[np.all([a[found] == b[rows[found]] for a, b in zip(old, new, strict=True)], 0)]
    taken, first = np.unique(rows[found], return_index=True)
    before = np.delete(np.arange(len(rows)), found[first])
    after = np.delete(np.arange(len(new[0])), taken)
    rows[before] = np.append(after, -1)[_new_positions(_rows(old, before), _rows(new, after))]
    kept = rows[rows >= 0]
    too_early = kept < np.maximum.accumulate(kept)
    too_late = kept > np.minimum.accumulate(kept[::-1])[::-1]
    differs = np.ones(len(new[0]), bool)
    differs[kept[~min(too_early, too_late, key=np.count_nonzero)]] = False
    return rows, np.flatnonzero(rows < 0), np.flatnonzero(differs)


def _rows(columns: Sequence[Array], index: Array) -> list[Hashable]:
    return list(zip(*(column[index].tolist() for column in columns), strict=True))


def _new_positions(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[int]:
    only = dict(zip(new, range(len(new)), strict=True))
    if len(only) == len(new):
        return [only.pop(key, -1) for key in old]
    positions = defaultdict(list)
    for position in reversed(range(len(new))):
        positions[new[position]].append(position)
    return [its.pop() if (its := positions.get(key)) else -1 for key in old]
