"""What detection and instance segmentation share: which features a patch shows, and how much."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np
import shapely

from ..dataset.entries import Entry
from ..dataset.manifest import Manifest
from ..dataset.objects import FeatureLink, ObjectRow, PatchObjects
from ..dataset.settings import Sampler
from ..grid import Array, Bools, Floats, Grid, Window
from ..labels.label_set import LabelRequirements
from ..labels.rasterize import LabelShapes, UnknownAreaRasterizer
from ..labels.reading import LabelSets
from ..labels.vector_labels import VectorLabelSet
from ..report import Reason, Report
from ..vector import geometry
from . import coco
from .base import Overlay, Patch, Target, Task, by_class_name
from .registry import ObjectOptions

SHARE_TOLERANCE = 1e-9
MANY_VERTICES = 2000
SNAP_PIXELS = 1e-6  # a vertex drawn on a pixel's corner misses it by rounding


class ClippedObjects(NamedTuple):
    """The features that one patch shows, in drawing order."""

    indices: Array  # indices into the task's shapes
    visible: Array  # the visible part of each, in the raster's pixel coordinates
    areas: Floats
    visible_shares: Floats  # of the feature's whole area

    def take(self, index: Array) -> ClippedObjects:
        return ClippedObjects(*(column[index] for column in self))

    @property
    def truncated(self) -> list[int]:
        return list((self.visible_shares < 1 - SHARE_TOLERANCE).astype(int).tolist())


class Annotations(NamedTuple):
    """What a task makes of a patch's sightings."""

    kept: Bools
    rows: list[ObjectRow]  # one per kept sighting
    labelled_pixels: float
    mask: Array | None = None


