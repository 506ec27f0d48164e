"""What detection and instance segmentation share: which features a patch shows, and how much."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np
import shapely

from ..dataset.manifest import Entry, Manifest
from ..dataset.objects import Link, Objects, Row
from ..dataset.settings import Sampler
from ..grid import Array, Bools, Floats, Grid, Window
from ..labels import shapes as geometry
from ..labels.burn import Shapes
from ..labels.label_set import LabelUse
from ..labels.painters import UnknownPainter
from ..labels.reading import LabelSets
from ..labels.vector import VectorLabelSet
from ..report import Reason, Report
from . import coco
from .base import Drawing, Patch, Target, Task, by_name
from .registry import ObjectOptions

SHARE_TOLERANCE = 1e-9
MANY_VERTICES = 2000
SNAP_PIXELS = 1e-6  # a vertex drawn on a pixel's corner misses it by rounding


class Sightings(NamedTuple):
    """The features that one patch shows, in drawing order."""

    which: Array  # indices into the task's shapes
    visible: Array  # the visible part of each, in the raster's pixel coordinates
    areas: Floats
    shares: Floats  # of the feature's whole area

    def take(self, index: Array) -> Sightings:
        return Sightings(*(column[index] for column in self))

    @property
    def truncated(self) -> list[int]:
        return list((self.shares < 1 - SHARE_TOLERANCE).astype(int).tolist())


class Found(NamedTuple):
    """What a task makes of a patch's sightings."""

    kept: Bools
    rows: list[Row]  # one per kept sighting
    labelled: float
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
        self.shapes = cast("Shapes", features.shapes)
        self._source_ids = np.array(features.source_ids, object)[self.shapes.numbers - 1]
        self._min_visible = options.min_visible

    @classmethod
    def label_use(cls, options: Any) -> LabelUse:
        return LabelUse(objects=True)

    @abstractmethod
    def find(self, patches: Sequence[Patch], seen: Sequence[Sightings]) -> list[Found]:
        """Turn each patch's sightings into rows for the object store."""

    def near(self, window: Window) -> ObjectTask:
        narrowed = cast("ObjectTask", super().near(window))
        touching = self.shapes.touching(window)
        narrowed.shapes, narrowed._source_ids = (
            self.shapes.take(touching),
            self._source_ids[touching],
        )
        return narrowed

    @property
    def is_blank(self) -> bool:
        return super().is_blank and not len(self.shapes)

    def targets(self, patches: Sequence[Patch]) -> list[Target]:
        task = self.near(Window.around(patch.window for patch in patches))
        everything = _sightings(task.shapes, patches)
        enough = [seen.shares >= self._min_visible - SHARE_TOLERANCE for seen in everything]
        candidates = list(map(Sightings.take, everything, enough))
        return list(map(task._target, everything, enough, task.find(patches, candidates)))

    def unknown_ground(self, patches: Sequence[Patch]) -> list[Bools | None]:
        if isinstance(self.painters[0], UnknownPainter) and self.painters[0].is_blank:
            return super().unknown_ground(patches)
        return [mask != 0 if mask.any() else None for mask in self.paint(patches)]

    def _target(self, seen: Sightings, enough: Bools, found: Found) -> Target:
        candidates, skipped = seen.which[enough], Report()
        for reason, index in (
            (Reason.OBJECTS_BARELY_VISIBLE, seen.which[~enough]),
            (Reason.OBJECTS_TOO_SMALL, candidates[~found.kept]),
        ):
            ids = self._source_ids[index]
            skipped.add(reason, len(ids), (f"feature {n}" for n in ids if n is not None))
        left_out = np.append(seen.which[~enough], candidates[~found.kept])
        objects = Objects(found.rows, self._links(candidates[found.kept]), self._links(left_out))
        summary = {"class_objects": _class_objects(found.rows)}
        return Target(summary, found.labelled, found.mask, objects, skipped=skipped)

    def _links(self, index: Array) -> list[Link]:
        return list(zip(self.shapes.numbers[index].tolist(), self._source_ids[index], strict=True))

    @classmethod
    def meaning(cls, relative: str, text: str) -> Any:
        return coco.meaning(text)

    @classmethod
    def stored_target(cls, manifest: Manifest, entry: Entry, objects: Objects) -> dict[str, Array]:
        boxes = np.array([row[1:5] for row in objects.rows], np.float64).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        labels = np.array([row[0] for row in objects.rows], np.int64)
        return {"boxes": boxes.astype(np.float32), "labels": labels}

    @classmethod
    def drawing(cls, manifest: Manifest, entry: Entry, objects: Objects) -> Drawing:
        boxes = (row[:5] for row in objects.rows)
        return Drawing(shapes=[(n, shapely.box(x, y, x + w, y + h)) for n, x, y, w, h in boxes])

    @classmethod
    def contents(
        cls, manifest: Manifest, entry: Entry, objects: Objects, area: int
    ) -> tuple[dict[int, float], float]:
        counts = {int(k): n for k, n in entry["summary"].get("class_objects", {}).items()}
        return counts, sum(row[5] for row in objects.rows) / area

    @classmethod
    def disagreement(cls, manifest: Manifest, entry: Entry, objects: Objects) -> str | None:
        found = _class_objects(objects.rows)
        stated = entry["summary"].get("class_objects", found)
        return None if found == stated else f"it has the object counts {found}, not {stated}"

    @classmethod
    def classes(cls, manifest: Manifest) -> dict[int, str]:
        return coco.categories(manifest)

    @classmethod
    def balance(cls, manifest: Manifest, entries: Sequence[Entry]) -> dict[str, dict[str, Any]]:
        totals: Counter[int] = Counter()
        for entry in entries:
            totals.update({int(k): n for k, n in entry["summary"].get("class_objects", {}).items()})
        return {"objects": by_name(totals, cls.classes(manifest))}


