"""A class map as polygons: sieved, joined across pieces, and simplified without gaps.

The map is traced in square pieces. Only regions that reach a piece not yet traced stay in memory.
Coordinates are pixels until the polygons are written.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from rasterio import Affine

from ..errors import pluralize
from ..grid import Array, Window, batches
from ..host import Host
from ..labels.classes import BACKGROUND
from ..parallel.progress import Progress
from ..raster import features
from .decoder import Written
from .features import open_features
from .holes import split_holes, with_holes
from .outlines import junction_keys, junctions_on, simplify_outlines
from .settings import PredictOptions
from .tiles import SavedMap

PIECE, MAX_MARGIN = 512, 256
ABSENT = -1  # the class of missing imagery


class Regions(NamedTuple):
    """Polygons of one class each."""

    shapes: Array
    class_ids: Array
    score_sums: Array  # over their pixels

    def take(self, chosen: Array) -> Regions:
        return Regions(*(values[chosen] for values in self))

    @classmethod
    def concatenate(cls, parts: Sequence[Regions]) -> Regions:
        return cls(*map(np.concatenate, zip(NO_REGIONS, *parts, strict=True)))


NO_REGIONS = Regions(np.zeros(0, object), np.zeros(0, int), np.zeros(0))
NO_JUNCTIONS: Array = np.zeros(0, np.int64)


def write_polygons(
    path: Path,
    maps: Sequence[SavedMap],
    classes: Mapping[int, str],
    options: PredictOptions,
    max_score: int,
    host: Host,
) -> Written:
    """Write a feature for each region that is not background, with its mean probability."""
    tracers = [
        _Tracer(item, band, class_id if item.format.is_multi_label else 1, options, host)
        for item in maps
        for band, class_id in zip(range(len(item.format.bands)), classes, strict=False)
        if class_id != BACKGROUND or not item.format.is_multi_label
    ]
    progress = Progress(host, sum(len(tracer.pieces) for tracer in tracers), "tiles traced")
    with open_features(path, [item.scene.grid for item in maps], classes) as writer:
        for tracer in tracers:
            for regions, junctions in tracer.finished_regions(progress):
                scores = regions.score_sums / shapely.area(regions.shapes) / max_score
                for batch in batches(np.arange(len(scores))):
                    host.stop_if_cancelled()
                    shapes = simplify_outlines(regions.shapes[batch], junctions, options.simplify)
                    writer.add(shapes, tracer.grid, regions.class_ids[batch], scores[batch])
    return Written([path], [f"Wrote {pluralize(writer.count, 'polygon')} to {path}."], writer.count)


class _Tracer:
    """Traces one band of a map, whose values times `factor` are class IDs."""

    def __init__(
        self, saved: SavedMap, band: int, factor: int, options: PredictOptions, host: Host
    ) -> None:
        self._saved, self._band, self._factor, self._host = saved, band, factor, host
        self._min_pixels, self.grid = options.min_pixels, saved.scene.grid
        self.pieces = sorted({piece for part in saved.parts for piece in part.blocks(PIECE)})

    def finished_regions(self, progress: Progress) -> Iterator[tuple[Regions, Array]]:
        """Yield whole regions, with the keys of at least the junctions on their outlines."""
        waiting, junctions = NO_REGIONS, NO_JUNCTIONS
        for top in sorted({piece.row for piece in self.pieces}):
            cut, cut_junctions = [waiting], [junctions]
            for piece in (piece for piece in self.pieces if piece.row == top):
                self._host.stop_if_cancelled()
                regions, own_junctions = self._trace(piece)
                edges = piece.col, piece.row, piece.right, piece.bottom
                is_cut = (shapely.bounds(regions.shapes) == edges).any(axis=1)
                yield regions.take(~is_cut), own_junctions
                cut.append(regions.take(is_cut))
                cut_junctions.append(junctions_on(cut[-1].shapes, own_junctions))
                progress.advance()
            joined, junctions = self._join(Regions.concatenate(cut)), np.hstack(cut_junctions)
            is_waiting = shapely.bounds(joined.shapes)[:, 3] == top + PIECE
            yield joined.take(~is_waiting), junctions
            waiting = joined.take(is_waiting)
            junctions = junctions_on(waiting.shapes, junctions)
        yield waiting, junctions

    def _trace(self, piece: Window) -> tuple[Regions, Array]:
        # A region that is small enough to be sieved, and its neighbours, lie within the margin.
        margin = min(2 * self._min_pixels, MAX_MARGIN) + 1
        values = self._saved.read(padded := piece.padded(margin))
        if values is None:
            return NO_REGIONS, NO_JUNCTIONS
        band, scores = values[self._band], values[len(values) // 2 + self._band]
        is_valid, class_ids = (
            band != self._saved.format.nodata,
            band.astype(np.int32) * self._factor,
        )
        if self._min_pixels > 1:
            sieved = sieve(class_ids, self._min_pixels, is_valid)
            # A pixel that changed its class adds nothing to its new region's score.
            scores, class_ids = np.where(sieved == class_ids, scores, 0), sieved
        class_ids[~is_valid] = ABSENT
        junctions = junction_keys(class_ids[piece.padded(1).slices_in(padded)], piece)
        own = piece.slices_in(padded)
        return _polygonize(class_ids[own], scores[own], piece), junctions

    def _join(self, regions: Regions) -> Regions:
        """Unite the regions of one class that share an edge."""
        joined = []
        for class_id in np.unique(regions.class_ids).tolist():
            self._host.stop_if_cancelled()
            parts = regions.take(regions.class_ids == class_id)
            # Each part reaches an edge of its piece, so none lies in another's hole.
            shells, holes = split_holes(parts.shapes)
            shapes = with_holes(shapely.get_parts(shapely.union_all(shells)), holes)
            inner_points = shapely.point_on_surface(parts.shapes)
            owners, members = shapely.STRtree(inner_points).query(shapes, "contains")
            sums = np.bincount(owners, parts.score_sums[members], len(shapes))
            joined.append(Regions(shapes, np.full(len(shapes), class_id), sums))
        return Regions.concatenate(joined)


def sieve(class_ids: Array, min_pixels: int, is_valid: Array) -> Array:
    """Sieve in doubling steps, since GDAL merges a region only into one that is large enough."""
    for halvings in reversed(range(min_pixels.bit_length() - 1)):
        class_ids = features.sieve(class_ids, min_pixels >> halvings, mask=is_valid)
    return class_ids


def _polygonize(class_ids: Array, scores: Array, piece: Window) -> Regions:
    transform = Affine.translation(piece.col, piece.row)
    traced = features.shapes(class_ids, mask=class_ids > BACKGROUND, transform=transform)
    if not traced:
        return NO_REGIONS
    numbered = ((outline, number) for number, (outline, _) in enumerate(traced, 1))
    numbers = features.rasterize(numbered, piece.shape, transform=transform, dtype="int32")
    sums = np.bincount(numbers.ravel(), scores.ravel(), len(traced) + 1)[1:]
    shapes = np.array([shapely.geometry.shape(outline) for outline, _ in traced])
    return Regions(shapes, np.array([value for _, value in traced], int), sums)
