"""Predictions that are rasters: one map, or a folder of masks. They are warped onto each patch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from .. import crs
from ..errors import InputError
from ..grid import Array, Bools, Grid
from ..host import Host
from ..importing.classes import white_class
from ..importing.join import frame, to_map
from ..labels.classes import BACKGROUND, MAX_CLASSES
from ..parallel.threads import map_with_progress
from ..raster import features
from ..raster.raster_file import RasterFile
from ..raster.source import Source
from ..raster.warp import Warped, to_grid
from .classes import ClassMatcher
from .ground import Ground
from .predictions import Prediction, Predictions

MIN_PROBABILITY = 0.5
FINER = 1.5  # a regression with this many more pixels on a side is averaged
MAX_CELLS_PER_PATCH = 8  # on a side; a raster this coarse is the map of a patch classifier
NO_PREDICTION = -1


class PredictedRaster(NamedTuple):
    source: Source
    patches: Sequence[int] = ()  # those that it was made for; none if it is for any on its ground


class RasterPredictions(Predictions):
    """Class IDs, numbers, or a band of scores for each class."""

    def __init__(
        self,
        ground: Ground,
        rasters: Sequence[PredictedRaster],
        names: dict[str, str],
        matcher: ClassMatcher,
        host: Host,
    ) -> None:
        """`names` has the class names that the raster stores, by value."""
        super().__init__(ground)
        self.is_map = not rasters[0].patches
        self._sources = self._sources_by_patch(rasters)
        self._name, self._matcher = rasters[0].source.profile.product_id, matcher
        self._band_classes = self._match_bands(rasters[0].source)
        self.has_patch_probabilities = bool(self._band_classes)
        cells = ground.size * _scale(rasters[0].source, ground.grid(0))
        self.classifies_patches = cells <= MAX_CELLS_PER_PATCH or _is_from_predict(
            rasters[0].source
        )
        self._is_probability, self._ids = False, dict[int, int]()
        if ground.task.has_classes and not self._band_classes:
            self._use_zero_as_background([raster.source for raster in rasters])
            self._match_values(names, host)

    def pixels(self, index: int) -> tuple[Array, Bools]:
        values, covered = self._read(index)
        if self._band_classes:
            return np.take(self._band_classes, values.argmax(axis=0)), covered
        if not self.ground.task.has_classes:
            return values[0], covered
        if self._is_probability:
            return (values[0] >= MIN_PROBABILITY) * (self._matcher.only_class or 0), covered
        ids = np.full(covered.shape, NO_PREDICTION)
        for value, class_id in self._ids.items():
            ids[values[0] == value] = class_id
        return ids.clip(BACKGROUND), covered & (ids != NO_PREDICTION)

    def probabilities(self, index: int) -> tuple[Array, Bools]:
        if not (self._band_classes or self._is_probability):
            return super().probabilities(index)
        values, covered = self._read(index)
        if values.min() < 0 or values.max() > 1:  # logits or votes, whose scale is unknown
            return super().probabilities(index)
        class_ids, bands = self.class_ids, self._band_classes or [self._matcher.only_class or 0]
        probabilities = np.zeros((len(class_ids), *covered.shape), np.float32)
        for class_id, band in zip(bands, values, strict=True):
            probabilities[class_ids.index(class_id)] += band
        if BACKGROUND not in bands:
            probabilities[0] = (1 - values.sum(axis=0)).clip(0)
        return probabilities, covered

    def objects(self, index: int) -> list[Prediction]:
        ids, covered = self.pixels(index)
        regions = features.shapes(ids.astype(np.int32), covered & (ids != BACKGROUND))
        return [Prediction(value, shapely.geometry.shape(outline)) for outline, value in regions]

    def patch_classes(self, index: int) -> list[int] | None:
        if self._band_classes:
            values, covered = self._read(index)
            means = values[:, covered].mean(axis=1)
            ranked = np.argsort(-means, kind="stable").tolist()
            likely = [band for band in ranked if means[band] >= MIN_PROBABILITY]
            return [
                self._band_classes[n] for n in (likely if self.ground.is_multi_label else ranked)
            ]
        return None

    def _sources_by_patch(self, rasters: Sequence[PredictedRaster]) -> list[list[Source]]:
        by_patch: list[list[Source]] = [[] for _ in self.ground.patches]
        if not self.is_map:
            for source, patches in rasters:
                for patch in patches:
                    by_patch[patch].append(source)
        elif len(rasters) == 1:
            by_patch = [[rasters[0].source]] * len(by_patch)
        else:
            target = self.ground.grid(0).crs
            grids = [raster.source.profile.grid for raster in rasters]
            tree = shapely.STRtree([to_map(frame(grid, 2), grid, target) for grid in grids])
            for index, sources in enumerate(by_patch):
                grid = self.ground.grid(index)
                hits = np.sort(tree.query(to_map(frame(grid), grid, target)))
                sources += [rasters[hit].source for hit in hits]
        return by_patch

    def _read(self, index: int) -> tuple[Array, Bools]:
        """Return a patch's bands as the rasters hold them, and where they have a value."""
        grid, bands = self.ground.grid(index), len(self._band_classes) or 1
        values, covered = np.zeros((bands, *grid.window.shape)), np.zeros(grid.window.shape, bool)
        for source in self._sources[index]:
            read, valid = self._on_patch(source, index).read(grid.window)
            if (
                not self._band_classes
                and self.ground.task.has_classes
                and (read[1:3] != read[0]).any()
            ):
                raise InputError(
                    f"{source.profile.product_id} has {len(read)} different bands. Give one band "
                    f"of class IDs, or a band of scores for each of the {len(self.ground.classes)} "
                    "classes."
                )
            is_new = ~covered & np.isfinite(read[0]) & (True if valid is None else valid)
            for out, band, info in zip(values, read, source.profile.bands, strict=False):
                out[is_new] = band[is_new].astype(float) * info.scale + info.offset
            covered |= is_new
        return values, covered

    def _on_patch(self, source: Source, index: int) -> Source:
        grid, site = self.ground.grid(index), self.ground.patches[index].site
        is_averaged = not self.ground.task.has_classes and _scale(source, grid) > FINER
        resampling, source_crs = "average" if is_averaged else "nearest", source.profile.grid.crs
        context, is_same = self.ground.transforms[site], crs.is_same(source_crs, grid.crs)
        if transformer := None if is_same else context.imagery_transformer(source_crs, grid):
            return Warped(source, grid, resampling, transformer.backward)
        return to_grid(source, grid, resampling)

    def _match_bands(self, source: Source) -> list[int]:
        """Return the class of each band of scores, or [] if the raster is not one of scores."""
        names, classes = [band.name for band in source.profile.bands], self.ground.classes
        if not classes and len(names) > 1:
            raise InputError(f"{self._name} has {len(names)} bands, but a regression has one.")
        if len(names) > 1 and all(map(self._matcher.knows, names)):
            return list(map(self._matcher.match_names(names).__getitem__, names))
        is_float = np.dtype(source.profile.dtype).kind == "f"
        return list(classes) if is_float and 1 < len(names) == len(classes) else []

    def _use_zero_as_background(self, sources: Sequence[Source]) -> None:
        """Undo a NoData value of 0 where 0 is background. Otherwise no miss would be counted."""
        files = [s for s in sources if isinstance(s, RasterFile) and s.profile.nodata == BACKGROUND]
        if files and self.ground.has_background:
            for file in files:
                file.ignore_nodata()
            self.warnings.append(f"{self._name} declares 0 as NoData. It counts as background.")

    def _match_values(self, names: dict[str, str], host: Host) -> None:
        """Find the class of every value that the rasters hold on known ground."""

        def distinct_values(index: int) -> Array:
            values, covered = self._read(index)
            return np.asarray(np.unique(values[0][covered & self.ground.known(index)]))

        found: set[float] = set()
        for values in map_with_progress(distinct_values, range(len(self.ground)), host):
            has_fractions = bool((values % 1).any())
            if has_fractions and self._matcher.only_class and 0 <= values[0] <= values[-1] <= 1:
                self._is_probability = True
                return
            found.update(values[: MAX_CLASSES + 2].tolist())
            if has_fractions or len(found) > MAX_CLASSES + 1:
                raise InputError(
                    f"{self._name} is not a map of classes: it holds fractions, or more than "
                    f"{MAX_CLASSES} values."
                )
        numbers = set(map(int, found))
        if not white_class(numbers, self.ground.classes):
            numbers -= {self.ground.collection.ignore_index}
        named = {n: names[str(n)] for n in numbers if str(n) in names}
        if not self._matcher.knows(named.get(BACKGROUND, "background")):
            del named[BACKGROUND]  # such as "unclassified"
        by_name = self._matcher.match_names({*named.values()})
        self._ids = self._matcher.match_numbers(numbers - named.keys())
        self._ids |= {number: by_name[name] for number, name in named.items()}


def _is_from_predict(source: Source) -> bool:
    """Return whether `patchmill predict` wrote a class map, which it tags with its classes."""
    if not isinstance(source, RasterFile):
        return False
    with source.storage.open() as dataset:
        return any(tag.startswith("CLASS_") for tag in (*dataset.tags(), *dataset.tags(1)))


def _scale(source: Source, grid: Grid) -> float:
    """Return how many of a source's pixels lie along one pixel of a grid."""
    own = source.profile.grid
    corners = crs.project(grid.to_world(np.array([(0, 0), (1, 0)])), grid.crs, own.crs)
    with np.errstate(invalid="ignore"):
        return math.dist(*own.to_pixels(corners))
