"""The decoder for models that give a map: segmentation, change, regression and classification.

It saves each row of a block's tiles as one part, in the form that the output needs.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from ..errors import InputError, RecipeError, pluralize
from ..grid import Array, Bools, Window
from ..host import Host
from ..review.colours import Colour
from .blending import Blender
from .checkpoint import Checkpoint
from .decoder import TILE, Decoder, ReadRow, Results, Written
from .geotiff import common_grid, write_geotiff
from .imagery import Scene
from .models import Model
from .polygons import write_polygons
from .scores import ScoreFormat
from .settings import FEATURES_SUFFIX, RASTER_SUFFIXES, PredictOptions
from .tiles import MapFormat, SavedMap, part_name
from .training import Training
from .windows import Block, Tiling

THRESHOLD = 0.5  # of a class that is judged on its own
NAN_COUNT = "nan_count"  # the name of that array in a part
MAX_SCORE = 250  # a probability of 1, in the whole numbers that polygons are scored from


@dataclass
class MapDecoder(Decoder):
    score_format: ScoreFormat
    colours: dict[int, Colour]

    @classmethod
    def create(
        cls, training: Training, model: Model, options: PredictOptions, out: Path
    ) -> Decoder:
        size = model.window_size or training.patch_size
        classes, task = training.classes, training.task
        if out.suffix.lower() == FEATURES_SUFFIX and (options.scores or not classes):
            what = "Probabilities" if classes else "Continuous values"
            raise RecipeError(f"{what} are a raster, so the output must end in .tif.")
        score_format = ScoreFormat(
            model.name, classes, size, task.has_pixel_targets, training.is_multi_label
        )
        decoder = cls(model, options, out, classes, size, score_format, training.colours)
        decoder.check_window_shape()
        return decoder

    def check_window_shape(self) -> None:
        height, width = (side or self.size for side in self.model.window_shape)
        if (height, width) != (self.size, self.size):
            raise InputError(
                f"{self.model.name} takes windows of {width} x {height} pixels, but the patches "
                f"have {self.size} x {self.size}. Export it with their size."
            )

    def check_scenes(self, scenes: Sequence[Scene]) -> None:
        if self.out.suffix.lower() in RASTER_SUFFIXES:
            common_grid(scenes)

    def output_paths(self, scenes: Sequence[Scene]) -> list[Path]:
        if self.out.suffix:
            return [self.out]
        return [self.out / f"{scene.name or self.out.name}.tif" for scene in scenes]

    def check_outputs(self, outputs: list[Array], window_count: int) -> None:
        first = outputs[0] if outputs else np.array(None)
        logits = self.options.logits
        self.score_format = self.score_format.learn(first, window_count, self.model, logits)

    def column_bytes(self) -> int:
        return self.score_format.channel_count * (self.size + TILE) * np.dtype(np.float32).itemsize

    def pending_rows(self, block: Block, tiling: Tiling, saved: Checkpoint) -> list[list[Window]]:
        return tiling.touching(self._pending(block, saved))

    def predict_block(self, block: Block, tiling: Tiling, read: ReadRow, saved: Checkpoint) -> None:
        pending = self._pending(block, saved)
        rows, blender, top = tiling.touching(pending), Blender(pending, tiling), pending.row
        next_tops = [row[0].row for row in rows[1:]] + [pending.bottom + TILE - 1]
        for row, next_top in zip(rows, next_tops, strict=False):
            for windows, images, valid in read(row):
                scores = self.score_format.scores(self.run_model(images)[0], len(windows))
                for added in zip(windows, scores, valid, strict=True):
                    blender.add(*added)
            while top + TILE <= next_top:  # no later window reaches these tiles
                saved.save(part_name(block, top), self._part(blender.pop_row(top)))
                top += TILE

    def write(self, results: Results, host: Host) -> Written:
        written = self._write_maps(results, host)
        if count := _nan_count(results):
            warning = (
                f"{self.model.name} returns NaN for {pluralize(count, 'pixel')} of the imagery, "
                "so the map has no value there."
            )
            return written._replace(warnings=[warning])
        return written

    def _write_maps(self, results: Results, host: Host) -> Written:
        maps = [SavedMap(n, results, self._map_format()) for n in range(len(results.scenes))]
        if self._writes_polygons:
            return write_polygons(self.out, maps, self.classes, self.options, MAX_SCORE, host)
        paths = self.output_paths(results.scenes)
        groups = [maps] if self.out.suffix else [[item] for item in maps]
        for path, group in zip(paths, groups, strict=True):
            write_geotiff(path, group, host)
        return Written(paths, [f"Wrote {self.out}."])

    @property
    def _writes_polygons(self) -> bool:
        return self.out.suffix.lower() == FEATURES_SUFFIX

    def _pending(self, block: Block, saved: Checkpoint) -> Window:
        """Return the part of a block from its first row of tiles that is not saved."""
        window = block.window
        tops = range(window.row, window.bottom, TILE)
        top = next((top for top in tops if not saved.has(part_name(block, top))), window.bottom)
        return window._replace(row=top, height=window.bottom - top)

    def _map_format(self) -> MapFormat:
        names = list(self.classes.values())
        if self.options.scores or not self.classes:
            return MapFormat(names or ["value"], "float32", np.nan)
        if self.score_format.is_multi_label:
            return MapFormat(names, "uint8", np.iinfo("uint8").max, is_multi_label=True)
        dtype = "uint8" if max(self.classes) < np.iinfo("uint8").max else "uint16"
        return MapFormat(["class"], dtype, np.iinfo(dtype).max, self.classes, self.colours)

    def _part(self, tiles: Mapping[Window, tuple[Array, Bools]]) -> dict[str, Array]:
        """Return the arrays to save for a row of tiles, from their scores and validity."""
        arrays, nan_count = {}, 0
        for tile, (blended, valid) in tiles.items():
            is_nan = np.isnan(blended).any(axis=0)
            nan_count += int(np.count_nonzero(is_nan & valid))
            arrays[str(tile.col)] = self._finish(blended, is_nan | ~valid)
        return arrays | {NAN_COUNT: np.array([nan_count])} if nan_count else arrays

    def _finish(self, blended: Array, is_missing: Bools) -> Array:
        """Return a tile's bands. For polygons, the score of each band follows them."""
        map_format, probabilities = self._map_format(), self.score_format.probabilities
        if map_format.dtype == "float32":
            values = probabilities(blended)
        elif map_format.is_multi_label:
            values = (probabilities(blended) >= THRESHOLD).astype(map_format.dtype)
        else:
            ranked = blended if len(blended) > 1 else probabilities(blended)
            values = np.array(list(self.classes), map_format.dtype).take(_argmax(ranked))[None]
        if is_missing.any():
            values[:, is_missing] = map_format.nodata
        if not self._writes_polygons:
            return values
        scores = np.nan_to_num(probabilities(blended)).clip(0, 1)
        scores = scores if map_format.is_multi_label else scores.max(axis=0, keepdims=True)
        return np.concatenate([values, np.rint(scores * MAX_SCORE).astype(values.dtype)])


def _nan_count(results: Results) -> int:
    """Return the number of pixels with imagery for which the model gave NaN."""
    counts = (
        results.checkpoint.load(part_name(block, top), NAN_COUNT)
        for block in chain(*results.blocks)
        for top in range(block.window.row, block.window.bottom, TILE)
    )
    return sum(count.item() for count in counts if count is not None)


def _argmax(scores: Array) -> Array:
    """Return `scores.argmax(axis=0)`, several times faster."""
    dtype = np.min_scalar_type(len(scores))
    best, index = scores[0].copy(), np.zeros(scores.shape[1:], dtype)
    for number, band in enumerate(scores[1:], 1):
        np.maximum(index, (band > best) * dtype.type(number), out=index)
        np.maximum(best, band, out=best)
    return index
