"""The base class of the tasks whose target is a list of objects: detection and instance.

A row is one stored object: class ID, x, y, width, height, area, truncated and, for an instance, its
RLE. These targets cannot mark pixels as ignored, so unannotated pixels are blanked (erased) in the
image. The snapshot is the dataset's saved copy of the label features.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, cast

import numpy as np

from ..dataset.entries import Entry
from ..dataset.manifest import Manifest
from ..dataset.objects import FeatureLink, ObjectRow, PatchObjects
from ..dataset.settings import Sampler
from ..errors import RecipeError
from ..grid import Array, Bools, Window
from ..labels.settings import UNDER_FEATURES, LabelRequirements
from ..report import Reason, Report
from ..settings.blocks import setting, settings_of
from ..settings.kinds import FRACTION
from . import coco
from .base import (
    ClassCounts,
    Overlay,
    Patch,
    RecipeBlocks,
    Tables,
    Target,
    Task,
    TaskOptions,
    by_class_name,
)

if TYPE_CHECKING:
    from ..labels.rasterize import LabelShapes
    from ..labels.reading import LabelSets
    from ..labels.vector_labels import VectorLabelSet
    from .clipping import ClippedObjects

Arrays = dict[str, Array]


@dataclass(frozen=True, kw_only=True)
class ObjectOptions(TaskOptions):
    min_visible: float = setting(
        FRACTION,
        "Leave an object out of a patch if less than this share of its area is in the patch.",
        0.0,
        title="Smallest visible share",
    )


class Annotations(NamedTuple):
    """The annotations of one patch."""

    is_kept: Bools  # which of the clipped objects are large enough
    rows: list[ObjectRow]  # one per kept object
    labelled_pixels: float  # without min_label_ratio, only whether it is 0 is meaningful
    mask: Array | None = None


class ObjectTask(Task):
    label_types = ("vector",)
    separate_sources = False
    has_pixel_targets = False
    has_objects = True
    has_feature_shapes = True
    can_ignore_pixels = False
    image_folder = "images"
    mask_folder = "masks"
    mask_formats: ClassVar[tuple[str, ...]] = ()
    mask_dtype: str | None = None

    @classmethod
    def check(cls, recipe: RecipeBlocks) -> None:
        super().check(recipe)
        for block in recipe.vector_labels:
            if block.ignore_index != settings_of(block)["ignore_index"].default:
                raise RecipeError(f"{cls.name} has no use for labels.ignore_index.")
            if block.annotated_area == UNDER_FEATURES:
                raise RecipeError(
                    f"{cls.name} cannot ignore the pixels between features. Draw polygons "
                    "around what is fully labelled, and give them as annotated_area."
                )

    @classmethod
    def label_requirements(cls, options: Any) -> LabelRequirements:
        return LabelRequirements(needs_objects=True)

    def __init__(self, labels: LabelSets, options: Any, sampler: Sampler, report: Report) -> None:
        super().__init__(labels, options, sampler, report)
        features = cast("VectorLabelSet", labels["labels"])
        self.ignore_index = None
        self.shapes = cast("LabelShapes", features.shapes)
        self._source_ids = np.array(features.source_ids, object)[self.shapes.snapshot_rows - 1]

    @abstractmethod
    def annotate(
        self, patches: Sequence[Patch], objects: Sequence[ClippedObjects]
    ) -> list[Annotations]:
        """Turn each patch's clipped objects into the rows to store."""

    def targets(self, patches: Sequence[Patch]) -> list[Target]:
        from .clipping import clip_to_patches

        task = self.restricted_to(Window.union(patch.window for patch in patches))
        clipped = clip_to_patches(task.shapes, patches)
        is_visible = [objects.is_visible(self.options.min_visible) for objects in clipped]
        candidates = [objects.take(keep) for objects, keep in zip(clipped, is_visible, strict=True)]
        return list(map(task._target, clipped, is_visible, task.annotate(patches, candidates)))

    def _target(self, clipped: ClippedObjects, is_visible: Bools, result: Annotations) -> Target:
        candidates, barely_visible = clipped.indices[is_visible], clipped.indices[~is_visible]
        included, too_small = candidates[result.is_kept], candidates[~result.is_kept]
        skipped = Report()
        for reason, index in (
            (Reason.OBJECTS_BARELY_VISIBLE, barely_visible),
            (Reason.OBJECTS_TOO_SMALL, too_small),
        ):
            ids = self._source_ids[index]
            skipped.add(reason, len(ids), (f"feature {n}" for n in ids if n is not None))
        left_out = np.append(barely_visible, too_small)
        objects = PatchObjects(result.rows, self._links(included), self._links(left_out))
        summary = {"class_objects": _count_by_class(result.rows)}
        return Target(summary, result.labelled_pixels, result.mask, objects, skipped=skipped)

    def _links(self, index: Array) -> list[FeatureLink]:
        """Return the snapshot row and source feature ID of each selected shape."""
        snapshot_rows = self.shapes.snapshot_rows[index].tolist()
        return list(zip(snapshot_rows, self._source_ids[index], strict=True))

    def pixels_to_blank(self, patches: Sequence[Patch]) -> list[Bools | None]:
        from ..labels.rasterize import UnknownAreaRasterizer

        rasterizer = self.rasterizers[0]
        if isinstance(rasterizer, UnknownAreaRasterizer) and rasterizer.is_uniform:
            return super().pixels_to_blank(patches)
        return [mask != 0 if mask.any() else None for mask in self.rasterize(patches)]

    def restricted_to(self, window: Window) -> ObjectTask:
        task = cast("ObjectTask", super().restricted_to(window))
        nearby = self.shapes.touching(window)
        task.shapes, task._source_ids = self.shapes.take(nearby), self._source_ids[nearby]
        return task

    @property
    def is_uniform(self) -> bool:
        return super().is_uniform and not len(self.shapes)

    @classmethod
    def parse_derived_file(cls, relative: str, text: str) -> Any:
        return coco.parse(text)

    @classmethod
    def read_target(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> Arrays:
        boxes = np.array([row[1:5] for row in objects.rows], np.float64).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]  # from x, y, width, height to corners
        labels = np.array([class_id for class_id, *_ in objects.rows], np.int64)
        return {"boxes": boxes.astype(np.float32), "labels": labels}

    @classmethod
    def overlay(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> Overlay:
        return Overlay.from_boxes((n, x, y, x + w, y + h) for n, x, y, w, h, *_ in objects.rows)

    @classmethod
    def verify_target(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> str | None:
        actual = _count_by_class(objects.rows)
        recorded = entry["summary"].get("class_objects", actual)
        return None if actual == recorded else f"it has the object counts {actual}, not {recorded}"

    @classmethod
    def classes(cls, manifest: Manifest) -> dict[int, str]:
        return coco.categories(manifest)

    @classmethod
    def class_counts(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> ClassCounts:
        counts = {int(k): n for k, n in entry["summary"].get("class_objects", {}).items()}
        total_area = sum(area for _class_id, _x, _y, _width, _height, area, *_ in objects.rows)
        return counts, total_area / manifest.patch_area

    @classmethod
    def class_balance(cls, manifest: Manifest, entries: Sequence[Entry]) -> Tables:
        totals: Counter[int] = Counter()
        for entry in entries:
            totals.update({int(k): n for k, n in entry["summary"].get("class_objects", {}).items()})
        return {"objects": by_class_name(totals, cls.classes(manifest))}


def _count_by_class(rows: Sequence[ObjectRow]) -> dict[str, int]:
    counts = Counter(class_id for class_id, *_ in rows)
    return {str(class_id): counts[class_id] for class_id in sorted(counts)}
