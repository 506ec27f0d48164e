"""Detection: a box around the visible part of each feature."""

from collections.abc import Iterator, Sequence, Set
from typing import Any

import numpy as np
import shapely

from ..dataset.manifest import Manifest
from ..dataset.objects import ObjectRow
from ..dataset.settings import Sampler
from ..dataset.split_lists import Split
from ..labels.label_set import LabelRequirements
from ..labels.reading import LabelSets
from ..report import Report
from . import coco, yolo
from .base import Patch
from .objects import SNAP_PIXELS, Annotations, ClippedObjects, ObjectTask
from .registry import DetectionOptions

DECIMALS = 4


class Detection(ObjectTask):
    hub_category = "object-detection"
    object_row_length = 7
    derived_patterns = (*coco.PATTERNS, *yolo.PATTERNS)

    def __init__(
        self, labels: LabelSets, options: DetectionOptions, sampler: Sampler, report: Report
    ) -> None:
        super().__init__(labels, options, sampler, report)
        self._min_side = options.min_box_pixels
        self.options_block["formats"] = sorted(options.formats)
        del self.labels_block["all_touched"]

    @classmethod
    def label_use(cls, options: DetectionOptions) -> LabelRequirements:
        return LabelRequirements(
            needs_objects=True, has_boxes=True, point_box=options.point_box_size
        )

    def annotate(
        self, patches: Sequence[Patch], seen: Sequence[ClippedObjects]
    ) -> list[Annotations]:
        return list(map(self._boxes, patches, seen))

    def _boxes(self, patch: Patch, seen: ClippedObjects) -> Annotations:
        row, col, _, _ = patch.window
        edges = shapely.bounds(seen.visible) - (col, row, col, row)
        kept = (edges[:, 2:] - edges[:, :2]).min(axis=1) >= self._min_side - SNAP_PIXELS
        seen, edges = seen.take(kept), edges[kept].round(DECIMALS)
        sizes = edges[:, 2:] - edges[:, :2]
        numbers = np.column_stack([edges[:, :2], sizes, seen.areas]).round(DECIMALS).tolist()
        classes = self.shapes.values[seen.indices].tolist()
        rows: list[ObjectRow] = [
            (class_id, *box, truncated)
            for class_id, box, truncated in zip(classes, numbers, seen.truncated, strict=True)
        ]
        # The exact union is slow, and only min_label_ratio needs it.
        is_filtered = self.sampler.min_label_ratio > 0
        return Annotations(
            kept, rows, shapely.union_all(seen.visible).area if is_filtered else len(rows)
        )

    @classmethod
    def derived_files(
        cls, manifest: Manifest, split: Split | None, rejected: Set[str], report: Report
    ) -> Iterator[tuple[str, str]]:
        store = cls.load_objects(manifest)
        formats = manifest.options.get("formats", ("coco", "yolo"))
        if "coco" in formats:
            yield from coco.documents(manifest, store, split, rejected)
        if "yolo" in formats:
            yield from yolo.files(manifest, store, split, report)

    @classmethod
    def parse_derived_file(cls, relative: str, text: str) -> Any:
        return coco.parse(text) if relative in coco.PATTERNS else yolo.parse(relative, text)
