"""Telling whether several images are the tiles of one mosaic, or each a site."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from .. import crs
from ..grid import Grid
from ..host import Host
from ..sources.base import Imagery
from .file_index import images_of, read_grids

MAX_GAP = 0.5  # between neighbouring tiles, as a share of a typical tile's side

_last_answer: dict[Any, bool] = {}  # a preview asks after each keystroke, and files open slowly


def lie_apart(grids: Sequence[Grid]) -> bool:
    """Return whether some images differ in CRS, or are not joined by neighbours."""
    if len(grids) < 2:
        return False
    if not all(crs.is_same(grids[0].crs, name) for name in {grid.crs for grid in grids}):
        return True
    bounds = np.array([grid.bounds for grid in grids])
    margins = np.median(bounds[:, 2:] - bounds[:, :2], axis=0) * MAX_GAP / 2
    boxes = shapely.box(*(bounds + np.r_[-margins, margins]).T)
    return bool(shapely.get_num_geometries(shapely.union_all(boxes)) > 1)


def files_lie_apart(block: Imagery, output: Path, host: Host) -> bool:
    """Return `lie_apart` for a source's files. Those that cannot be opened do not count."""
    images = images_of(block, output) if block.can_be_mosaic else []
    if len(images) < 2:
        return False
    key = block, tuple((image.path, _modified(image.path)) for image in images)
    if (answer := _last_answer.get(key)) is None:
        grids = read_grids(block, images, output, host)
        answer = lie_apart([grid for grid in grids if isinstance(grid, Grid)])
        _last_answer.clear()
        _last_answer[key] = answer
    return answer


def _modified(path: str) -> float | None:
    with suppress(OSError):  # a URL, or the glob of a stack of bands
        return os.path.getmtime(path)  # noqa: PTH204
    return None
