"""Rasterizing each object separately into runs of pixels, which convert directly to RLE.

Runs go down the columns here, as in COCO's RLE, so a run's `line` is a column.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from rasterio import Affine

from ..dataset.objects import ObjectRow
from ..formats.rle import encode_runs
from ..grid import Array, Bools, Window
from ..labels import scanline
from ..labels.rasterize import LabelShapes, rasterize_with_gdal, write_runs
from ..labels.scanline import Runs
from ..raster import features
from .base import Patch
from .clipping import ClippedObjects


def runs_by_patch(
    shapes: LabelShapes,
    patches: Sequence[Patch],
    objects: Sequence[ClippedObjects],
    *,
    all_touched: bool,
) -> Iterator[Runs]:
    """Yield the runs on each patch's valid pixels. A run's `owner` indexes the patch's objects."""
    extent = Window.union(patch.inside for patch in patches)
    all_runs, ties = scanline.fill(shapes.geometries, shapes.grid, extent, by_column=True)
    starts = np.searchsorted(all_runs.owner, np.arange(len(shapes) + 1))
    for patch, clipped in zip(patches, objects, strict=True):
        index, window = clipped.indices, scanline.transposed(patch.inside)
        # Use GDAL where a pixel centre lies on an edge, since its rounding cannot be reproduced.
        needs_gdal = np.full(len(index), all_touched)
        if len(ties.owner):
            needs_gdal |= np.isin(index, ties.owner[ties.touching(window)])
        counts = np.where(needs_gdal, 0, starts[index + 1] - starts[index])
        runs = all_runs.take(scanline.concat_ranges(starts[index], counts))
        runs = _clip_runs(runs._replace(owner=np.repeat(np.arange(len(index)), counts)), window)
        from_gdal = [
            _gdal_runs(shapes.take(index[[owner]]), owner, patch, all_touched=all_touched)
            for owner in np.flatnonzero(needs_gdal).tolist()
        ]
        if from_gdal:
            runs = Runs(*map(np.concatenate, zip(runs, *from_gdal, strict=True)))
        yield runs if patch.valid is None else _valid_runs(runs, patch.valid)


def renumber_and_sort(runs: Runs, keep: Bools, size: int) -> Runs:
    """Return the runs of the kept objects in order, with their owners numbered from 0 again."""
    runs = runs.take(keep[runs.owner])
    runs = runs._replace(owner=np.cumsum(keep)[runs.owner] - 1)
    return runs.take(np.argsort((runs.owner * size + runs.line) * size + runs.start, kind="stable"))


def object_rows(
    runs: Runs, classes: Array, areas: Array, truncated: Sequence[int], size: int
) -> list[ObjectRow]:
    """Return the stored row of each object, with its box and RLE, from sorted runs."""
    owner, line, start, stop = runs
    if not len(owner):
        return []
    firsts = np.searchsorted(owner, np.arange(len(classes)))
    left, top = line[firsts], np.minimum.reduceat(start, firsts)
    right, bottom = np.maximum.reduceat(line, firsts) + 1, np.maximum.reduceat(stop, firsts)
    boxes = np.column_stack([classes, left, top, right - left, bottom - top, areas]).tolist()
    rles = encode_runs(owner, line * size + start, line * size + stop, size * size)
    return [(*box, flag, rle) for box, flag, rle in zip(boxes, truncated, rles, strict=True)]


def id_mask(runs: Runs, size: int) -> Array:
    """Return a uint32 mask that numbers the objects from 1. Later ones cover earlier ones."""
    owner, line, start, stop = runs
    by_column = np.zeros((size, size), np.uint32)
    write_runs(by_column, line * size + start, stop - start, owner + 1)
    return by_column.T


def polygonize(mask: Bools, row: ObjectRow) -> shapely.MultiPolygon:
    """Trace an object's mask, looking only within its box."""
    left, top, width, height = map(int, row[1:5])
    box = np.ascontiguousarray(mask[top : top + height + 1, left : left + width + 1])
    outlines = features.shapes(box.view(np.uint8), box, transform=Affine.translation(left, top))
    return shapely.MultiPolygon([shapely.geometry.shape(outline) for outline, _ in outlines])


def _gdal_runs(shape: LabelShapes, owner: int, patch: Patch, *, all_touched: bool) -> Runs:
    """Rasterize one shape with GDAL, and return its runs."""
    mask = patch.crop(rasterize_with_gdal(shape, patch.window, 0, all_touched=all_touched))
    line, edges = np.nonzero(np.diff(mask.T > 0, axis=1, prepend=False, append=False))
    return Runs(np.full(len(line) // 2, owner), line[::2], edges[::2], edges[1::2])


def _clip_runs(runs: Runs, window: Window) -> Runs:
    """Return the parts of the runs inside a window, relative to its corner."""
    owner, line, start, stop = runs.take(runs.touching(window))
    start, stop = np.maximum(start, window.col), np.minimum(stop, window.right)
    return Runs(owner, line - window.row, start - window.col, stop - window.col)


def _valid_runs(runs: Runs, valid: Bools) -> Runs:
    """Return the valid pixels of the runs, each as a run of length 1."""
    lengths = runs.stop - runs.start
    start: Array = scanline.concat_ranges(runs.start, lengths)
    pixels = Runs(np.repeat(runs.owner, lengths), np.repeat(runs.line, lengths), start, start + 1)
    return pixels.take(valid[start, pixels.line])