def _class_objects(rows: Sequence[Row]) -> dict[str, int]:
    counts = Counter(row[0] for row in rows)
    return {str(number): counts[number] for number in sorted(counts)}


def _sightings(shapes: Shapes, patches: Sequence[Patch]) -> list[Sightings]:
    whole = shapely.transform(shapes.geometries, lambda xy: snapped_pixels(xy, shapes.grid))
    whole_areas, (left, top, right, bottom) = shapely.area(whole), shapely.bounds(whole).T

    # One row per pair of a patch and a feature whose boxes overlap.
    frames = np.array([(w.col, w.row, w.right, w.bottom) for _, w, _ in patches])
    x0, y0, x1, y1 = frames.T[:, :, None]
    patch, index = np.nonzero((left < x1) & (right > x0) & (top < y1) & (bottom > y0))
    x0, y0, x1, y1 = frames[patch].T
    is_cut = (left[index] < x0) | (right[index] > x1) | (top[index] < y0) | (bottom[index] > y1)
    visible = _trimmed(whole, index, frames[patch], is_cut)
    visible[is_cut] = shapely.intersection(
        _valid(visible[is_cut]), shapely.box(*frames.T)[patch[is_cut]]
    )
    cuts = np.searchsorted(patch, np.arange(len(patches) + 1)).tolist()
    for number, (_, inside, valid) in enumerate(patches):
        if valid is not None:
            for row in range(cuts[number], cuts[number + 1]):
                visible[row] = over_imagery(visible[row], inside, valid)
    visible = geometry.polygonal(visible)

    areas = shapely.area(visible)
    with np.errstate(invalid="ignore"):
        pairs = Sightings(index, visible, areas, areas / whole_areas[index])
    rows = (np.arange(cuts[number], cuts[number + 1]) for number in range(len(patches)))
    return [pairs.take(own[areas[own] > 0]) for own in rows]


def _trimmed(whole: Array, index: Array, frames: Array, is_cut: Bools) -> Array:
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


def snapped_pixels(xy: Floats, grid: Grid) -> Floats:
    pixels = grid.to_pixels(xy)
    corners = np.rint(pixels)
    return np.where(np.abs(pixels - corners) < SNAP_PIXELS, corners, pixels)


def _valid(shapes: Array) -> Array:
    """Rounding can make a ring that only touched itself cross."""
    return geometry.repaired(shapes, shapely.is_valid(shapes))


def over_imagery(shape: shapely.Geometry, inside: Window, valid: Bools) -> shapely.Geometry:
    """Cut the squares of missing pixels out of a shape."""
    if not shape.area:
        return shape
    left, top, right, bottom = shape.bounds
    row, col = int(top), int(left)
    box = Window(row, col, int(bottom) + 1 - row, int(right) + 1 - col).intersection(inside)
    missing = ~valid[box.slices_in(inside)]
    if not missing.any():
        return shape
    rows, cols = np.nonzero(np.diff(missing, axis=1, prepend=False, append=False))
    rows, cols = rows[::2] + box.row, cols + box.col
    gaps = shapely.union_all(shapely.box(cols[::2], rows, cols[1::2], rows + 1))
    return _valid(geometry.polygonal(np.array([shape])))[0].difference(gaps)
