"""The decoder for models that find objects.

It saves the pieces of each row of a block's windows as one part, and joins them as it writes.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from ...errors import RecipeError, pluralize
from ...grid import Array, Window, batches
from ...host import Host
from ...labels.classes import BACKGROUND
from ...parallel.progress import Progress
from ...vector.geometry import object_array, repair
from ..checkpoint import Checkpoint
from ..decoder import Decoder, ReadRow, Results, Written
from ..features import open_features
from ..models import Model
from ..resize import Letterbox
from ..settings import FEATURES_SUFFIX, PredictOptions
from ..tiles import part_name
from ..training import Training
from ..ultralytics import OBB, match_classes
from ..windows import Block, Tiling
from .detections import Form, OutputFormat
from .duplicates import without_duplicates
from .function_outputs import DictFormat
from .pieces import Pieces, core_bounds
from .seams import whole_objects
from .yolo_outputs import YoloFormat

FULL_WINDOWS = "full_windows"


class RasterOfObjectsError(RecipeError):
    """A raster was asked of a model that finds objects."""


@dataclass
class ObjectDecoder(Decoder):
    letterbox: Letterbox
    output_format: OutputFormat = field(init=False)

    @classmethod
    def create(
        cls, training: Training, model: Model, options: PredictOptions, out: Path
    ) -> Decoder:
        if out.suffix.lower() != FEATURES_SUFFIX or options.scores:
            raise RasterOfObjectsError(
                "Objects are written as features with a score, so the output must end in .gpkg"
                + (", and cannot hold probabilities." if options.scores else ".")
            )
        size = training.patch_size
        classes = {n: name for n, name in training.classes.items() if n != BACKGROUND}
        letterbox = Letterbox(size, *(side or size for side in model.window_shape))
        return cls(model, options, out, classes, size, letterbox)

    def run_model(self, images: Array) -> list[Array]:
        fits = images.shape[2:] == (self.letterbox.height, self.letterbox.width)
        return self.model.run(images if fits else self.letterbox.apply(images))

    def check_outputs(self, outputs: list[Array], window_count: int) -> None:
        name, options = self.model.name, self.options
        if outputs and outputs[0].dtype == object:
            self.output_format = DictFormat(name, list(self.classes), self.size, options.min_score)
            return
        class_ids = match_classes(self.model, self.classes)
        is_oriented = self.model.metadata.get("task") == OBB
        self.output_format = YoloFormat(
            name, class_ids, self.letterbox, is_oriented, options.min_score, options.max_iou
        )
        self.output_format.check_shapes(outputs, window_count)

    def as_numbers(self, outputs: list[Array], window_count: int) -> list[Array]:
        window, bounds = Window.from_shape((self.size, self.size)), (0, 0, self.size, self.size)
        found = (self.output_format.detections(outputs, n, bounds) for n in range(window_count))
        pieces = Pieces.concatenate([Pieces.of_window(item, window) for item in found])
        return list(pieces.to_arrays().values())

    def pending_rows(self, block: Block, tiling: Tiling, saved: Checkpoint) -> list[list[Window]]:
        rows = tiling.starting_in(block.window)
        return [row for row in rows if row and not saved.has(part_name(block, row[0].row))]

    def predict_block(self, block: Block, tiling: Tiling, read: ReadRow, saved: Checkpoint) -> None:
        for row in self.pending_rows(block, tiling, saved):
            pieces, full_windows = [], 0
            for windows, images, valid in read(row):
                outputs = self.run_model(images)
                for index, window in enumerate(windows):
                    core = core_bounds(window, tiling)
                    found = self.output_format.detections(outputs, index, core)
                    found = found.on_imagery(self.size, valid[index])
                    if not tiling.is_one_patch:  # that one can be compared with the trainer's
                        found = without_duplicates(found)
                    pieces.append(Pieces.of_window(found, window))
                    full_windows += found.is_full
            arrays = Pieces.concatenate(pieces).to_arrays() | {FULL_WINDOWS: np.array(full_windows)}
            saved.save(part_name(block, row[0].row), arrays)

    def write(self, results: Results, host: Host) -> Written:
        saved, grids = results.checkpoint, [scene.grid for scene in results.scenes]
        by_scene = list(map(_parts_by_row, results.blocks, results.tilings))
        progress = Progress(host, sum(map(len, by_scene)), "rows joined")
        with open_features(self.out, grids, self.classes) as writer:
            for grid, tiling, parts in zip(grids, results.tilings, by_scene, strict=True):
                for objects in whole_objects(
                    _load_rows(saved, parts, progress, host), tiling, host
                ):
                    for indexes in batches(np.arange(len(objects.shapes))):
                        host.stop_if_cancelled()
                        batch = objects.take(indexes)
                        writer.add(self._final_shapes(batch), grid, batch.class_ids, batch.scores)
        lines = [f"Wrote {pluralize(writer.count, 'object')} to {self.out}."]
        names = (name for parts in by_scene for row in parts.values() for name in row)
        if full_windows := sum(np.asarray(saved.load(name, FULL_WINDOWS)).item() for name in names):
            warning = (
                f"In {pluralize(full_windows, 'window')}, {self.model.name} returned as many "
                "objects as it can, so some may be missing. Export it with a higher max_det."
            )
            return Written([self.out], lines, writer.count, [warning])
        return Written([self.out], lines, writer.count)

    def _final_shapes(self, objects: Pieces) -> Array:
        """Return the shapes, with the outlines rid of specks and simplified."""
        shapes, is_outline = objects.shapes.copy(), objects.forms == Form.OUTLINE
        cleaned = [_without_specks(shape, self.options.min_pixels) for shape in shapes[is_outline]]
        shapes[is_outline] = repair(shapely.simplify(object_array(cleaned), self.options.simplify))
        return shapes


def _parts_by_row(blocks: Sequence[Block], tiling: Tiling) -> dict[int, list[str]]:
    """Return the names of a scene's parts, by the top of their windows, from the top."""
    parts = defaultdict(list)
    for block in blocks:
        for row in filter(None, tiling.starting_in(block.window)):
            parts[row[0].row].append(part_name(block, row[0].row))
    return dict(sorted(parts.items()))


def _load_rows(
    saved: Checkpoint, parts: dict[int, list[str]], progress: Progress, host: Host
) -> Iterator[tuple[Pieces, float]]:
    for names, next_top in zip(parts.values(), [*list(parts)[1:], math.inf], strict=False):
        host.stop_if_cancelled()
        yield Pieces.concatenate([Pieces.load(saved, name) for name in names]), next_top
        progress.advance()


def _without_specks(shape: Any, min_area: float) -> Any:
    """Remove small holes, and small parts other than the largest."""
    parts = shapely.get_parts(shape)
    areas = shapely.area(parts)
    kept = [
        shapely.Polygon(
            part.exterior, [r for r in part.interiors if shapely.Polygon(r).area >= min_area]
        )
        for part in parts[areas >= min(min_area, areas.max())]
    ]
    return shapely.MultiPolygon(kept)
