"""Detection: a box around the visible part of each feature."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..dataset.manifest import Manifest
from ..dataset.objects import ObjectRow, Objects
from ..dataset.settings import Sampler
from ..dataset.split_lists import Split
from ..errors import RecipeError
from ..labels.settings import LabelRequirements
from ..report import Report
from ..settings.blocks import setting
from ..settings.kinds import POSITIVE, Choice, ListOf, Number
from . import coco, yolo
from .base import Patch, RecipeBlocks
from .objects import Annotations, ObjectOptions, ObjectTask

if TYPE_CHECKING:
    from ..labels.reading import LabelSets
    from .clipping import ClippedObjects

DECIMALS = 4
FORMATS = ("coco", "yolo")


@dataclass(frozen=True, kw_only=True)
class DetectionOptions(ObjectOptions):
    """A box around each feature, as COCO and YOLO."""

    min_box_pixels: float = setting(
        Number(0),
        "Leave out a box that has a side shorter than this many pixels.",
        2.0,
        title="Shortest box side (pixels)",
    )
    formats: tuple[str, ...] = setting(
        ListOf(Choice(*FORMATS)),
        "The annotation files to write.",
        FORMATS,
        title="Annotation formats",
    )
    point_box_size: float | None = setting(
        POSITIVE,
        "The side, in pixels, of the box that a point becomes.",
        title="Box around a point (pixels)",
        advanced=False,
    )


class Detection(ObjectTask):
    name = "detection"
    title = "Detection"
    tagline = "a box per object"
    help_text = "Cuts imagery into patches, with a box around each feature, as COCO and YOLO."
    example = "IMAGERY=ortho.tif LABELS=trees.gpkg POINT_BOX_SIZE=12 OUTPUT=boxes"
    hub_category = "object-detection"
    options_class = DetectionOptions
    accepts_all_touched = False
    object_row_length = 7
    derived_patterns = (*coco.PATTERNS, *yolo.PATTERNS)
    label_patterns = yolo.LABEL_PATTERNS

    @classmethod
    def check(cls, recipe: RecipeBlocks) -> None:
        super().check(recipe)
        buffers = [layer.buffer for block in recipe.vector_labels for layer in block.layers]
        if recipe.options.point_box_size and any(buffer and buffer.point for buffer in buffers):
            raise RecipeError("give points either a point_box_size or a buffer, not both.")

    @classmethod
    def label_requirements(cls, options: DetectionOptions) -> LabelRequirements:
        point_box = options.point_box_size
        return LabelRequirements(needs_objects=True, has_boxes=True, point_box=point_box)

    def __init__(
        self, labels: LabelSets, options: DetectionOptions, sampler: Sampler, report: Report
    ) -> None:
        super().__init__(labels, options, sampler, report)
        self.options_block["formats"] = sorted(options.formats)
        del self.labels_block["all_touched"]

    def annotate(
        self, patches: Sequence[Patch], objects: Sequence[ClippedObjects]
    ) -> list[Annotations]:
        return list(map(self._boxes, patches, objects))

    def _boxes(self, patch: Patch, objects: ClippedObjects) -> Annotations:
        """Return a patch's bounding boxes, without those that are too small."""
        import shapely

        from .clipping import SNAP_PIXELS

        bounds = shapely.bounds(objects.visible) - (patch.window.col, patch.window.row) * 2
        shortest_sides = (bounds[:, 2:] - bounds[:, :2]).min(axis=1)
        keep = shortest_sides >= self.options.min_box_pixels - SNAP_PIXELS
        objects, bounds = objects.take(keep), bounds[keep].round(DECIMALS)
        sizes = bounds[:, 2:] - bounds[:, :2]
        boxes = np.column_stack([bounds[:, :2], sizes, objects.areas]).round(DECIMALS).tolist()
        classes = self.shapes.values[objects.indices].tolist()
        rows: list[ObjectRow] = [
            (class_id, *box, truncated)
            for class_id, box, truncated in zip(classes, boxes, objects.truncated, strict=True)
        ]
        if not self.sampler.min_label_ratio:  # the union is slow, and only this filter needs it
            return Annotations(keep, rows, len(rows))
        return Annotations(keep, rows, shapely.union_all(objects.visible).area)

    @classmethod
    def derived_files(
        cls,
        manifest: Manifest,
        objects: Objects,
        split: Split | None,
        rejected: Set[str],
        report: Report,
    ) -> Iterator[tuple[str, str]]:
        formats = manifest.options.get("formats", FORMATS)
        if "coco" in formats:
            yield from coco.documents(manifest, objects, split, rejected)
        if "yolo" in formats:
            yield from yolo.split_files(manifest, split, report)

    @classmethod
    def label_files(cls, manifest: Manifest, objects: Objects) -> Iterator[tuple[str, str]]:
        if "yolo" in manifest.options.get("formats", FORMATS):
            yield from yolo.label_files(manifest, objects)

    @classmethod
    def parse_derived_file(cls, relative: str, text: str) -> Any:
        return coco.parse(text) if relative in coco.PATTERNS else yolo.parse(relative, text)