class ObjectTask(Task):
    image_folder = "images"
    mask_folder = "masks"
    mask_dtype: str | None = None

    def __init__(
        self, labels: LabelSets, options: ObjectOptions, sampler: Sampler, report: Report
    ) -> None:
        super().__init__(labels, options, sampler, report)
        features = cast("VectorLabelSet", labels["labels"])
        self.ignore_index = None
        self.shapes = cast("LabelShapes", features.shapes)
        self._source_ids = np.array(features.source_ids, object)[self.shapes.snapshot_rows - 1]
        self._min_visible = options.min_visible

    @classmethod
    def label_use(cls, options: Any) -> LabelRequirements:
        return LabelRequirements(needs_objects=True)

    @abstractmethod
    def annotate(
        self, patches: Sequence[Patch], seen: Sequence[ClippedObjects]
    ) -> list[Annotations]:
        """Turn each patch's sightings into rows for the object store."""

    def restricted_to(self, window: Window) -> ObjectTask:
        narrowed = cast("ObjectTask", super().restricted_to(window))
        touching = self.shapes.touching(window)
        narrowed.shapes, narrowed._source_ids = (
            self.shapes.take(touching),
            self._source_ids[touching],
        )
        return narrowed

    @property
    def has_no_labels(self) -> bool:
        return super().has_no_labels and not len(self.shapes)

    def targets(self, patches: Sequence[Patch]) -> list[Target]:
        task = self.restricted_to(Window.union(patch.window for patch in patches))
        everything = clip_to_patches(task.shapes, patches)
        enough = [seen.visible_shares >= self._min_visible - SHARE_TOLERANCE for seen in everything]
        candidates = list(map(ClippedObjects.take, everything, enough))
        return list(map(task._target, everything, enough, task.annotate(patches, candidates)))

    def pixels_to_blank(self, patches: Sequence[Patch]) -> list[Bools | None]:
        if (
            isinstance(self.rasterizers[0], UnknownAreaRasterizer)
            and self.rasterizers[0].is_uniform
        ):
            return super().pixels_to_blank(patches)
        return [mask != 0 if mask.any() else None for mask in self.rasterize(patches)]

    def _target(self, seen: ClippedObjects, enough: Bools, found: Annotations) -> Target:
        candidates, skipped = seen.indices[enough], Report()
        for reason, index in (
            (Reason.OBJECTS_BARELY_VISIBLE, seen.indices[~enough]),
            (Reason.OBJECTS_TOO_SMALL, candidates[~found.kept]),
        ):
            ids = self._source_ids[index]
            skipped.add(reason, len(ids), (f"feature {n}" for n in ids if n is not None))
        left_out = np.append(seen.indices[~enough], candidates[~found.kept])
        objects = PatchObjects(
            found.rows, self._links(candidates[found.kept]), self._links(left_out)
        )
        summary = {"class_objects": _count_by_class(found.rows)}
        return Target(summary, found.labelled_pixels, found.mask, objects, skipped=skipped)

    def _links(self, index: Array) -> list[FeatureLink]:
        return list(
            zip(self.shapes.snapshot_rows[index].tolist(), self._source_ids[index], strict=True)
        )

    @classmethod
    def parse_derived_file(cls, relative: str, text: str) -> Any:
        return coco.parse(text)

    @classmethod
    def read_target(
        cls, manifest: Manifest, entry: Entry, objects: PatchObjects
    ) -> dict[str, Array]:
        boxes = np.array([row[1:5] for row in objects.rows], np.float64).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        labels = np.array([row[0] for row in objects.rows], np.int64)
        return {"boxes": boxes.astype(np.float32), "labels": labels}

    @classmethod
    def overlay(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> Overlay:
        boxes = (row[:5] for row in objects.rows)
        return Overlay(shapes=[(n, shapely.box(x, y, x + w, y + h)) for n, x, y, w, h in boxes])

    @classmethod
    def class_amounts(
        cls, manifest: Manifest, entry: Entry, objects: PatchObjects, area: int
    ) -> tuple[dict[int, float], float]:
        counts = {int(k): n for k, n in entry["summary"].get("class_objects", {}).items()}
        return counts, sum(row[5] for row in objects.rows) / area

    @classmethod
    def verify_target(cls, manifest: Manifest, entry: Entry, objects: PatchObjects) -> str | None:
        found = _count_by_class(objects.rows)
        stated = entry["summary"].get("class_objects", found)
        return None if found == stated else f"it has the object counts {found}, not {stated}"

    @classmethod
    def classes(cls, manifest: Manifest) -> dict[int, str]:
        return coco.categories(manifest)

    @classmethod
    def class_balance(
        cls, manifest: Manifest, entries: Sequence[Entry]
    ) -> dict[str, dict[str, Any]]:
        totals: Counter[int] = Counter()
        for entry in entries:
            totals.update({int(k): n for k, n in entry["summary"].get("class_objects", {}).items()})
        return {"objects": by_class_name(totals, cls.classes(manifest))}


def _count_by_class(rows: Sequence[ObjectRow]) -> dict[str, int]:
    counts = Counter(row[0] for row in rows)
    return {str(number): counts[number] for number in sorted(counts)}


def clip_to_patches(shapes: LabelShapes, patches: Sequence[Patch]) -> list[ClippedObjects]:
    whole = shapely.transform(shapes.geometries, lambda xy: to_snapped_pixels(xy, shapes.grid))
    whole_areas, (left, top, right, bottom) = shapely.area(whole), shapely.bounds(whole).T

    # One row per pair of a patch and a feature whose boxes overlap.
    frames = np.array([(w.col, w.row, w.right, w.bottom) for _, w, _ in patches])
    x0, y0, x1, y1 = frames.T[:, :, None]
    patch, index = np.nonzero((left < x1) & (right > x0) & (top < y1) & (bottom > y0))
    x0, y0, x1, y1 = frames[patch].T
    is_cut = (left[index] < x0) | (right[index] > x1) | (top[index] < y0) | (bottom[index] > y1)
    visible = _preclip(whole, index, frames[patch], is_cut)
    visible[is_cut] = shapely.intersection(
        _valid(visible[is_cut]), shapely.box(*frames.T)[patch[is_cut]]
    )
    cuts = np.searchsorted(patch, np.arange(len(patches) + 1)).tolist()
    for number, (_, inside, valid) in enumerate(patches):
        if valid is not None:
            for row in range(cuts[number], cuts[number + 1]):
                visible[row] = clip_to_valid_pixels(visible[row], inside, valid)
    visible = geometry.keep_polygons(visible)

    areas = shapely.area(visible)
    with np.errstate(invalid="ignore"):
        pairs = ClippedObjects(index, visible, areas, areas / whole_areas[index])
    rows = (np.arange(cuts[number], cuts[number + 1]) for number in range(len(patches)))
    return [pairs.take(own[areas[own] > 0]) for own in rows]


def _preclip(whole: Array, index: Array, frames: Array, is_cut: Bools) -> Array:
    """Return `whole[index]`, with intricate shapes roughly cut down to just beyond each frame."""
    visible = whole[index]
    for shape in np.flatnonzero(shapely.get_num_coordinates(whole) > MANY_VERTICES):
        if len(rows := np.flatnonzero((index == shape) & is_cut)):
            around = *(frames[rows, :2].min(axis=0) - 2), *(frames[rows, 2:].max(axis=0) + 2)
            with suppress(shapely.errors.GEOSException):  # then the exact cut does it all
                near = shapely.clip_by_rect(whole[shape], *around)
                for row in rows:
                    visible[row] = shapely.clip_by_rect(near, *(frames[row] + (-1, -1, 1, 1)))
    return np.asarray(visible)


def to_snapped_pixels(xy: Floats, grid: Grid) -> Floats:
    pixels = grid.to_pixels(xy)
    corners = np.rint(pixels)
    return np.where(np.abs(pixels - corners) < SNAP_PIXELS, corners, pixels)


def _valid(shapes: Array) -> Array:
    """Rounding can make a ring that only touched itself cross."""
    return geometry.repair(shapes, shapely.is_valid(shapes))


def clip_to_valid_pixels(shape: shapely.Geometry, inside: Window, valid: Bools) -> shapely.Geometry:
    """Cut the squares of missing pixels out of a shape."""
    if not shape.area:
        return shape
    left, top, right, bottom = shape.bounds
    row, col = int(top), int(left)
    box = Window(
        row=row, col=col, height=int(bottom) + 1 - row, width=int(right) + 1 - col
    ).intersection(inside)
    missing = ~valid[box.slices_in(inside)]
    if not missing.any():
        return shape
    rows, cols = np.nonzero(np.diff(missing, axis=1, prepend=False, append=False))
    rows, cols = rows[::2] + box.row, cols + box.col
    gaps = shapely.union_all(shapely.box(cols[::2], rows, cols[1::2], rows + 1))
    return _valid(geometry.keep_polygons(np.array([shape])))[0].difference(gaps)
